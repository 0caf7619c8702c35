"""Huber's (1964) loss, by iteratively reweighted least squares."""

from collections.abc import Callable

import numpy as np

from hsfd.arrays import FloatArray, IntArray

THRESHOLD = 3.3
"""A residual is downweighted once its size exceeds the median size by this many median deviations.
For normal errors that is two standard deviations, with an efficiency of 99%. Unlike a multiple of
the median it suits the norms of whole elements too, which lie closer together."""

# The iteration ends once no weight moves by more.
_TOLERANCE, _MOST_STEPS = 0.02, 15

# Keeps a sample among those that determine the fit.
_LEAST_WEIGHT = 1e-6


def huber_weights(sizes: FloatArray, observed: np.ndarray) -> FloatArray:
    """Weight residuals of these `sizes`, ``(cells, n)``, each against those of its own cell."""
    middle = np.count_nonzero(observed, axis=1, keepdims=True) // 2

    def median(values: FloatArray) -> FloatArray:
        return np.take_along_axis(np.sort(np.where(observed, values, np.inf)), middle, 1)

    typical = median(sizes)
    limit = typical + THRESHOLD * median(np.abs(sizes - typical))
    shares = np.divide(limit, sizes, out=np.ones(sizes.shape), where=observed & (sizes > limit))
    return shares.clip(_LEAST_WEIGHT)


def reweighted(
    misfit: Callable[[IntArray, FloatArray], FloatArray], weights: FloatArray, scales: FloatArray
) -> FloatArray:
    """Return the `weights` ``(cells, n)``, lowered for outlying samples. Each cell stops by itself.

    ``misfit(cells, weights)`` gives the norms of some cells' residuals, and `scales` standardises
    them.
    """
    shares, cells = np.ones(weights.shape), np.arange(len(weights))
    for _ in range(_MOST_STEPS):
        sizes = misfit(cells, weights[cells] * shares[cells]) * scales[cells]
        found = huber_weights(sizes, weights[cells] > 0)
        # A tiny weight still matters in proportion, as its residual is as much larger.
        moves = np.abs(found / shares[cells] - 1).max(axis=1) > _TOLERANCE
        shares[cells], cells = found, cells[moves]
        if not len(cells):
            break
    return weights * shares
