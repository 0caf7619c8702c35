"""Evenly spaced slots of the day, and the mean of a series in each."""

from __future__ import annotations

import numpy as np

from hsfd.arrays import FloatArray, IntArray

SECONDS_PER_DAY = 86_400

# Whole seconds that divide a minute, minutes that divide an hour, and hours that divide a day.
_USUAL_STEPS = np.array(
    [
        unit * count
        for unit, whole in ((1, 60), (60, 60), (3600, 24))
        for count in range(1, whole + 1)
        if whole % count == 0
    ]
)


def sampling_step(seconds: IntArray) -> int:
    """The step in seconds, a divisor of one day, at which some instants were sampled."""
    gaps = np.diff(np.sort(seconds))
    gaps = gaps[gaps > 0]
    if not gaps.size:
        return SECONDS_PER_DAY
    # Absent stamps lengthen gaps and stray ones shorten a few; the lower quartile sees neither.
    gap = int(np.sort(gaps)[(gaps.size - 1) // 4])
    if SECONDS_PER_DAY % gap == 0 and np.mean(gaps == gap) >= 0.25:
        return gap
    return int(_USUAL_STEPS[np.abs(np.log(_USUAL_STEPS / gap)).argmin()])


def sampling_offset(seconds: IntArray, step: int) -> int:
    """The time of the day's first slot: 1800 for hourly stamps at half past."""
    offsets = seconds % step
    counts = np.bincount(offsets)
    if counts.max() >= offsets.size / 4:
        return int(counts.argmax())
    # The stamps jitter, so take their mean on the circle, to the nearest twelfth of a step.
    turn = np.angle(np.exp(2j * np.pi * offsets / step).sum()) / (2 * np.pi)
    return round(turn * 12) % 12 * step // 12


def slot_means(values: np.ndarray, slots: IntArray, size: int) -> FloatArray:
    """The mean of the values in each slot, ignoring NaN; NaN for a slot without any.

    Parameters
    ----------
    values : (n, ...) floating ndarray
    slots : (n,) ndarray
        Ascending integers below `size`.

    Returns
    -------
    (size, ...) ndarray
    """
    means = np.full((size, *values.shape[1:]), np.nan, dtype=values.dtype)
    means[slots] = values
    repeats = np.bincount(slots, minlength=size)[slots] > 1
    if repeats.any():
        values, slots = values[repeats], slots[repeats]
        starts = np.flatnonzero(np.diff(slots, prepend=-1))
        observed = ~np.isnan(values)
        sums = np.add.reduceat(np.where(observed, values, 0), starts, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            means[slots[starts]] = sums / np.add.reduceat(observed, starts, dtype=np.int64)
    return means
