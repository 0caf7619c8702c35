"""Provisional values for gaps, since choosing bandwidths needs complete responses."""

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.system import System

_ROUNDS = 4


def fill_gaps(system: System, responses: FloatArray) -> FloatArray:
    """Fill the NaN in ``(n, t)`` from a provisional fit, for choosing bandwidths only.

    Filled values have no noise, which would favour narrow bandwidths and lower the CV error. The
    observed residuals of each column are enlarged to make up for that.
    """
    missing = np.isnan(responses)
    fitted = np.nanmean(responses, axis=0)
    for _ in range(_ROUNDS):
        fitted = system.fitted(np.where(missing, fitted, responses))
    residuals = np.where(missing, 0, responses - fitted)
    return np.asarray(fitted + residuals / np.sqrt(1 - missing.mean(axis=0)))
