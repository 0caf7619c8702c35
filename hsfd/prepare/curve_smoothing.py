"""Smoothing many curves: by splines, or by Nadaraya-Watson with leave-one-out bandwidths."""

from __future__ import annotations

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.prepare.curve_splines import spline_curves

_TARGETS_PER_BLOCK = 128

_WEIGHTS_PER_BLOCK = 2**20

# Points beyond 6 bandwidths (12 standard deviations) weigh under 1e-31 each. Dropping them is
# exact in floating point wherever the rest weigh more than _FAINT.
_REACH = 6.0

_FAINT = 1e-16


def smooth_curves(
    curves: np.ndarray, points: FloatArray, *, grid: FloatArray, bandwidths: FloatArray | None
) -> FloatArray:
    """Smooth each curve onto the part of a grid that its observations span; the rest is NaN.

    Parameters
    ----------
    curves : (k, m) ndarray
        NaN where not observed.
    points : (m,) or (k, m) ndarray
        Where the curves were observed, in any order; NaN where not.
    grid : (g,) ndarray
        Where to evaluate them.
    bandwidths : (c,) ndarray or None
        Ascending candidates for a Gaussian kernel whose standard deviation is half the bandwidth.
        Each curve takes the one with the least leave-one-out error. None gives splines.

    Returns
    -------
    (k, g) ndarray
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
            result[rows] = spline_curves(values[rows], own[rows], grid)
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
    choice = _choose(values, observed, points, bandwidths)
    for candidate in np.unique(choice):
        chosen, bandwidth = choice == candidate, float(bandwidths[candidate])
        result[chosen] = _local_means(values[chosen], observed[chosen], points, grid, bandwidth)
    return result


def _choose(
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
    step = max(1, _WEIGHTS_PER_BLOCK // points.size)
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
    for start in range(0, targets.size, _TARGETS_PER_BLOCK):
        block = slice(start, start + _TARGETS_PER_BLOCK)
        ends = targets[block].min() - _REACH * bandwidth, targets[block].max() + _REACH * bandwidth
        near = slice(np.searchsorted(points, ends[0]), np.searchsorted(points, ends[1], "right"))
        weights = np.exp(_log_kernel(points[near, None] - targets[block], bandwidth))
        if leave_out:
            np.fill_diagonal(weights[start - near.start :], 0.0)
        sums[:, block] = rows[:, near] @ weights
    return sums


def _log_kernel(distances: FloatArray, bandwidth: float) -> FloatArray:
    return -2.0 * (distances / bandwidth) ** 2
