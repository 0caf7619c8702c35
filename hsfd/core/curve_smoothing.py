"""Nadaraya-Watson smoothing of many curves, each with its own leave-one-out bandwidth."""

from __future__ import annotations

from functools import partial

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray

_CANDIDATE_COUNT = 24
_WIDEST_IN_SPACINGS = 256  # keeps the cost of a long curve linear in its length
_TARGETS_PER_BLOCK = 128
_WEIGHTS_PER_BLOCK = 2**20

# Points beyond 6 bandwidths (12 standard deviations) weigh under 1e-31 each. Dropping them is
# exact in floating point wherever the rest weigh more than _FAINT.
_REACH = 6.0
_FAINT = 1e-16

# On evenly spaced points, an FFT is quicker for kernels that reach further than this many
# spacings. Its rounding is relative to the greatest total, so it must give up on small ones sooner.
_FFT_FROM = 96
_FFT_FAINT = 1e-3


def default_bandwidths(points: FloatArray) -> FloatArray:
    """Candidates from just above the usual spacing of the points up to their range."""
    gaps = np.diff(np.unique(points))
    widest = min(gaps.sum(), _WIDEST_IN_SPACINGS * gaps.mean())
    return 1.005 * np.geomspace(np.median(gaps), widest, _CANDIDATE_COUNT)


def smooth_curves(
    curves: np.ndarray, *, points: FloatArray, grid: FloatArray, bandwidths: FloatArray
) -> FloatArray:
    """Smooth with a Gaussian kernel whose standard deviation is half the bandwidth.

    Parameters
    ----------
    curves : (k, m) ndarray
        NaN where not observed. A curve that is all NaN stays so.
    points : (m,) ndarray
        Where the curves were observed, in any order.
    grid : (g,) ndarray
        Where to evaluate them.
    bandwidths : (c,) ndarray
        Ascending candidates. Each curve takes the one with the least leave-one-out error.

    Returns
    -------
    (k, g) ndarray
    """
    result = np.full((len(curves), grid.size), np.nan)
    rows = np.flatnonzero(~np.isnan(curves).all(axis=1))
    order = np.argsort(points, kind="stable")
    points, values = points[order], curves[np.ix_(rows, order)].astype(np.float64)
    observed = ~np.isnan(values)
    # Removing the level keeps rounding in a large offset from deciding the bandwidth.
    level = np.fmax.reduce(values, axis=1, keepdims=True)
    values = np.where(observed, values - level, 0.0)
    choice = _choose(values, observed, points, bandwidths)
    for candidate in np.unique(choice):
        chosen, bandwidth = choice == candidate, float(bandwidths[candidate])
        means = _local_means(values[chosen], observed[chosen], points, grid, bandwidth)
        result[rows[chosen]] = means + level[chosen]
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
    if _suits_fft(points, targets, bandwidth):
        sums, least = partial(_convolve, points=points), _FFT_FAINT
    else:
        sums, least = partial(_sum_in_blocks, points=points, targets=targets), _FAINT
    both = sums(np.vstack([values, presence]), bandwidth=bandwidth, leave_out=grid is None)
    means, totals = both[: len(values)], both[len(values) :]
    means /= np.maximum(totals, least)
    faint = totals < least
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


def _sum_in_blocks(
    rows: FloatArray, *, points: FloatArray, targets: FloatArray, bandwidth: float, leave_out: bool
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


def _suits_fft(points: FloatArray, targets: FloatArray, bandwidth: float) -> bool:
    """Whether a long kernel is wanted at every point of a long, evenly spaced curve."""
    even, spacing = np.linspace(points[0], points[-1], points.size, retstep=True)
    return bool(
        min(_REACH * bandwidth / spacing, points.size / 4) > _FFT_FROM
        and np.array_equal(points, targets)
        and np.abs(points - even).max() < 1e-9 * spacing
    )


def _convolve(
    rows: FloatArray, *, points: FloatArray, bandwidth: float, leave_out: bool
) -> FloatArray:
    """The same sums as `_sum_in_blocks`, at evenly spaced points themselves."""
    from scipy import fft

    spacing = float(np.ptp(points)) / (points.size - 1)
    lags = np.arange(min(_REACH * bandwidth / spacing, points.size))
    length = fft.next_fast_len(points.size + lags.size, real=True)
    half = np.exp(_log_kernel(lags * spacing, bandwidth))
    half[0] = 0.0 if leave_out else 0.5
    transform = fft.rfft(rows, length)
    transform *= 2 * fft.rfft(half, length).real
    return np.asarray(fft.irfft(transform, length, overwrite_x=True)[:, : points.size])


def _log_kernel(distances: FloatArray, bandwidth: float) -> FloatArray:
    return -2.0 * (distances / bandwidth) ** 2
