"""Random numbers that follow from a key and a place alone."""

import numpy as np

from .jit import kernel


def uniforms(stream: int, start: int, count: int) -> np.ndarray:
    """Numbers start to start + count of a random stream, in [0, 1): any part can be made alone."""
    values = np.empty(count)
    _split_mix(np.uint64(stream), start, values)
    return values


@kernel
def _split_mix(stream: np.uint64, start: int, values: np.ndarray) -> None:
    """SplitMix64 (Steele, Lea and Flood), whose state after n steps has a closed form."""
    for i in range(len(values)):
        state = stream + np.uint64(start + i + 1) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        values[i] = np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
