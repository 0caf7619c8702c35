"""The weights by which least squares minimises Huber's (1964) loss."""

import numpy as np

from hsfd.arrays import FloatArray

THRESHOLD = 3.3
"""A residual is downweighted once its size exceeds the median size by this many median deviations.
For normal errors that is two standard deviations, with an efficiency of 99%. Unlike a multiple of
the median it suits the norms of whole elements too, which lie closer together."""

LENIENCE = 2
"""For tuning, outliers are pulled in to this multiple of the threshold. Any nearer, and a sharp
feature that a provisional fit missed would be lost with them."""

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
