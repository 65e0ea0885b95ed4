"""A user's Keras 3 layer, on Keras's Torch backend, as a network like any other."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import keras
import torch
from keras.src.random.seed_generator import global_seed_generator
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.config.users_code import build_users_model, seeded_python
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.core.network_contract import (
    Mean,
    has_own_loss,
    logits_in,
    own_loss,
    takes_ids,
    trial_shapes,
)
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.losses import cross_entropy

_SUMS_OVER_ROWS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
# They repeat what a layer's attributes hold, and so name only what no attribute does.
_KERAS_LISTS = ("_layers", "_trainable_variables", "_non_trainable_variables")
_USE_LOSS = (
    "Return a value for each row beside `logits`, and take its `mean` in a method "
    "loss(outputs, labels, mean)."
)


def build_keras_network(config: ModelConfig, features: Features) -> nn.Module:
    """On the CPU, with its variables made."""
    if keras.backend.backend() != "torch":
        raise ConfigError(
            f"model._target_: {config._target_} needs Keras's Torch backend, but this process had "
            f"already loaded Keras with {keras.backend.backend()}. Import neither keras nor "
            "tensorflow beforehand, or set KERAS_BACKEND=torch before you do."
        )
    with keras.device("cpu"):
        _seed_global_generator()  # first, as making it draws from `random`, once in a process
    with keras.device("cpu"), seeded_python(torch.initial_seed()):
        layer = build_users_model(config, features, keras.Layer, "torch")
        if isinstance(layer, keras.Function | keras.Sequential):
            raise ConfigError(
                f"model._target_: {config._target_} is a functional or sequential model, which "
                "takes one argument. Hold it in a keras.Layer, and call it from that layer's "
                "call(dense, embeddings)."
            )
        dense, embeddings, ids = map(torch.zeros, trial_shapes(config, features))
        further = {"ids": ids.long()} if takes_ids(layer.call, "training") else {}
        _build(layer, partial(layer, dense, embeddings, **further))
    return (_NetworkWithIds if further else KerasNetwork)(layer)


@torch.no_grad()
def _build(layer: keras.Layer, call: Callable[..., Any]) -> None:
    """In both modes, as some layers may be called in only one. Statistics stay as they start."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*looks like it has unbuilt state")
        call(training=False)
    before = [(tensor, tensor.clone()) for _, tensor in _tensors_in(layer, set())]
    call(training=True)
    for tensor, values in before:
        tensor.copy_(values)


