"""The array's random numbers in NumPy, so that the reference can follow a sampler draw by draw."""

from __future__ import annotations

import numpy as np

from dapsim.algorithms.problem import Floats

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEPT_BITS = {24: 15, 32: 23, 64: 32}  # of a word, in a real of each precision


def uniforms(
    shape: tuple[int, ...], seed: int, counter: int, stream: int, precision: int
) -> Floats:
    """Two images of Threefry-2x32-20, as reals between 0 and 1."""
    keys = np.array([seed % 2**32, stream, seed % 2**32 ^ stream ^ 0x1BD11BDA], np.uint32)
    words = np.array([np.arange(np.prod(shape)), np.full(np.prod(shape), counter)], np.uint32)
    words += keys[:2, None]
    for group in range(1, 6):
        for turn in ROTATIONS[(group - 1) % 2]:
            words[0] += words[1]
            words[1] = words[0] ^ (words[1] << turn | words[1] >> 32 - turn)
        words += np.roll(keys, -group)[:2, None]
        words[1] += group
    kept = KEPT_BITS[precision]
    return np.reshape(((words >> 32 - kept) + 0.5) / 2**kept, (2, *shape))
