"""What a network takes and gives, and its own loss: the same for ours and a user's.

Tensors are of either framework.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ranking.core.config.model import ModelConfig
from ranking.core.errors import ConfigError
from ranking.core.features import Features

Mean = Callable[[Any], Any]  # [B] -> the weighted mean over the real rows of all workers

_LOSS = "loss(outputs, labels, mean)"
_TRIAL_ROWS = 2


def trial_shapes(config: ModelConfig, features: Features) -> tuple[tuple[int, ...], ...]:
    """Of `dense`, `embeddings` and `ids`, for the call at which a Keras layer makes its tensors."""
    vectors = features.num_sparse, max(config.stored_widths(features))
    bags = (sum(features.bag_sizes),) if features.bag_sizes else (features.num_sparse, 1)
    return tuple((_TRIAL_ROWS, *shape) for shape in ((features.num_dense,), vectors, bags))


def takes_ids(forward: Callable[..., Any], *offered: str) -> bool:
    """Of a network's bound `forward`, or `call`. `offered` is what its framework passes too."""
    signature = inspect.signature(forward)
    further = {name: None for name in ("ids", *offered) if name in signature.parameters}
    try:
        signature.bind(None, None, **further)
    except TypeError as error:
        raise ConfigError(
            f"model._target_: {forward.__name__}{signature} must take dense and embeddings, "
            f"and may take ids ({error})."
        ) from None
    return "ids" in further


def logits_in(outputs: Any, rows: int | None) -> Any:
    """[B] or [B, 1]. `rows` is None in a graph that does not know them."""
    if isinstance(outputs, Mapping) and "logits" not in outputs:
        raise ConfigError(f"model._target_ gave the keys {list(outputs)}; expected `logits` too.")
    logits = outputs["logits"] if isinstance(outputs, Mapping) else outputs
    if not _has_one_for_each(logits, rows):
        raise ConfigError(
            f"model._target_ gave {_described(logits)} for {rows} rows; expected [{rows}], "
            "or a dict with such `logits`."
        )
    return logits


def has_own_loss(network: object) -> bool:
    """Only a method counts: an attribute of that name may be a layer."""
    return callable(getattr(type(network), "loss", None))


def own_loss(network: Any, outputs: Any, labels: Any, mean: Mean, tensor: type) -> Any:
    """A `tensor` of one value."""

    def checked_mean(values: Any) -> Any:
        if not (isinstance(values, tensor) and _has_one_for_each(values, labels.shape[0])):
            raise ConfigError(
                f"model._target_: {_LOSS} gave `mean` {_described(values)}; expected a value "
                "for each row, like `labels`. Leave the reduction to `mean`, and see that no "
                "[B, 1] meets a [B]."
            )
        return mean(values)

    try:
        inspect.signature(network.loss).bind(outputs, labels, mean)
    except TypeError as error:
        raise ConfigError(
            f"model._target_: its method must be {_LOSS} ({error}). If it is not the loss to "
            "train with, rename it."
        ) from None
    loss: Any = network.loss(outputs, labels, checked_mean)
    if not isinstance(loss, tensor) or tuple(loss.shape) not in ((), (1,)):  # type: ignore[attr-defined]
        raise ConfigError(
            f"model._target_: {_LOSS} gave {_described(loss)}; expected a tensor of one value, "
            "such as mean(losses)."
        )
    return loss


def without_gradient() -> ConfigError:
    return ConfigError(
        "model._target_ gives a loss that has no gradient. Compute it from the embeddings or the "
        "parameters, with the framework's own operations."
    )


def _has_one_for_each(values: Any, rows: int | None) -> bool:
    shape = tuple(getattr(values, "shape", ()))
    is_known = bool(shape) and rows is not None and shape[0] is not None
    return bool(shape) and shape[1:] in ((), (1,)) and (not is_known or shape[0] == rows)


def _described(value: Any) -> str:
    if value is None:
        return "None"
    return (
        f"the shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
    )
