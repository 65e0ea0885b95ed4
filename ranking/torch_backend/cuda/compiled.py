"""`torch.compile`, used only once it has given what plain Torch gives."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ranking.torch_backend.collectives import holds_everywhere
from ranking.torch_backend.fall_back import Warn, cause_of

# Dropout draws what it draws in plain Torch, and no sum's order is chosen by timing it.
_OPTIONS: dict[str, Any] = {"fallback_random": True, "deterministic": True}
_ROUNDING = 1e-6  # of a changed tensor's own size

Results = Sequence[Tensor | Sequence[Tensor]]  # a list of tensors is compared as one


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """It compiles at the first call, and any failure is raised there."""
    ready: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        return function(*arguments)

    def compile_and_call(*arguments: Any) -> Any:
        if not ready:
            # Torch compiles one code object only eight times, and a sweep builds more models.
            call.__code__ = call.__code__.replace()
            ready.append(torch.compile(call, fullgraph=True, dynamic=False, options=_OPTIONS))
        return ready[0](*arguments)

    return compile_and_call


@dataclass
class Checked:
    """Calls `fast` if, at the first call, it did what `plain` did on every worker; or else `plain`.

    Neither may hold a collective: a worker on which `fast` fails would leave the others in it.
    """

    name: str
    plain: Callable[..., Results]
    fast: Callable[..., Results]
    changed: Sequence[Tensor]  # all that they change in place
    tolerance: float  # of a difference's norm, over that of the result or the change
    workers: int
    warn: Warn
    _is_right: bool | None = None
    _checked_for: object = None

    def __call__(self, *arguments: Tensor | None) -> Any:
        kinds = [None if one is None else (one.shape, one.stride(), one.dtype) for one in arguments]
        if self._is_right is None:
            self._is_right, self._checked_for = self._is_right_everywhere(arguments), kinds
        is_fast = self._is_right and kinds == self._checked_for
        return (self.fast if is_fast else self.plain)(*arguments)

    def _is_right_everywhere(self, arguments: Sequence[Tensor | None]) -> bool:
        """Copies of the weights stay equal only if all workers round alike."""
        device = next(one.device for one in arguments if one is not None)
        return holds_everywhere(self._agrees(arguments, device), device, self.workers)

    def _agrees(self, arguments: Sequence[Tensor | None], device: torch.device) -> bool:
        if os.environ.get("TORCH_COMPILE_DISABLE") == "1":  # Torch's own switch
            return False
        expected = self._trial(self.plain, arguments, device)
        floors = [_ROUNDING * values.float().norm() for values in self.changed]
        floors += [0.0] * (len(expected) - len(floors))
        try:
            found = self._trial(self.fast, arguments, device)
            for wanted, got, floor in zip(expected, found, floors, strict=True):
                if _differs(got, wanted, self.tolerance * wanted.norm() + floor):
                    raise ArithmeticError("its results are not those of plain Torch")
        except Exception as error:  # a compiler or driver can fail in any way
            self.warn(
                f"torch.compile failed for {self.name} ({cause_of(error)}). Going on without, "
                "which is slower; TORCH_COMPILE_DISABLE=1 spares the attempt."
            )
            return False
        return True

    def _trial(
        self, run: Callable[..., Results], arguments: Sequence[Tensor | None], device: torch.device
    ) -> list[Tensor]:
        """What it changes, which is then undone, and what it returns."""
        before = [values.clone() for values in self.changed]
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                results = run(*arguments)
            groups = [[one] if isinstance(one, Tensor) else one for one in results]
            return [
                *((now - was).float() for now, was in zip(self.changed, before, strict=True)),
                *(torch.cat([t.float().flatten() for t in group]) for group in groups if group),
            ]
        finally:
            for values, was in zip(self.changed, before, strict=True):
                values.copy_(was)


def _differs(got: Tensor, wanted: Tensor, allowed: Tensor) -> bool:
    """A run that has diverged is not the compiler's fault."""
    return bool(wanted.isfinite().all()) and not (got - wanted).norm() <= allowed
