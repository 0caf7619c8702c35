"""How long residuals remember, and the block length that this asks for.

Residuals are ``(n, r)`` in time order, and correlations are in the space's inner product.
"""

import math

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.folds import DEFAULT_FOLDS


def lag_one(residuals: FloatArray) -> float:
    """Return the lag-1 autocorrelation if it is clearly positive, else 0."""
    variance = np.vdot(residuals, residuals)
    rho = float(np.vdot(residuals[1:], residuals[:-1]) / variance) if variance > 0 else 0.0
    return rho if rho > 2 / math.sqrt(len(residuals)) else 0.0


def short_range_bound(residuals: FloatArray) -> float:
    """Bound the lag-1 autocorrelation from differences, which a slow signal barely enters.

    Under AR(1) errors, differences over two steps vary ``1 + rho`` times as much as over one.
    Unlike `lag_one`, this moves little whether a fit leaves a trend in or chases the noise.
    """
    near, far = (np.mean(np.square(residuals[lag:] - residuals[:-lag])) for lag in (1, 2))
    return float(far / near - 1 + 2 / math.sqrt(len(residuals))) if near > 0 else 0.0


def block_length(rho: float, samples: int) -> int:
    """Return about three correlation times, leaving at least two blocks for each fold.

    Through its two edges a block of length b shares about ``2 rho / (1 - rho**2) / b`` of its
    noise's covariance with the training samples, and shorter blocks reward fitting that noise.
    """
    rho = min(max(rho, 0.0), 1 - 1 / samples)
    wanted = round(1 + 3 * ((1 + rho) / (1 - rho) - 1))
    return max(min(wanted, samples // (2 * DEFAULT_FOLDS)), 1)
