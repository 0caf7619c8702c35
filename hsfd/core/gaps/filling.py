"""Provisional values for gaps, since choosing bandwidths needs complete responses."""

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.system import System


def fill_gaps(system: System, responses: FloatArray, rounds: int = 4) -> FloatArray:
    """Fill the NaN in ``(n, t)`` from a provisional fit, for choosing bandwidths only."""
    missing = np.isnan(responses)
    filled = np.where(missing, np.nanmean(responses, axis=0), responses)
    for _ in range(rounds):
        np.copyto(filled, system.fitted(filled), where=missing)
    return filled
