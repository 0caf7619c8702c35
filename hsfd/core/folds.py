"""Ways to divide samples into folds."""

import math

import numpy as np

from hsfd.core.arrays import IntArray

DEFAULT_FOLDS = 10

_MANY_SAMPLES = 2500


def shuffled(count: int, folds: int, seed: int) -> IntArray:
    """Deal `count` samples at random into folds of equal size."""
    return np.random.default_rng(seed).permutation(count) % folds


def fold_count(count: int, length: int) -> int:
    """Return ten, or five for so many samples that more folds would only cost time."""
    return min(DEFAULT_FOLDS // (1 + (count > _MANY_SAMPLES)), math.ceil(count / length))


def dealt_blocks(count: int, length: int, seed: int) -> IntArray:
    """Cut ordered samples into blocks, and deal them to the folds in rounds, each at random.

    Each fold then spans the whole record, and no cycle in the data can line up with the folds.
    """
    blocks = math.ceil(count / length)
    folds = fold_count(count, length)
    rounds = np.tile(np.arange(folds), (math.ceil(blocks / folds), 1))
    return np.repeat(np.random.default_rng(seed).permuted(rounds, axis=1).ravel(), length)[:count]
