"""Kernel density estimates on an interval, from samples binned linearly on the grid.

Counts add over chunks of samples and keep their mean, and everything else is computed from them.
The kernel is applied by diffusion (Botev, Grotowski and Kroese 2010), which suits an uneven grid
and loses no mass at its ends.
"""

from __future__ import annotations

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.spaces.measure import trapezoid

_DIFFUSION_STEPS = 16  # the kernel's excess kurtosis is 3 over this


def bin_samples(samples: np.ndarray, *, grid: FloatArray) -> FloatArray:
    """Share each of (k, n) samples between its two nearest points, giving (k, grid) counts.

    NaN and samples outside the grid are not counted.
    """
    inside = (samples >= grid[0]) & (samples <= grid[-1])
    samples, steps = np.where(inside, samples, grid[0]), np.diff(grid)
    if np.ptp(steps) < 1e-9 * steps[0]:
        position = (samples - grid[0]) / steps.mean()
    else:
        position = np.interp(samples, grid, np.arange(grid.size))
    left = np.minimum(position.astype(np.intp), grid.size - 2)
    right_share = np.minimum(position - left, 1.0)
    flat = (left + grid.size * np.arange(len(samples))[:, None]).ravel()
    size = len(samples) * grid.size
    counts = np.bincount(flat, (inside - right_share).ravel(), size)
    counts += np.bincount(flat + 1, right_share.ravel(), size)
    return np.asarray(counts, dtype=np.float64).reshape(len(samples), grid.size)


def densities_from_counts(
    counts: FloatArray, *, grid: FloatArray, bandwidth: float | None
) -> FloatArray:
    """Positive densities (k, grid) with trapezoid integral 1; NaN for rows without counts.

    `bandwidth` is the standard deviation of the kernel, by default each row's own.
    """
    result = np.full(counts.shape, np.nan)
    filled = counts.any(axis=1)
    if not filled.any():
        return result
    counts, extent = counts[filled], np.ptp(grid)
    points = (grid - grid[0]) / extent
    widths = trapezoid(points)
    atoms = _end_atoms(counts, widths)
    rest = counts - atoms
    size = rest.sum(axis=1, keepdims=True)
    mean = (rest @ points)[:, None] / size
    variance = np.vecdot(rest, (points - mean) ** 2 + widths**2 / 12)[:, None] / size
    # A kernel's tail falls so fast on the log scale that places with no data would decide a
    # log-ratio fit. So a share that shrinks with the size is a Student's t (5) around the row.
    prior = _scaled(widths / (1 + (points - mean) ** 2 / (8 * variance)) ** 3, np.sqrt(size) / 2)
    if bandwidth is None:  # Silverman's rule
        scale = np.minimum(np.sqrt(variance), _quartile_range(rest, widths) / 1.34)
        bandwidths = 0.9 * scale * size**-0.2
    else:
        bandwidths = np.full_like(size, bandwidth / extent)
    masses = _scaled(_local_linear(rest, points, bandwidths), size)
    masses = _tilted(masses + prior, points - mean, np.sqrt(variance))
    result[filled] = _scaled(_scaled(masses, size) + atoms, 1.0) / (widths * extent)
    return result


def _scaled(masses: FloatArray, total: FloatArray | float) -> FloatArray:
    return masses * (total / masses.sum(axis=1, keepdims=True))


def _end_atoms(counts: FloatArray, widths: FloatArray) -> FloatArray:
    """The counts that sit on an end of the grid, as dry days do, and must not be spread."""
    atoms = np.zeros_like(counts)
    for end, inner in (0, 1), (-1, -2):
        excess = counts[:, end] - counts[:, inner] * widths[end] / widths[inner]
        beyond_chance = excess > 2.1 * np.sqrt(counts[:, end] + counts[:, inner])
        atoms[:, end] = np.where(beyond_chance, excess - 1, 0.0)  # never leave a row empty
    return atoms


def _quartile_range(counts: FloatArray, widths: FloatArray) -> FloatArray:
    """The interquartile range (k, 1), with each count spread over its point's width."""
    shares = _scaled(counts + 1e-6, 1.0)  # so that a quartile between two samples lies midway
    above = shares.cumsum(axis=1)
    between = np.clip(above, 0.25, 0.75) - np.clip(above - shares, 0.25, 0.75)
    return (between / shares @ widths)[:, None]


def _local_linear(counts: FloatArray, points: FloatArray, bandwidths: FloatArray) -> FloatArray:
    """Kernel masses without the bias that a slope at an end of the grid gives them.

    The local linear estimate can be negative, so it enters through an exponent.
    """
    widths = trapezoid(points)
    moments = np.broadcast_arrays(counts, counts * points, widths * points, widths * points**2)
    level, tilt, mean, square = _diffused(np.stack(moments), points, bandwidths) / widths
    level = np.maximum(level, 1e-200)
    excess = (mean - points) * (mean - tilt / level) / np.maximum(square - mean**2, 1e-12)
    # The most extreme sample lies on the end, and alone it is no evidence of a slope.
    near = level * bandwidths * np.sqrt(2 * np.pi)
    return np.asarray(widths * level * np.exp(near / (near + 10) * excess.clip(-1, 1)))


def _diffused(masses: FloatArray, points: FloatArray, bandwidths: FloatArray) -> FloatArray:
    """Spread (sets, k, points) masses by kernels of deviation `bandwidths` (k, 1).

    It takes implicit steps of the heat equation, all rows in one tridiagonal system.
    """
    from scipy.linalg.lapack import dpttrf, dpttrs

    steps, widths = np.diff(points), trapezoid(points)
    variances = np.maximum(bandwidths**2 - steps**2 / 6, 0.0)  # binning has spread them already
    flow = np.pad(variances / (2 * _DIFFUSION_STEPS * steps), [(0, 0), (1, 1)])
    *factors, _ = dpttrf((widths + flow[:, :-1] + flow[:, 1:]).ravel(), -flow[:, 1:].ravel()[:-1])
    for _ in range(_DIFFUSION_STEPS):
        masses = (
            dpttrs(*factors, masses.reshape(len(masses), -1).T)[0].T.reshape(masses.shape) * widths
        )
    return masses


def _tilted(masses: FloatArray, offsets: FloatArray, deviation: FloatArray) -> FloatArray:
    """Masses under which `offsets` have mean 0, by Newton's method on an exponential tilt.

    The tilt is bounded, so that it does not reshape a far tail.
    """
    score = np.tanh(offsets / (2 * deviation))
    for _ in range(3):
        masses = _scaled(masses, 1.0)
        centred = score - np.vecdot(masses, score)[:, None]
        step = np.vecdot(masses, offsets) / np.vecdot(masses * offsets, centred)
        masses = masses * np.exp(-np.clip(step, -2, 2)[:, None] * score)
    return masses
