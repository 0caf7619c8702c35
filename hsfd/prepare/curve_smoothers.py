"""Smoothing arrays of curves, each with its own smoothness.

By default by cubic smoothing splines: the curves lie end to end in one banded system, Reinsch's,
as in Green and Silverman (1994, ch. 2). Given bandwidths, by the Nadaraya-Watson estimator.
"""

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly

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
    values: FloatArray = curves.astype(np.float64)
    points = np.atleast_2d(points)
    if not (points[:, 1:] >= points[:, :-1]).all():
        order = np.argsort(points, kind="stable")
        points, values = (np.take_along_axis(each, order, 1) for each in (points, values))
    observed = ~np.isnan(values) & ~np.isnan(points)
    own = np.where(observed, points, np.nan)
    low, high = (end.reduce(own, axis=1, keepdims=True) for end in (np.fmin, np.fmax))
    # Removing the level keeps rounding in a large offset from deciding the smoothness.
    level = values.sum(axis=1, where=observed) / observed.sum(axis=1).clip(1)
    values -= level[:, None]

    result, spans = np.zeros((len(curves), grid.size)), (low < high)[:, 0]
    # Curves at the same points share most of the work. Kernel means can do so despite gaps.
    shared = spans & (len(points) == 1 and np.isfinite(points).all())
    if bandwidths is None:
        shared &= observed.all(axis=1)
        for rows in _strips(shared, points.shape[1]):
            result[rows] = _spline_curves(values[rows, None], points, grid)[:, 0]
        for rows in _strips(spans & ~shared, points.shape[1]):
            result[rows] = _spline_curves(values[None, rows], own[rows], grid)[0]
    else:
        if shared.any():
            result[shared] = _kernel_curves(values[shared], points[0], grid, bandwidths)
        for row in np.flatnonzero(spans & ~shared):
            seen = observed[row]
            result[row] = _kernel_curves(values[row, seen][None], own[row, seen], grid, bandwidths)
    slack = 1e-6 * (high - low)  # for points that were rounded to float32
    return np.where((grid >= low - slack) & (grid <= high + slack), result + level[:, None], np.nan)


