"""The ways in which a value can be invalid, and what to tell the user about each."""

import numpy as np

from hsfd.arrays import FloatArray, IntArray

INFINITE, UNWRITTEN, PARTLY_MISSING, NEGATIVE, ZERO, ALL_ZERO, DECREASING = range(1, 8)

MESSAGES = {
    INFINITE: "{name} is infinite at {place}. Replace the value, or set it to NaN to leave it out.",
    UNWRITTEN: (
        "{name} is 9.97e36 at {place}, the fill value of netCDF cells that were never written. "
        "Mark such cells as missing with da.where(da < 9e36)."
    ),
    PARTLY_MISSING: (
        "{name} is partly missing: it is NaN at {place}, but not in the rest of that element. "
        "Fill the value in, or set the whole element to NaN to leave it out."
    ),
    NEGATIVE: (
        "{name} is negative at {place}, which a share or a density cannot be. "
        "Correct the value, for example with da.clip(min=0), or use the space L2."
    ),
    ZERO: (
        "{name} is zero at {place}, and a log-ratio metric needs positive values. "
        'Use metric="euclidean" if the zeros are real, or pass zeros=, the small share or '
        "density value that replaces them."
    ),
    ALL_ZERO: (
        "{name} is zero throughout the element that starts at {place}, so it cannot be "
        "normalised. Set that element to NaN to leave it out."
    ),
    DECREASING: (
        "{name} decreases at {place}, which a quantile function cannot do. "
        "Sort the values by level, or use the space L2."
    ),
}

# netCDF's default fill is 9.9692e36. The band also holds its roundings to three digits.
FILL_LOW, FILL_HIGH = 9.96e36, 9.98e36


def magnitude(values: FloatArray) -> float:
    """Bound the absolute values from above, by BLAS and without a copy; NaN if any is NaN."""
    if values.flags.forc:
        runs = values.ravel(order="K")
    else:
        runs = values.transpose(np.argsort(values.strides)[::-1]).squeeze()
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.vecdot(runs, runs).sum()))


def storage_faults(values: FloatArray) -> IntArray:
    """Code the values of ``(..., size)`` that no space accepts: infinite, unwritten, half there."""
    codes = np.zeros(values.shape, np.int8)
    bound = magnitude(values)
    if bound < FILL_LOW:
        return codes
    if np.isnan(bound) and values.shape[-1] > 1:
        missing = np.isnan(values)
        if (missing != missing[..., :1]).any():
            codes[missing & ~missing.all(axis=-1, keepdims=True)] = PARTLY_MISSING
    if float(np.fmax.reduce(values, None)) > FILL_LOW or np.fmin.reduce(values, None) == -np.inf:
        codes[(values > np.float64(FILL_LOW)) & (values < np.float64(FILL_HIGH))] = UNWRITTEN
        codes[np.isinf(values)] = INFINITE
    return codes


def mass_faults(values: FloatArray, weights: FloatArray, *, allow_zeros: bool) -> IntArray:
    """Code the values of ``(..., size)`` that cannot belong to a composition or a density."""
    codes = storage_faults(values)
    lowest = np.fmin.reduce(values, axis=None) if values.size else np.nan
    if lowest <= 0:
        with np.errstate(all="ignore"):
            empty = np.abs(values) @ weights == 0
        if not allow_zeros:
            codes[values == 0] = ZERO
        codes[empty] = ALL_ZERO
        if lowest < 0:
            codes[(values < 0) & (codes == 0)] = NEGATIVE
    return codes
