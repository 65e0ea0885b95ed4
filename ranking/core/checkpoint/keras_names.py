"""Up to format 4, a Keras 3 layer's tensors were stored under Keras's own paths.

Those count the layers that a process has made, as in `network._torch_params.net_1/dense_7/kernel`.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ranking.core.checkpoint.state import State, StateTensor

_MARK = "_torch_params."
_SEED = "seed_generator_state"
_COUNTED = re.compile(r"(.*?)(?:_(\d+))?")


@dataclass(frozen=True)
class KerasTensor(StateTensor):
    path: str = ""  # Keras's own, in this process. A Torch module within the layer gives none


def under_stored_names(state: State, stored: Collection[str]) -> State:
    """`state`, with the names that such a checkpoint has for the same tensors."""
    paths = {name: tensor.path for name, tensor in state.items() if isinstance(tensor, KerasTensor)}
    stored_paths = {
        name: name.rpartition(_MARK)[2].partition(":")[0]
        for name in stored
        if _MARK in name and _SEED not in name
    }
    if not (paths and stored_paths):
        return state
    now, then = _recounted(paths.values()), _recounted(stored_paths.values())
    former = {(then[path], name.partition(":")[2]): name for name, path in stored_paths.items()}

    def stored_name(name: str) -> str:
        weight, _, slot = name.partition(":")
        if weight not in paths or name in stored:
            return name
        return former.get((now[paths[weight]], slot), name.replace("/", "."))

    renamed = {stored_name(name): tensor for name, tensor in state.items()}
    return renamed if len(renamed) == len(state) else state  # Keras kept one of equal paths


def _recounted(paths: Iterable[str]) -> dict[str, str]:
    """Each path as if its process had made no other layers."""
    steps = {path: path.split("/") for path in paths}
    counts: dict[str, dict[str, int]] = {}
    for step in {step for each in steps.values() for step in each}:
        kind, count = _COUNTED.fullmatch(step).groups()  # type: ignore[union-attr]
        counts.setdefault(kind, {})[step] = int(count or 0)
    anew = {
        step: f"{kind}_{place}"
        for kind, of_kind in counts.items()
        for place, step in enumerate(sorted(of_kind, key=of_kind.__getitem__))
    }
    return {path: "/".join(anew[step] for step in each) for path, each in steps.items()}
