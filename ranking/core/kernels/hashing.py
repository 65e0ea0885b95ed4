"""Counter-based randomness: every draw is a pure function of a key and a number.

NumPy's generators may change between releases and must be run from the start. These draws can
be made for any row on any machine, and stored runs depend on their exact values.
"""

import hashlib

import numpy as np

from ranking.core.kernels.jit import kernel


def key_of(*parts: int | str) -> int:
    """A 63-bit key for one stream of draws, such as `key_of(seed, "order", epoch)`."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@kernel()
def draw(key: int, counter: int) -> np.uint64:
    """The SplitMix64 output number `counter` of the stream `key`."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel()
def below(bits: np.uint64, bound: int) -> np.int64:
    """Maps random bits to [0, bound), for a bound below 2^32, without a division."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@kernel()
def unit(bits: np.uint64) -> np.float64:
    """Maps random bits to the open interval (0, 1)."""
    return (np.float64(np.int64(bits >> np.uint64(12))) + 0.5) / 2.0**52


@kernel()
def normal(bits: np.uint64) -> np.float64:
    """Maps random bits to a standard normal value, by the Box-Muller transform."""
    return np.sqrt(-2.0 * np.log(unit(bits))) * np.cos(2.0 * np.pi * unit(draw(bits, 0)))


@kernel()
def permutation(key: int, size: int) -> np.ndarray:
    """A Fisher-Yates shuffle of 0 .. size - 1."""
    order = np.arange(size)
    for last in range(size - 1, 0, -1):
        other = below(draw(key, last), last + 1)
        order[last], order[other] = order[other], order[last]
    return order


@kernel()
def permuted(key: int, size: int, start: int, stop: int) -> np.ndarray:
    """Where rows `start` to `stop` go in a random order of `size` rows, which is never held.

    A Feistel network permutes the next power of four, and is repeated until it lands in range.
    """
    half_bits = 1
    while 1 << 2 * half_bits < size:
        half_bits += 1
    mask = (1 << half_bits) - 1
    places = np.empty(stop - start, np.int64)
    for row in range(start, stop):
        place = row
        while True:
            left, right = place >> half_bits, place & mask
            for turn in range(6):
                left, right = right, left ^ (np.int64(draw(key, right * 8 + turn)).item() & mask)
            place = left << half_bits | right
            if place < size:
                break
        places[row - start] = place
    return places
