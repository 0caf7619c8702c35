"""Densities on a common grid from raw samples.

Samples are binned linearly, so that their counts add over chunks and keep their mean. The kernel
is applied by diffusion (Botev, Grotowski and Kroese 2010), which suits an uneven grid and a
bandwidth that varies, and loses no mass at the ends.
"""

from collections.abc import Hashable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.labels import descriptive_attrs
from hsfd.messages import warn
from hsfd.prepare.raw import check_finite, describe, grid_count, real_variable, relabel
from hsfd.spaces.measure import trapezoid
from hsfd.streaming.preparing import range_and_subsample, reduce_rows

DEFAULT_GRID_POINTS = 101

# An even grid serves while the middle half of the samples spans this many of its steps.
_STEPS_IN_THE_BULK = 5

_DIFFUSION_STEPS = 4  # in each half of the kernel, whose excess kurtosis is then 3 / 8

_KERNEL_REACH = 6.0  # standard deviations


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
        support, as in `numpy.histogram`: samples outside them are left out, with a warning.
    bandwidth
        The Gaussian kernel's standard deviation in the units of `da`. By default Silverman's rule
        for each density. The kernel is wider where samples are sparse, as in the far tails.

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
        partial(_bin_linearly, grid=points, what=what),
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


def _bin_linearly(samples: np.ndarray, *, grid: FloatArray, what: str) -> FloatArray:
    """Share each of (k, n) samples between its two nearest points, giving (k, grid) counts.

    NaN and samples outside the grid are not counted.
    """
    steps, ends = np.diff(grid), np.array([samples.min(), samples.max()])
    rows = np.arange(len(samples))[:, None]
    if not grid[0] <= ends[0] <= ends[1] <= grid[-1]:
        check_finite(samples, what)
        slack = np.finfo(samples.dtype).eps * np.abs(grid[[0, -1]])  # for an atom on an end
        inside = (samples >= grid[0] - slack[0]) & (samples <= grid[-1] + slack[1])
        if np.count_nonzero(inside) < np.count_nonzero(samples == samples):
            # The text has no count, so that Python shows it once however many chunks raise it.
            warn(
                f"{what} has samples outside the grid, {grid[0]:g} to {grid[-1]:g}, which are left "
                "out of the densities, and so of their means and tails. Widen the grid to keep "
                f"them, or count them at its ends with da.clip({grid[0]:g}, {grid[-1]:g})."
            )
        samples = np.fmin(np.fmax(samples, grid[0]), grid[-1])
        rows = np.where(inside, rows, len(samples))  # a spare row takes the others
    if np.ptp(steps) < 1e-9 * steps[0]:
        position = (samples - grid[0]) / steps.mean()
    else:
        position = np.interp(samples, grid, np.arange(grid.size))
    left = np.minimum(position.astype(np.intp), grid.size - 2)
    position -= left
    left += rows * grid.size
    size = len(samples) * grid.size
    whole = np.bincount(left.ravel(), minlength=size)[:size]
    right = np.minimum(np.bincount(left.ravel(), position.ravel(), size)[:size], whole)
    return np.reshape(whole - right + np.roll(right, 1), (len(samples), grid.size))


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
    offsets = points - (rest @ points)[:, None] / size
    deviation = np.sqrt(np.vecdot(rest, offsets**2 + widths**2 / 12)[:, None] / size)
    quartile_range, reach = _spacings(rest, points)
    if bandwidth is None:  # Silverman's rule
        bandwidths = 0.9 * np.minimum(deviation, quartile_range / 1.34) * size**-0.2
    else:
        bandwidths = np.full_like(size, min(bandwidth / extent, 10))  # any wider is as flat
    # A log-ratio fit averages logarithms, and that of a count of k is too low by about 1 / (2 k).
    # So where samples are sparse, the kernel widens to reach a few. Its second half is even
    # throughout, and smooths away the kinks that this leaves.
    binned = widths**2 / 6  # the variance that binning has added
    half = np.maximum(bandwidths**2 - binned, binned / 16) / 2
    masses = _diffused(rest, points, np.maximum(reach**2 / 2 - binned - half, half))
    masses = _diffused(masses, points, half) * _end_correction(rest, points, bandwidths)
    masses = _scaled(_tilted(masses, offsets, deviation), size)
    result[filled] = _scaled(masses + atoms, 1.0) / (widths * extent)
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


