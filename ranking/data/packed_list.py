"""A list that is quick to unpickle, as each of its items is unpickled only when it is used."""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs

from ranking.core.features import offsets_of

_LARGE_ARRAY_BYTES = 1 << 16
_KEPT_ITEMS = 256  # several for each lane


class PackedList(Sequence[Any]):
    """Ray hands arrays to a task without a copy, so the pickles lie in one."""

    def __init__(self, items: Sequence[Any]) -> None:
        shared: dict[int, Any] = {}

        class Packer(pickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                """Large arrays stay arrays, and the files of a store keep their one client."""
                is_large = isinstance(value, np.ndarray) and value.nbytes > _LARGE_ARRAY_BYTES
                is_client = isinstance(value, fs.FileSystem) and value.type_name != "local"
                if not (is_large or is_client):
                    return None
                shared[id(value)] = value
                return id(value)

        pickles, self._sizes = [], np.empty(len(items), np.int64)
        for at, item in enumerate(items):
            Packer(stream := io.BytesIO()).dump(item)
            self._sizes[at] = stream.tell()
            # Each repeats the names of its classes.
            pickles.append(pa.compress(stream.getvalue(), "zstd", asbytes=True))
        self._pickles = np.frombuffer(b"".join(pickles), np.uint8)
        self._offsets, self._shared = offsets_of(tuple(map(len, pickles))), shared
        self._kept: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        kept, shared = self._kept, self._shared
        if index not in kept:

            class Unpacker(pickle.Unpickler):
                def persistent_load(self, key: int) -> Any:
                    return shared[key]

            if len(kept) >= _KEPT_ITEMS:
                kept = self._kept = {}
            packed = self._pickles[self._offsets[index] : self._offsets[index + 1]]
            content = pa.decompress(packed.data, self._sizes[index], "zstd", asbytes=True)
            kept[index] = Unpacker(io.BytesIO(content)).load()
        return kept[index]