class KerasNetwork(nn.Module):
    """Holds each of the layer's tensors once, by its path of attributes: `top/0/kernel`.

    The layer is no submodule: Keras lists a tensor in each layer above it, under a name that
    counts all the layers that the process has made.
    """

    _layer: keras.Layer

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__()
        self.__dict__["_layer"] = layer
        seeds = [one for part in layer._flatten_layers() for one in part._seed_generators]
        self._seeds = [generator.state.value for generator in seeds]
        paths = {id(variable.value): variable.path for variable in layer.weights}
        self.keras_paths: dict[str, str] = {}
        for name, tensor in _tensors_in(layer, set()):
            while name in self.keras_paths:  # keys of a dict may differ only in punctuation
                name += "_"
            if isinstance(tensor, nn.Parameter) and tensor.requires_grad:
                self._parameters[name] = tensor
            else:
                self._buffers[name] = tensor
            self.keras_paths[name] = paths.get(id(tensor), "")
        self._rows = _Rows()
        self._activity: list[Tensor] = []  # [B] each, of the latest call
        self._inputs: tuple[Tensor, ...] = ()
        self._refusal: str | None = None  # Keras would rewrite an error raised within its call
        self._constrained = [v for v in layer.trainable_variables if v.constraint is not None]
        self._is_updated = False
        self.register_state_dict_pre_hook(lambda *_: self._constrain())
        for part in layer._flatten_layers():
            if isinstance(part, keras.layers.BatchNormalization):
                part._moments = partial(self._moments, part)
            if (regularizer := part.activity_regularizer) is not None:
                part.activity_regularizer = None
                part.register_forward_hook(partial(self._note_activity, regularizer))

    def forward(self, dense: Tensor, embeddings: Tensor) -> Any:
        return self._call(dense, embeddings)

    def loss(self, outputs: Any, labels: Tensor, mean: Mean) -> Tensor:
        """The cross-entropy, or the layer's own loss, with all its penalties."""
        with keras.device(str(labels.device)):
            if has_own_loss(self._layer):
                loss: Tensor = own_loss(self._layer, outputs, labels, mean, Tensor)
            else:
                loss = mean(cross_entropy(logits_in(outputs, len(labels)).flatten(), labels))
            penalties = self._layer.losses
        if self._adds_loss_of_rows():
            raise ConfigError(
                "model._target_ gives add_loss a value that may depend on the rows, which would "
                f"count padding, and differ with the number of workers. {_USE_LOSS}"
            )
        if self._activity:
            loss = loss + mean(sum(self._activity))
        self._is_updated = True
        return sum((penalty.float().sum() for penalty in penalties), loss)

    def _call(self, dense: Tensor, embeddings: Tensor, **further: Tensor) -> Any:
        self._constrain()
        with keras.device(str(dense.device)):
            if self.training:
                self._start_alike()
                self._seed()
                dense = dense.detach().requires_grad_()  # to see what depends on it
                self._inputs, self._activity = (dense, embeddings, *further.values()), []
            outputs = self._layer(dense, embeddings, training=self.training, **further)
        if self.training and self._refusal:
            raise ConfigError(f"model._target_: {self._refusal}")
        return outputs

    def _start_alike(self) -> None:
        """An initializer that a module makes as it is imported has another seed on each worker."""
        if self._rows.is_distributed and not self._inputs:
            for tensor in (*self.parameters(), *self.buffers()):
                torch.distributed.broadcast(tensor.detach(), 0)

    def _seed(self) -> None:
        """From Torch's generator, which each step seeds, so that no seed needs storing."""
        _seed_global_generator()
        count = int(torch.randint(2**30, ()))
        for state in self._seeds:
            state[1] = count  # the other half is the layer's own seed

    def _constrain(self) -> None:
        """Once after each update, before anything reads the weights."""
        if self._is_updated:
            self._is_updated = False
            for variable in self._constrained:
                with torch.no_grad(), keras.device(str(variable.value.device)):
                    variable.assign(variable.constraint(variable.value))

    def _adds_loss_of_rows(self) -> bool:
        added = [one for part in self._layer._flatten_layers() for one in part._losses]
        if not added or not all(one.is_floating_point() for one in self._inputs):
            return bool(added)  # no gradient shows what ids are used for
        total = torch.stack([one.sum() for one in added]).sum()
        return total.requires_grad and any(
            gradient is not None
            for gradient in torch.autograd.grad(
                total, self._inputs, retain_graph=True, allow_unused=True
            )
        )

    def _note_activity(self, regularizer: Any, part: keras.Layer, _: Any, outputs: Any) -> None:
        """Keras would sum over this worker's rows, padding included."""
        if not self.training:
            return
        if type(regularizer) not in _SUMS_OVER_ROWS:
            self._refusal = (
                f"the activity_regularizer of {part.name} is not L1, L2 or L1L2, and so cannot be "
                f"summed over the workers' rows. {_USE_LOSS}"
            )
        l1, l2 = getattr(regularizer, "l1", 0.0), getattr(regularizer, "l2", 0.0)
        for output in keras.tree.flatten(outputs):
            if isinstance(output, Tensor) and self._is_by_row(output, part):
                values = output.float().reshape(len(output), -1)
                self._activity.append((l1 * values.abs() + l2 * values.square()).sum(dim=1))

    def _moments(self, norm: keras.Layer, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Over the whole global batch, without its padding: [B, ...] -> [width], [width]."""
        rows = self._rows
        if rows.counted is None or not self._is_by_row(x, norm):
            moments: tuple[Tensor, Tensor] = type(norm)._moments(norm, x, mask)
            return moments
        counted = rows.counted.view(-1, *[1] * (x.ndim - 1))
        if mask is not None:
            counted = counted * mask[..., None]
        axes = [axis for axis in range(x.ndim) if axis != norm.axis % x.ndim]

        def total(values: Tensor) -> Tensor:
            return rows.summed(values.where(counted > 0, 0).sum(axes, keepdim=True))

        count = total(torch.ones_like(x)).clamp(min=1)
        mean = total(x) / count
        return mean.flatten(), (total((x - mean).square()) / count).flatten()

    def _is_by_row(self, values: Tensor, part: keras.Layer) -> bool:
        rows = len(self._inputs[0])
        if values.shape[:1] != (rows,):
            self._refusal = (
                f"{part.name} has the shape {list(values.shape)} for {rows} rows, so padding "
                "cannot be left out of its statistics. Keep the rows as the first dimension."
            )
        return values.shape[:1] == (rows,)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "KerasNetwork":
        """`to` would replace a buffer with a copy, of which Keras knows nothing."""
        for buffer in self.buffers():
            buffer.data = fn(buffer.data)
        return super()._apply(fn, recurse)


class _NetworkWithIds(KerasNetwork):
    def forward(self, dense: Tensor, embeddings: Tensor, ids: Tensor) -> Any:  # type: ignore[override]
        return self._call(dense, embeddings, ids=ids)


class _Rows(BatchNorm):
    """Has no tensors. The step tells it, as any batch norm, of the real rows and the workers."""

    def __init__(self) -> None:
        nn.Module.__init__(self)
        self.counted, self.is_distributed = None, False


def _seed_global_generator() -> None:
    """Of what draws with no seed. `keras.utils.set_random_seed` would import TensorFlow."""
    global_seed_generator().state.value.copy_(torch.randint(2**16, (2,)))


def _tensors_in(holder: Any, seen: set[int], path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each at the first path that leads to it."""
    if isinstance(holder, keras.Variable):
        holder = holder.value
    if id(holder) not in seen:
        seen.add(id(holder))
        if isinstance(holder, Tensor):
            yield path, holder
        for name, part in _parts_of(holder):
            name = re.sub(r"\W", "_", str(name))
            yield from _tensors_in(part, seen, f"{path}/{name}" if path else name)


def _parts_of(holder: Any) -> list[tuple[Any, Any]]:
    parts: dict[Any, Any]
    if isinstance(holder, nn.Module):
        parts = vars(holder) | holder._modules
        for name in ("_modules", "_parameters", "_buffers", "_torch_params"):
            parts.pop(name, None)
        parts = {name: part for name, part in parts.items() if not isinstance(part, Tensor)}
        parts |= holder._parameters | holder._buffers
        names = sorted(parts, key=lambda name: (name in _KERAS_LISTS, name))
        layers = holder.layers if isinstance(holder, keras.Sequential | keras.Function) else ()
        return [
            *enumerate(layers),
            *((n if n.lstrip("_") in parts else n.lstrip("_"), parts[n]) for n in names),
        ]
    if isinstance(holder, Mapping):
        parts = dict(holder)
    else:
        parts = dict(enumerate(holder)) if isinstance(holder, list | tuple) else {}
    return [(name, part) for name, part in parts.items() if not isinstance(part, Tensor)]
