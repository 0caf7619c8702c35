"""Ways to divide samples into folds."""

import math

import numpy as np

from hsfd.core.arrays import IntArray

DEFAULT_FOLDS = 10


def shuffled(count: int, folds: int, seed: int) -> IntArray:
    """Deal `count` samples at random into folds of equal size."""
    return np.random.default_rng(seed).permutation(count) % folds


def dealt_blocks(count: int, length: int, seed: int) -> IntArray:
    """Cut ordered samples into blocks, and deal every ten blocks to ten folds in a random order.

    Each fold then spans the whole record, and no cycle in the data can line up with the folds.
    """
    blocks = math.ceil(count / length)
    folds = min(DEFAULT_FOLDS, blocks)
    rounds = np.tile(np.arange(folds), (math.ceil(blocks / folds), 1))
    return np.repeat(np.random.default_rng(seed).permuted(rounds, axis=1).ravel(), length)[:count]
