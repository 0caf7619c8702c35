"""Ways to divide samples into folds, and the block length that serial correlation asks for."""

import math

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray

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


def correlation_time(residuals: FloatArray) -> float:
    """Return how many consecutive residuals ``(n, r)`` carry the information of one.

    That is ``(1 + rho) / (1 - rho)`` for the lag-1 autocorrelation in the space's inner product,
    and 1 unless rho is clearly positive.
    """
    variance = np.vdot(residuals, residuals)
    rho = float(np.vdot(residuals[1:], residuals[:-1]) / variance) if variance > 0 else 0.0
    if rho < 2 / math.sqrt(len(residuals)):
        return 1.0
    return (1 + rho) / max(1 - rho, 1 / len(residuals))


def block_length(residuals: FloatArray) -> int:
    """Return a block long enough that its neighbours say little about its noise."""
    wanted = round(1 + 3 * (correlation_time(residuals) - 1))
    return max(min(wanted, len(residuals) // (2 * DEFAULT_FOLDS)), 1)
