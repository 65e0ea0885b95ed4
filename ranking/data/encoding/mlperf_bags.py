"""MLPerf's own multi-hot expansion: for each id, further ids from a table of random numbers."""

import hashlib
from dataclasses import dataclass

import numpy as np

from ranking.core.batch import NO_ID
from ranking.core.errors import ConfigError
from ranking.core.features import offsets_of
from ranking.core.system.storage import Location
from ranking.data.formats.compression.content import writing_sidecar

_DRAWS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class MlperfBags:
    """`file` holds an int32 matrix [rows, bag size - 1] for each feature, and is mapped."""

    vocab_sizes: tuple[int, ...]
    bag_sizes: tuple[int, ...]
    file: Location

    @staticmethod
    def make(
        vocab_sizes: tuple[int, ...], bag_sizes: tuple[int, ...], cache: Location
    ) -> "MlperfBags":
        if not cache.is_local:
            raise ConfigError(
                "features.multi_hot_expansion=mlperf maps its tables from data.cache_dir. "
                "Set that to a local or mounted folder."
            )
        key = hashlib.sha256(repr((vocab_sizes, bag_sizes)).encode()).hexdigest()[:32]
        bags = MlperfBags(vocab_sizes, bag_sizes, cache / f"mlperf-bags-{key}.int32")
        size = 4 * int(bags._firsts[-1])
        if bags.file.info().size != size:
            random = np.random.RandomState(0)  # whose stream NumPy keeps fixed
            with writing_sidecar(bags.file, size) as stream:
                for rows, count in zip(vocab_sizes, np.diff(bags._firsts), strict=True):
                    for drawn in range(0, count, _DRAWS_AT_ONCE):
                        ids = random.randint(0, rows, min(_DRAWS_AT_ONCE, count - drawn))
                        stream.write(ids.astype("<i4").tobytes())
        return bags

    @property
    def _firsts(self) -> np.ndarray:
        return offsets_of(np.array(self.vocab_sizes) * (np.array(self.bag_sizes) - 1))

    def expand(self, ids: np.ndarray) -> np.ndarray:
        """[N, F] -> [N, sum of the bag sizes]."""
        tables = np.split(np.memmap(self.file.path, "<i4", "r"), self._firsts[1:-1])
        bags = []
        for real, table, rows, size in zip(
            ids.T, tables, self.vocab_sizes, self.bag_sizes, strict=True
        ):
            others = np.where(real[:, None] == NO_ID, NO_ID, table.reshape(rows, size - 1)[real])
            bags += [real[:, None], others]
        return np.hstack(bags, dtype=np.int32)
