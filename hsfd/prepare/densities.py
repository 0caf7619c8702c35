"""Densities on a common grid from raw samples.

Samples are binned linearly, so that their counts add over chunks and keep their mean. The kernel
is applied by diffusion (Botev, Grotowski and Kroese 2010), which suits an uneven grid and loses no
mass at its ends.
"""

import warnings
from collections.abc import Hashable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.prepare.raw import (
    check_finite,
    describe,
    descriptive_attrs,
    grid_count,
    real_variable,
    relabel,
)
from hsfd.spaces.measure import trapezoid
from hsfd.streaming.preparing import range_and_subsample, reduce_rows

DEFAULT_GRID_POINTS = 101

# An even grid serves while the middle half of the samples spans this many of its steps.
_STEPS_IN_THE_BULK = 5

_DIFFUSION_STEPS = 16  # the kernel's excess kurtosis is 3 over this


def to_density(
    da: xr.DataArray, dim: Hashable, *, grid: Any = None, bandwidth: float | None = None
) -> xr.DataArray:
    """Turn the samples along `dim` into strictly positive densities on a common grid ``u``.

    Each is a kernel estimate that keeps its samples' mean and tail probabilities, and any atom on
    an end of the grid, such as dry days. It integrates to 1 by the trapezoid rule. NaN samples
    are ignored, and a density without any sample is NaN.

    Parameters
    ----------
    da
        The samples, with any other dimensions. Chunked data stay lazy, but are read once for
        their range unless `grid` lists its points.
    dim
        The dimension along which each density's samples lie.
    grid
        A count of even points over the range of all samples, or ascending points. By default 101,
        which widen towards the tails if even ones would miss the bulk. Given points are the
        support: samples outside them are left out, with a warning.
    bandwidth
        The Gaussian kernel's standard deviation in the units of `da`. By default Silverman's rule
        for each density.

    Returns
    -------
    DataArray
        With the other dimensions of `da`, then ``u``.

    Examples
    --------
    >>> samples = xr.DataArray(np.random.default_rng(0).random((3, 500)), dims=("day", "draw"))
    >>> densities = to_density(samples, "draw")
    >>> densities.dims, densities.integrate("u").values.round(9)
    (('day', 'u'), array([1., 1., 1.]))
    """
    samples = real_variable(da, dim).transpose(..., dim)
    data, what = samples.data, describe(da)
    points = _support(data, grid, what)
    if bandwidth is not None:
        _check_bandwidth(bandwidth, points)
    densities = reduce_rows(
        partial(_count, grid=points, what=what),
        partial(_densities, grid=points, bandwidth=bandwidth),
        data,
        summary_width=points.size,
        width=points.size,
    )
    attrs = {"long_name": "probability density"}
    if units := da.attrs.get("units"):
        attrs["units"] = f"1/({units})"
    return relabel(
        da,
        densities,
        (*samples.dims[:-1], "u"),
        consumed=[dim],
        coords={"u": ("u", points, descriptive_attrs(da))},
        attrs=attrs,
    )


def _support(data: Any, grid: Any, what: str) -> FloatArray:
    """The points of the grid."""
    count = DEFAULT_GRID_POINTS if grid is None else grid_count(grid)
    if count is None:
        points = np.array(grid, dtype=np.float64)
        if points.size < 2 or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
            raise ValueError("grid must list two or more finite points in ascending order.")
        return points
    low, high, subsample = range_and_subsample(data)
    check_finite(np.array([low, high]), what)
    if not low < high:
        raise ValueError(
            f"{what} has fewer than two distinct values, so it has no range for a grid. "
            "Pass the points, as in grid=np.linspace(0, 1, 101)."
        )
    even = np.linspace(low, high, count)
    # An atom is no reason to crowd the points.
    distinct = np.unique(subsample[~np.isnan(subsample)])
    if grid is not None or distinct.size < 4:
        return even
    first, centre, third = np.quantile(distinct, [0.25, 0.5, 0.75])
    if third - first >= _STEPS_IN_THE_BULK * (even[1] - low):
        return even
    scale = (third - first) / 2
    start, stop = np.arcsinh((even[[0, -1]] - centre) / scale)
    points = centre + scale * np.sinh(np.linspace(start, stop, count))
    points[[0, -1]] = low, high
    return np.unique(points)


def _check_bandwidth(bandwidth: Any, points: FloatArray) -> None:
    if not isinstance(bandwidth, Real) or not 0 < float(bandwidth) < np.inf:
        raise ValueError(f"bandwidth must be one positive number or None, not {bandwidth!r}.")
    if float(bandwidth) < (step := np.diff(points).min()) / 4:
        raise ValueError(
            f"bandwidth={bandwidth} is under a quarter of the grid's step, {step:g}, which "
            "cannot show it. Pass a wider bandwidth or a finer grid."
        )


def _count(samples: np.ndarray, *, grid: FloatArray, what: str) -> FloatArray:
    low, high = (end.reduce(samples, axis=None) for end in (np.fmin, np.fmax))
    check_finite(np.array([low, high]), what)
    if low < grid[0] or high > grid[-1]:
        # The text has no count, so that Python shows it once however many chunks raise it.
        warnings.warn(
            f"{what} has samples outside the grid, {grid[0]:g} to {grid[-1]:g}, which are left "
            "out. Widen the grid to keep them.",
            stacklevel=2,
        )
    return _bin_linearly(samples, grid=grid)


def _bin_linearly(samples: np.ndarray, *, grid: FloatArray) -> FloatArray:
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


def _densities(counts: FloatArray, *, grid: FloatArray, bandwidth: float | None) -> FloatArray:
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
