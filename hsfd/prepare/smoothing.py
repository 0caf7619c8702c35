"""Smoothing noisy or gappy curves onto a common grid."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.core.curve_smoothing import default_bandwidths, smooth_curves
from hsfd.inputs import Predictor, read_predictor, times
from hsfd.passes.records import map_rows
from hsfd.prepare.raw import (
    check_finite,
    describe,
    descriptive_attrs,
    grid_count,
    real_variable,
    relabel,
)


def smooth(
    da: xr.DataArray, dim: Hashable, *, grid: Any = None, bandwidth: Any = None
) -> xr.DataArray:
    """Kernel-smooth each curve along `dim`, with its own leave-one-out bandwidth.

    This is the Nadaraya-Watson estimator with a Gaussian kernel whose standard deviation is half
    the bandwidth (Jeon and Park 2020, section 5.3). Gaps are filled from the observed points; a
    curve with none stays NaN.

    Parameters
    ----------
    da
        The curves, with any other dimensions. Chunked data stay lazy.
    dim
        The dimension along each curve. Its coordinate holds numbers, times or durations.
    grid
        Where to evaluate: a count of evenly spaced points, or the points. By default the
        coordinate itself.
    bandwidth
        One bandwidth or a sequence of candidates, in the coordinate's units; days or durations
        for times. By default 24 candidates, from just above the spacing of the points.

    Returns
    -------
    DataArray
        float64, with the dimensions of `da` and the grid as the coordinate of `dim`.

    Examples
    --------
    >>> curve = xr.DataArray([0.0, np.nan, 4.0], coords={"hour": [0, 1, 2]})
    >>> smooth(curve, "hour", bandwidth=1).values.round(2)
    array([0., 2., 4.])
    """
    curves = real_variable(da, dim).transpose(..., dim)
    axis = read_predictor(str(dim), da[dim])
    points = _positions(axis, axis)
    if np.ptp(points) == 0:
        raise ValueError(f"{dim!r} has only one distinct point. Smoothing needs at least two.")
    labels = _grid_labels(da.get_index(dim), axis, points, grid)
    targets = _positions(read_predictor("grid", labels), axis)
    bandwidths = (
        default_bandwidths(points) if bandwidth is None else _candidates(bandwidth, da[dim])
    )
    function = partial(
        _smooth, what=describe(da), points=points, grid=targets, bandwidths=bandwidths
    )
    smoothed = relabel(
        da,
        map_rows(function, curves.data, width=targets.size),
        curves.dims,
        consumed=[] if grid is None else [dim],
        coords={} if grid is None else {dim: (dim, labels, descriptive_attrs(da[dim]))},
        attrs=descriptive_attrs(da),
    )
    return smoothed.transpose(*da.dims)


def _smooth(curves: np.ndarray, *, what: str, **options: FloatArray) -> FloatArray:
    check_finite(curves, what)
    return smooth_curves(curves, **options)


def _positions(points: Predictor, axis: Predictor) -> FloatArray:
    """Points as numbers in the units of `axis`, which are days for times and durations."""
    if points.kind == "label":
        raise TypeError(f"{points.name!r} holds labels. Smoothing needs numbers or times.")
    positions = points.values
    if points.kind == "time":
        positions = times.to_days(positions, times.calendar_of(axis.values))
    if not np.isfinite(positions).all():
        raise ValueError(f"{points.name!r} has a missing or infinite point. Drop it.")
    return positions


def _grid_labels(index: pd.Index, axis: Predictor, points: FloatArray, grid: Any) -> Any:
    """The grid in the type of the coordinate."""
    if grid is None:
        return index
    count = grid_count(grid)
    if axis.kind == "time":
        calendar = times.calendar_of(axis.values)
        if count is None:
            stamps = times.as_times(grid, calendar)
        else:
            days = np.linspace(points.min(), points.max(), count)
            stamps = times.from_days(days, calendar, cftime=axis.values.dtype == object)
        if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
            return pd.DatetimeIndex(stamps, tz="UTC").tz_convert(index.tz)
        return stamps
    if count is None:
        given = read_predictor("grid", grid)
        if given.kind != "number":
            raise TypeError(f"grid must be in the units of {axis.name!r}, not {given.kind}s.")
    numbers = given.values if count is None else np.linspace(points.min(), points.max(), count)
    return pd.to_timedelta(numbers, unit="D") if index.dtype.kind == "m" else numbers


def _candidates(bandwidth: Any, coordinate: xr.DataArray) -> FloatArray:
    """The ascending candidates that ``bandwidth=`` gives."""
    given = np.ravel(bandwidth)
    if given.dtype.kind not in "iuf":
        if coordinate.dtype.kind in "iuf":
            raise TypeError(
                f"bandwidth must be numbers in the units of {coordinate.name!r}, not {bandwidth!r}."
            )
        given = np.array([times.duration_in_days(duration) for duration in given])
    if not given.size or not (np.isfinite(given) & (given > 0)).all():
        raise ValueError(f"bandwidth must be positive and finite, not {bandwidth!r}.")
    return np.unique(given.astype(np.float64))
