"""The types that many settings share, with their bounds."""

from typing import Annotated, Literal

from ranking.core.config.typed import Bounds

Auto = Literal["auto"]
Count = Annotated[int, Bounds(at_least=0)]
Size = Annotated[int, Bounds(at_least=1)]
Width = Annotated[int, Bounds(at_least=1, at_most=65_536)]
BatchSize = Annotated[int, Bounds(at_least=1, at_most=2**24)]
TableSize = Annotated[int, Bounds(at_least=1, below=2**31)]
BagSize = Annotated[int, Bounds(at_least=1, at_most=65_536)]
Positive = Annotated[float, Bounds(above=0)]
NotNegative = Annotated[float, Bounds(at_least=0)]
Share = Annotated[float, Bounds(at_least=0, below=1)]
Column = Count | str
Paths = str | tuple[str, ...]
