"""Smoothing arrays of curves, each with its own smoothness.

By default by cubic smoothing splines: the curves lie end to end in one banded system, Reinsch's,
as in Green and Silverman (1994, ch. 2). Given bandwidths, by the Nadaraya-Watson estimator.
"""

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray

# Points beyond 6 bandwidths (12 standard deviations) weigh under 1e-31 each. Dropping them is
# exact in floating point wherever the rest weigh more than _FAINT.
_REACH = 6.0

_FAINT = 1e-16

# The penalty is the fourth power of the equivalent kernel's width, here in mean spacings.
_NARROWEST, _WIDEST, _CANDIDATE_COUNT = 0.02, 256.0, 10

# Points this much closer than their neighbours count as one, or rounding would swamp the system.
_TIED = 1e-3


def smooth_curves(
    curves: np.ndarray, points: FloatArray, *, grid: FloatArray, bandwidths: FloatArray | None
) -> FloatArray:
    """Smooth (k, m) curves onto the part of a grid (g,) that each spans; the rest is NaN.

    `points` are (m,) or (k, m), in any order. Without candidate `bandwidths`, it fits splines.
    """
    order = np.argsort(np.atleast_2d(points), kind="stable")
    points = np.take_along_axis(np.atleast_2d(points), order, 1)
    values = np.take_along_axis(curves, order, 1).astype(np.float64)
    own = np.where(np.isnan(values), np.nan, points)
    values[np.isnan(own)] = np.nan
    low, high = (end.reduce(own, axis=1, keepdims=True) for end in (np.fmin, np.fmax))
    # Removing the level keeps rounding in a large offset from deciding the smoothness.
    level = np.nansum(values, axis=1) / np.isfinite(own).sum(axis=1).clip(1)
    values -= level[:, None]

    result = np.zeros((len(curves), grid.size))
    rows = np.flatnonzero(low < high)
    if bandwidths is None:
        if rows.size:
            result[rows] = _spline_curves(values[rows], own[rows], grid)
    elif len(points) == 1 and np.isfinite(points).all():
        result[rows] = _kernel_curves(values[rows], points[0], grid, bandwidths)
    else:
        for row in rows:
            seen = np.isfinite(own[row])
            result[row] = _kernel_curves(values[row, seen][None], own[row, seen], grid, bandwidths)
    slack = 1e-6 * (high - low)  # for points that were rounded to float32
    return np.where((grid >= low - slack) & (grid <= high + slack), result + level[:, None], np.nan)


def _kernel_curves(
    values: FloatArray, points: FloatArray, grid: FloatArray, bandwidths: FloatArray
) -> FloatArray:
    """The Nadaraya-Watson estimates (k, g) of curves that share ascending points."""
    result = np.empty((len(values), grid.size))
    observed = ~np.isnan(values)
    values = np.where(observed, values, 0.0)
    choice = _choose_bandwidths(values, observed, points, bandwidths)
    for candidate in np.unique(choice):
        chosen, bandwidth = choice == candidate, float(bandwidths[candidate])
        result[chosen] = _local_means(values[chosen], observed[chosen], points, grid, bandwidth)
    return result


def _choose_bandwidths(
    values: FloatArray, observed: BoolArray, points: FloatArray, bandwidths: FloatArray
) -> np.ndarray:
    """For each curve, the position of the narrowest candidate with the least error."""
    choice = np.zeros(len(values), dtype=np.intp)
    # With one or two observations every candidate has the same error.
    tunable = observed.sum(axis=1) > 2
    if bandwidths.size == 1 or not tunable.any():
        return choice
    values, observed = values[tunable], observed[tunable]
    errors = np.empty((bandwidths.size, len(values)))
    for error, bandwidth in zip(errors, bandwidths, strict=True):
        misses = _local_means(values, observed, points, None, bandwidth)
        misses -= values
        misses *= observed
        error[:] = np.einsum("km,km->k", misses, misses)
    choice[tunable] = np.argmax(errors <= errors.min(axis=0) * (1 + 1e-10), axis=0)
    return choice


