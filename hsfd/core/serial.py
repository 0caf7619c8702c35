"""How long residuals remember, and the block length that this asks for.

Residuals are ``(n, r)`` in time order, and correlations are in the space's inner product.
"""

import math

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.folds import DEFAULT_FOLDS

_LAGS = 5


def is_monotonic(values: FloatArray) -> bool:
    """Tell whether values ``(n,)`` in time order never fall, or never rise."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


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


def decay(residuals: FloatArray) -> float:
    """Return the factor by which the autocorrelation falls with each lag after the first.

    White noise on top of an AR(1) lowers `lag_one`, but leaves this at the AR(1)'s coefficient.
    """
    covariances = [np.vdot(residuals[lag:], residuals[:-lag]) for lag in range(1, _LAGS + 1)]
    earlier = sum(covariances[:-1])
    return float(sum(covariances[1:]) / earlier) if earlier > 0 else 0.0


def dimensions(residuals: FloatArray) -> float:
    """Return how many directions of equal variance the residuals amount to."""
    covariance = residuals.T @ residuals
    total = np.trace(covariance)
    return float(1 / np.sum(np.square(covariance / total))) if total > 0 else 1.0


def block_length(rho: float, samples: int, decay: float = 0.0) -> int:
    """Return about three correlation times, leaving at least two blocks for each fold.

    The autocorrelation is `rho` at lag 1 and then falls by `decay`, or no faster than an AR(1)'s.
    Through its two edges such a block shares about a sixth of its noise's long-run variance with
    the training samples. Shorter ones share more, and reward fitting that noise.
    """
    rho = min(max(rho, 0.0), 1 - 1 / samples)
    decay = min(max(decay, rho), 1 - 1 / samples)
    long_run = 1 + 2 * rho / (1 - decay)
    wanted = round(1 + 6 * rho * (1 + decay) / (1 - decay) ** 2 / long_run)
    return max(min(wanted, samples // (2 * DEFAULT_FOLDS)), 1)