def _strips(chosen: BoolArray, length: int) -> list[IntArray]:
    """The positions of the `chosen` curves, as many at a time as fit the cache."""
    rows = np.flatnonzero(chosen)
    return [rows[run] for run in split_evenly(rows.size, budgets.STRIP_VALUES // length)]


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
    """Smooth (sets, k, m) curves, each with two or more distinct points, onto a grid (g,).

    All sets have the same `points` (k, m), which ascend apart from NaN where there is no value.
    """
    observed = ~np.isnan(points)
    low = np.fmin.reduce(points, axis=1, keepdims=True)
    extent = np.fmax.reduce(points, axis=1, keepdims=True) - low
    y = curves.reshape(len(curves), -1).compress(observed.ravel(), axis=1)
    x, y, ties, row = _knots(((points - low) / extent)[observed], y, observed.nonzero()[0])
    steps = np.where(np.diff(row, append=-1), np.inf, np.diff(x, append=0.0))
    values, slopes = _fit_splines(y, ties, steps, row)

    # Each curve gets a unit interval of one long axis, with a unit between it and the next.
    numbers, targets = np.arange(len(points))[:, None], np.clip((grid - low) / extent, 0, 1)
    left = np.interp(targets + 2.0 * numbers, x + 2.0 * row, np.arange(x.size)).astype(np.intp)
    left = np.maximum(left, np.searchsorted(row, numbers))
    left -= np.isinf(steps[left])
    step, start = steps[left], values.take(left, 1)
    t, rise = (targets - x[left]) / step, values.take(left + 1, 1) - start
    bend = (1 - t) * (slopes.take(left, 1) * step - rise)
    bend -= t * (slopes.take(left + 1, 1) * step - rise)
    return np.asarray(start + t * (rise + (1 - t) * bend))


def _knots(
    x: FloatArray, y: FloatArray, row: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    """Merge tied points: their mean position and value, their number and their curve."""
    gaps = np.pad(np.diff(x), 1)  # -1 between curves
    tied = (gaps[1:-1] >= 0) & (gaps[1:-1] <= _TIED * np.maximum(gaps[:-2], gaps[2:]).clip(1e-9))
    if not tied.any():
        return x, y, np.ones(x.size), row
    starts = np.flatnonzero(np.r_[True, ~tied])
    ties = np.diff(starts, append=x.size).astype(np.float64)
    x, y = (np.add.reduceat(each, starts, axis=-1) / ties for each in (x, y))
    return x, y, ties, row[starts]


def _after(values: FloatArray, shift: int = 1) -> FloatArray:
    return np.concatenate([values[..., shift:], values[..., :shift]], axis=-1)


def _fit_splines(
    y: FloatArray, ties: FloatArray, steps: FloatArray, row: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Values and slopes (sets, knots). `steps` lead to the next, and are infinite at a curve's end.

    Each penalty maximises the restricted likelihood (Wahba 1985), which undersmooths less often
    than cross-validation.
    """
    from scipy.linalg.lapack import dpbtrf, dtbtrs

    sizes = np.bincount(row)
    starts = sizes.cumsum() - sizes
    before = _after(steps, -1)
    inner = np.isfinite(steps + before)
    # Q takes second differences and R integrates; the second derivative is 0 at a curve's ends.
    back, ahead = inner / before, inner / steps
    here, noise = -back - ahead, 1 / ties
    q_q, r = np.zeros((2, row.size, 3))
    q_q[:, 0] = back**2 * _after(noise, -1) + here**2 * noise + ahead**2 * _after(noise)
    q_q[:, 0] *= 1 + 1e-14  # keeps it positive definite through rounding
    q_q[:, 1] = here * _after(back) * noise + ahead * _after(here * noise)
    q_q[:, 2] = ahead * _after(noise) * _after(back, 2)
    r[:, 0] = np.where(inner, (before + steps) / 3, 1.0)
    r[:, 1] = np.where(inner & _after(inner), steps / 6, 0.0)
    q_y = back * (_after(y, -1) - y) + ahead * (_after(y) - y)

    def whiten(log_widths: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Factorise for each curve's width: the same in all sets, or each set's own."""
        penalty = np.exp(4 * log_widths) / sizes**3.0
        bands = np.repeat(penalty, 3 * sizes, axis=-1)
        bands *= q_q.ravel()
        bands += r.ravel()
        factor = dpbtrf(bands.reshape(-1, 3).T, lower=True, overwrite_ab=True)[0]
        return penalty, factor, dtbtrs(factor, q_y.reshape(-1, factor.shape[1]).T, uplo="L")[0]

    def deviance(log_widths: FloatArray) -> FloatArray:
        _, factor, white = whiten(log_widths)
        squares = np.add.reduceat(white.T**2, starts, axis=1) + 1e-300
        return 2 * np.add.reduceat(np.log(factor[0]), starts) + (sizes - 2) * np.log(squares)

    trials = np.linspace(np.log(_NARROWEST), np.log(np.minimum(sizes, _WIDEST)), _CANDIDATE_COUNT)
    best = _least(np.array([deviance(trial) for trial in trials]))
    penalty, factor, white = whiten(trials[0] + best * (trials[1] - trials[0]))
    second = dtbtrs(factor, white, uplo="L", trans="T")[0].reshape(y.shape)
    third = (_after(second) - second) / steps
    values = y - np.repeat(penalty, sizes, axis=1) * noise * (third - _after(third, -1))

    right, last = (_after(values) - values) / steps, np.isinf(steps)
    left, first = _after(right, -1), np.isinf(before)
    slopes = right - np.where(last, 0, steps / 6) * (2 * second + _after(second))
    slopes[:, last] = left[:, last] + before[last] * second[:, np.flatnonzero(last) - 1] / 6
    # Hyman's (1983) filter: between two knots the curve stays between their values.
    left[:, first], right[:, last] = right[:, first], left[:, last]
    least, most = np.minimum(left, right), np.maximum(left, right)
    return values, np.clip(slopes, 3 * np.minimum(most, 0), 3 * np.maximum(least, 0))


def _least(deviances: FloatArray) -> FloatArray:
    """Where each is least along the first axis, by a parabola through the best and two others."""
    # The margin gives the narrowest where all are equal, as on three points.
    best = np.argmax(deviances <= deviances.min(axis=0) + 1e-6, axis=0)
    middle = best.clip(1, len(deviances) - 2)
    below, at, above = np.take_along_axis(deviances, np.add.outer([-1, 0, 1], middle), 0)
    shift = (below - above) / np.maximum(2 * (below - 2 * at + above), 1e-6)
    return np.asarray(best + (best == middle) * shift)