def _local_means(
    values: FloatArray,
    observed: BoolArray,
    points: FloatArray,
    grid: FloatArray | None,
    bandwidth: float,
) -> FloatArray:
    """Kernel means on `grid`; without one, at each observed point from all the others."""
    targets = points if grid is None else grid
    presence = np.ones((1, points.size)) if observed.all() else observed.astype(np.float64)
    both = _kernel_sums(np.vstack([values, presence]), points, targets, bandwidth, grid is None)
    means, totals = both[: len(values)], both[len(values) :]
    means /= np.maximum(totals, _FAINT)
    faint = totals < _FAINT
    if not faint.any():
        return means

    # Deep in a gap the weights underflow, so there they are taken relative to the largest.
    curves, places = np.nonzero(
        faint & observed if grid is None else np.broadcast_to(faint, means.shape)
    )
    step = max(1, budgets.WORK_VALUES // points.size)
    for start in range(0, curves.size, step):
        curve, place = curves[start : start + step], places[start : start + step]
        logs = _log_kernel(points - targets[place, None], bandwidth)
        logs[~observed[curve]] = -np.inf
        if grid is None:
            logs[np.arange(place.size), place] = -np.inf
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        means[curve, place] = np.average(values[curve], axis=1, weights=weights)
    return means


def _kernel_sums(
    rows: FloatArray, points: FloatArray, targets: FloatArray, bandwidth: float, leave_out: bool
) -> FloatArray:
    """Kernel sums ``(k, g)`` of ``(k, m)``; with `leave_out`, without each target's own point."""
    sums = np.empty((len(rows), targets.size))
    for start in range(0, targets.size, budgets.STRIP_TARGETS):
        block = slice(start, start + budgets.STRIP_TARGETS)
        ends = targets[block].min() - _REACH * bandwidth, targets[block].max() + _REACH * bandwidth
        near = slice(np.searchsorted(points, ends[0]), np.searchsorted(points, ends[1], "right"))
        weights = np.exp(_log_kernel(points[near, None] - targets[block], bandwidth))
        if leave_out:
            np.fill_diagonal(weights[start - near.start :], 0.0)
        sums[:, block] = rows[:, near] @ weights
    return sums


def _log_kernel(distances: FloatArray, bandwidth: float) -> FloatArray:
    return -2.0 * (distances / bandwidth) ** 2


def _spline_curves(curves: FloatArray, points: FloatArray, grid: FloatArray) -> FloatArray:
    """Smooth (k, m) curves, each with two or more distinct points, onto a grid (g,).

    `points` (k, m) ascend in each row, apart from NaN where a curve is not observed.
    """
    observed = ~np.isnan(points)
    low = np.fmin.reduce(points, axis=1, keepdims=True)
    extent = np.fmax.reduce(points, axis=1, keepdims=True) - low
    # Each curve gets a unit interval of one long axis, with a unit between it and the next.
    origin = 2.0 * np.arange(len(curves))[:, None]
    x, y, ties, row = _knots(
        ((points - low) / extent)[observed], curves[observed], observed.nonzero()[0]
    )
    steps = np.diff(x, append=0.0)
    steps[np.diff(row, append=-1) != 0] = np.inf
    values, slopes = _fit_splines(y, ties, steps, row)

    targets = np.clip((grid - low) / extent, 0, 1)
    left = np.searchsorted(x + 2.0 * row, targets + origin, "right") - 1
    left = np.maximum(left, np.searchsorted(row, np.arange(len(curves)))[:, None])
    left -= np.isinf(steps[left])
    step, rise = steps[left], values[left + 1] - values[left]
    t = (targets - x[left]) / step
    bend = (1 - t) * (slopes[left] * step - rise) - t * (slopes[left + 1] * step - rise)
    return np.asarray(values[left] + t * (rise + (1 - t) * bend))


def _knots(
    x: FloatArray, y: FloatArray, row: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    """Merge tied points: their mean position and value, their number and their curve."""
    gaps = np.pad(np.diff(x), 1)  # -1 between curves
    tied = (gaps[1:-1] >= 0) & (gaps[1:-1] <= _TIED * np.maximum(gaps[:-2], gaps[2:]).clip(1e-9))
    starts = np.flatnonzero(np.r_[True, ~tied])
    ties = np.diff(starts, append=x.size).astype(np.float64)
    return np.add.reduceat(x, starts) / ties, np.add.reduceat(y, starts) / ties, ties, row[starts]


def _fit_splines(
    y: FloatArray, ties: FloatArray, steps: FloatArray, row: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Values and slopes at the knots. `steps` lead to the next, and are infinite at a curve's end.

    Each penalty maximises the restricted likelihood (Wahba 1985), which undersmooths less often
    than cross-validation.
    """
    from scipy.linalg.lapack import dpbtrf, dtbtrs

    def after(values: FloatArray, shift: int = 1) -> FloatArray:
        return np.roll(values, -shift)

    sizes = np.bincount(row)
    starts = sizes.cumsum() - sizes
    before = after(steps, -1)
    inner = np.isfinite(steps + before)
    # Q takes second differences and R integrates; the second derivative is 0 at a curve's ends.
    back, ahead = inner / before, inner / steps
    here, noise = -back - ahead, 1 / ties
    q_q, r = np.zeros((2, y.size, 3))
    q_q[:, 0] = back**2 * after(noise, -1) + here**2 * noise + ahead**2 * after(noise)
    q_q[:, 0] *= 1 + 1e-14  # keeps it positive definite through rounding
    q_q[:, 1] = here * after(back) * noise + ahead * after(here * noise)
    q_q[:, 2] = ahead * after(noise) * after(back, 2)
    r[:, 0] = np.where(inner, (before + steps) / 3, 1.0)
    r[:, 1] = np.where(inner & after(inner), steps / 6, 0.0)
    q_y = back * (after(y, -1) - y) + ahead * (after(y) - y)

    def whiten(log_widths: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        penalty = (np.exp(4 * log_widths) / sizes**3.0)[row]
        factor = dpbtrf((r + penalty[:, None] * q_q).T, lower=True, overwrite_ab=True)[0]
        return penalty, factor, dtbtrs(factor, q_y, uplo="L")[0]

    def deviance(log_widths: FloatArray) -> FloatArray:
        _, factor, white = whiten(log_widths)
        squares = np.add.reduceat(white**2, starts) + 1e-300
        return 2 * np.add.reduceat(np.log(factor[0]), starts) + (sizes - 2) * np.log(squares)

    trials = np.linspace(np.log(_NARROWEST), np.log(np.minimum(sizes, _WIDEST)), _CANDIDATE_COUNT)
    deviances = np.array([deviance(trial) for trial in trials])
    penalty, factor, white = whiten(_minimise(trials, deviances))
    second = dtbtrs(factor, white, uplo="L", trans="T")[0]
    third = (after(second) - second) / steps
    values = y - penalty * noise * (third - after(third, -1))

    right = (after(values) - values) / steps
    left, last = after(right, -1), np.isinf(steps)
    slopes = np.where(
        last,
        left + np.where(last, before, 0) * after(second, -1) / 6,
        right - np.where(last, 0, steps) * (2 * second + after(second)) / 6,
    )
    # Hyman's (1983) filter: between two knots the curve stays between their values.
    left, right = np.where(np.isinf(before), right, left), np.where(last, left, right)
    least, most = np.minimum(left, right), np.maximum(left, right)
    return values, np.clip(slopes, 3 * np.minimum(most, 0), 3 * np.maximum(least, 0))


def _minimise(trials: FloatArray, deviances: FloatArray) -> FloatArray:
    """Each column's minimiser, by a parabola through its best trial and the two beside it."""
    columns = np.arange(trials.shape[1])
    # The margin gives the narrowest where all are equal, as on three points.
    best = np.argmax(deviances <= deviances.min(axis=0) + 1e-6, axis=0)
    middle = best.clip(1, len(trials) - 2)
    below, at, above = (deviances[middle + shift, columns] for shift in (-1, 0, 1))
    shift = (below - above) / np.maximum(2 * (below - 2 * at + above), 1e-6)
    return np.asarray(trials[best, columns] + (best == middle) * shift * (trials[1] - trials[0]))
