"""Cubic smoothing splines through many curves, each with its own points and its own penalty.

The curves lie end to end in one banded system: Reinsch's, as in Green and Silverman (1994, ch. 2).
"""

from __future__ import annotations

import numpy as np

from hsfd.arrays import FloatArray, IntArray

# The penalty is the fourth power of the equivalent kernel's width, here in mean spacings.
_NARROWEST, _WIDEST, _CANDIDATE_COUNT = 0.02, 256.0, 10

# Points this much closer than their neighbours count as one, or rounding would swamp the system.
_TIED = 1e-3


def spline_curves(curves: FloatArray, points: FloatArray, grid: FloatArray) -> FloatArray:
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
    values, slopes = _fit(y, ties, steps, row)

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


def _fit(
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

    ladder = np.linspace(np.log(_NARROWEST), np.log(np.minimum(sizes, _WIDEST)), _CANDIDATE_COUNT)
    penalty, factor, white = whiten(_least(ladder, np.array([deviance(rung) for rung in ladder])))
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


def _least(ladder: FloatArray, deviances: FloatArray) -> FloatArray:
    """Each column's minimiser, by a parabola through its best rung and the two beside it."""
    columns = np.arange(ladder.shape[1])
    # The margin gives the narrowest where all are equal, as on three points.
    best = np.argmax(deviances <= deviances.min(axis=0) + 1e-6, axis=0)
    middle = best.clip(1, len(ladder) - 2)
    below, at, above = (deviances[middle + shift, columns] for shift in (-1, 0, 1))
    shift = (below - above) / np.maximum(2 * (below - 2 * at + above), 1e-6)
    return np.asarray(ladder[best, columns] + (best == middle) * shift * (ladder[1] - ladder[0]))
