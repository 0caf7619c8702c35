"""Estimating densities on a common grid from raw samples."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.prepare.binned_density import bin_samples, densities_from_counts
from hsfd.prepare.raw import (
    check_finite,
    describe,
    descriptive_attrs,
    grid_count,
    real_variable,
    relabel,
)
from hsfd.streaming.records import reduce_rows, survey_values

DEFAULT_GRID_POINTS = 101

# An even grid serves while the middle half of the samples spans this many of its steps.
_STEPS_IN_THE_BULK = 5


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
        partial(densities_from_counts, grid=points, bandwidth=bandwidth),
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
    low, high, some = survey_values(data)
    check_finite(np.array([low, high]), what)
    if not low < high:
        raise ValueError(
            f"{what} has fewer than two distinct values, so it has no range for a grid. "
            "Pass the points, as in grid=np.linspace(0, 1, 101)."
        )
    even = np.linspace(low, high, count)
    distinct = np.unique(some[~np.isnan(some)])  # an atom is no reason to crowd the points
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
    return bin_samples(samples, grid=grid)
