"""MLPerf's own multi-hot expansion: for each id, further ids from a table of random numbers."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

from ranking.core.batch import NO_ID
from ranking.core.errors import ConfigError
from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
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
        """[N, F] -> [N, sum of the bag sizes]. Any further columns are bags of one."""
        sizes = np.array(self.bag_sizes + (1,) * (ids.shape[1] - len(self.bag_sizes)))
        ids = np.require(ids, np.int32, ["C", "W"])  # one array type, so one compilation
        firsts = np.pad(self._firsts, (0, ids.shape[1]), "edge")
        return np.asarray(_expand(ids, _mapped(self.file.path), firsts, sizes))


@functools.lru_cache(maxsize=2)
def _mapped(path: str) -> np.ndarray:
    """Kept, as a new mapping faults in each page again."""
    return np.asarray(np.memmap(path, "<i4", "r"))


@kernel()
def _expand(
    ids: np.ndarray, table: np.ndarray, firsts: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    bags = np.empty((len(ids), sizes.sum()), np.int32)
    for row in range(len(ids)):
        place = 0
        for feature in range(len(sizes)):
            real, others = ids[row, feature], sizes[feature] - 1
            bags[row, place] = real
            bag, start = bags[row, place + 1 : place + 1 + others], firsts[feature] + real * others
            drawn = table[start : start + others]
            for at in range(others):
                bag[at] = NO_ID if real == NO_ID else drawn[at]
            place += 1 + others
    return bags