def _spacings(counts: FloatArray, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each row's interquartile range, and each point's reach: its way to log2(n) samples."""
    size, widths = counts.sum(axis=1, keepdims=True), trapezoid(points)
    shares = _scaled(counts + widths / 100, 1.0)  # so a quantile between two samples lies midway
    above = shares.cumsum(axis=1)
    # The rows follow each other on one axis, so that one interpolation serves them all.
    origins = 2.0 * np.arange(len(counts))[:, None]
    levels = np.hstack([origins, origins + above]).ravel()
    edges = np.tile(np.append(0, widths.cumsum()), len(counts))

    def quantiles(level: FloatArray) -> FloatArray:
        found = np.interp(origins + level, levels, edges)
        return np.where((level > 0) & (level < 1), found, np.nan)

    own, few = above - shares / 2, np.log2(size + 1) / (size + 2)
    reach = np.fmin(points - quantiles(own - few), quantiles(own + few) - points)
    # That looks to one side only. The way through another point may be shorter.
    forward = np.minimum.accumulate(reach - points, axis=1) + points
    backward = np.minimum.accumulate((reach + points)[:, ::-1], axis=1)[:, ::-1] - points
    return np.diff(quantiles(np.array([0.25, 0.75]))), np.minimum(forward, backward)


def _diffused(masses: FloatArray, points: FloatArray, variances: FloatArray) -> FloatArray:
    """Spread (k, points) masses by kernels whose `variances` may differ from place to place.

    It takes implicit steps of ``df/dt = (variance * f)'' / 2``, all rows in one tridiagonal
    system. This form of diffusion has no drift, so only the ends of the grid move the mean.
    """
    from scipy.linalg.lapack import dpttrf, dpttrs

    widths = trapezoid(points)
    capacity = 2 * _DIFFUSION_STEPS * widths / variances
    flow = np.concatenate([[0], 1 / np.diff(points), [0]])
    diagonal, beside = capacity + flow[:-1] + flow[1:], np.tile(-flow[1:], len(masses))
    *factors, _ = dpttrf(diagonal.ravel(), beside[:-1])
    for _ in range(_DIFFUSION_STEPS):
        masses = dpttrs(*factors, masses.ravel())[0].reshape(masses.shape) * capacity
    return masses


def _end_correction(counts: FloatArray, points: FloatArray, bandwidths: FloatArray) -> FloatArray:
    """Factors that remove the bias that a slope at an end of the grid gives a reflected kernel.

    The bias is the local linear slope times the kernel's mean. It enters through an exponent,
    which keeps the estimate positive.
    """
    from scipy.special import ndtr

    widths, logs = trapezoid(points), np.zeros(counts.shape)
    for distances in points, 1 - points:
        near = distances < _KERNEL_REACH * bandwidths.max()
        z = np.minimum(distances[near] / bandwidths, _KERNEL_REACH)
        kernel = np.exp(-(z**2) / 2) * (z < _KERNEL_REACH)
        even, found = _scaled(kernel * widths[near], 1.0), kernel * counts[:, near]
        centred = z - np.vecdot(even, z)[:, None]
        # The most extreme sample lies on the end, and alone it is no evidence of a slope.
        slope = np.vecdot(found, centred) / (found.sum(axis=1) + 10)
        slope /= np.vecdot(even, centred**2) + 1e-6
        mean = 2 * (kernel / np.sqrt(2 * np.pi) - z * ndtr(-z))
        logs[:, near] -= slope.clip(-1, 1)[:, None] * mean
    return np.exp(logs)


def _tilted(masses: FloatArray, offsets: FloatArray, deviation: FloatArray) -> FloatArray:
    """Masses under which `offsets` have mean 0, by Newton's method on an exponential tilt.

    The tilt is bounded, so that it does not reshape a far tail.
    """
    score = np.tanh(offsets / (2 * deviation))
    for _ in range(4):
        masses = _scaled(masses, 1.0)
        centred = score - np.vecdot(masses, score)[:, None]
        step = np.vecdot(masses, offsets) / np.vecdot(masses * offsets, centred)
        masses = masses * np.exp(-np.clip(step, -2, 2)[:, None] * score)
    return masses
