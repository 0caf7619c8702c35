"""Faults: values that are wrong on their own, such as an infinity or a negative share."""

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly

INFINITE, UNWRITTEN, PARTLY_MISSING = 1, 2, 3  # in any space
NEGATIVE, ZERO, ALL_ZERO, DECREASING, NOT_POSITIVE = 4, 5, 6, 7, 8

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
    NOT_POSITIVE: (
        "{name} is zero or negative at {place}, and the space Positive needs positive values. "
        "Leave such values out with da.where(da > 0) or, if zeros are real, use "
        "L2(bounds=(0, None))."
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


def largest(values: FloatArray) -> float:
    """The largest absolute value that is not NaN, if there is one, without a copy."""
    return max(map(abs, value_range(values)))


def storage_faults(values: FloatArray) -> IntArray:
    """Give each value of ``(..., element)`` its fault that no space accepts, or 0 for none."""
    codes = np.zeros(values.shape, np.int8)
    bound = magnitude(values)
    if bound < FILL_LOW:
        return codes
    if np.isnan(bound) and values.shape[-1] > 1:
        missing = np.isnan(values)
        if (missing != missing[..., :1]).any():
            codes[missing & ~missing.all(axis=-1, keepdims=True)] = PARTLY_MISSING
    if largest(values) > FILL_LOW:
        codes[(values > np.float64(FILL_LOW)) & (values < np.float64(FILL_HIGH))] = UNWRITTEN
        codes[np.isinf(values)] = INFINITE
    return codes


def mass_faults(values: FloatArray, weights: FloatArray, *, allow_zeros: bool) -> IntArray:
    """Give each value of ``(..., element)`` its fault as a share or a density, or 0 for none."""
    flat = values.ravel("K")
    runs = (flat[run] for run in split_evenly(flat.size, budgets.STRIP_VALUES))
    if all(run.min() > 0 and float(run.max()) < FILL_LOW for run in runs):
        return np.zeros(values.shape, np.int8)
    codes, lowest = storage_faults(values), np.fmin.reduce(flat)
    if lowest <= 0:
        if not allow_zeros:
            codes[values == 0] = ZERO
        with np.errstate(all="ignore"):
            codes[np.abs(values) @ weights == 0] = ALL_ZERO
    if lowest < 0:
        codes[(values < 0) & (codes == 0)] = NEGATIVE
    return codes


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value that is not NaN."""
    low, high = (end.reduce(values, None, initial=np.nan) for end in (np.fmin, np.fmax))
    return float(low), float(high)
