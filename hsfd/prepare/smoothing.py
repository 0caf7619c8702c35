"""Smoothing noisy or gappy curves onto a common grid."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs import times
from hsfd.inputs.labels import descriptive_attrs
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.prepare.curve_smoothers import smooth_curves
from hsfd.prepare.raw import check_finite, describe, grid_count, real_variable, relabel
from hsfd.streaming.preparing import map_rows, range_and_subsample


def smooth(
    da: xr.DataArray,
    dim: Hashable,
    coord: Hashable | None = None,
    *,
    grid: Any = None,
    bandwidth: Any = None,
) -> xr.DataArray:
    """Smooth each curve along `dim` onto a common grid, as much as its own noise calls for.

    By default each is a cubic smoothing spline, which all but interpolates a curve without noise.
    Gaps are filled from the observed points. Beyond a curve's first and last, the result is NaN.

    Parameters
    ----------
    da
        The curves, with any other dimensions. Chunked data stay lazy.
    dim
        The dimension along each curve. Its coordinate holds numbers, times or durations.
    coord
        The name of a coordinate that gives each curve its own points, such as the depths of each
        cast. They may be in any order, and padded with NaN.
    grid
        Where to evaluate: a count of evenly spaced points, or the points. By default the
        coordinate itself or, if it differs between curves, as many even points as `dim` has.
    bandwidth
        One bandwidth or a sequence of candidates, in the coordinate's units; days or durations
        for times. It selects the Nadaraya-Watson estimator of Jeon and Park (2020, section 5.3):
        a Gaussian kernel whose standard deviation is half the bandwidth, which each curve chooses
        by its leave-one-out error.

    Returns
    -------
    DataArray
        float64, with the dimensions of `da` and the grid along `dim`, or `coord` in its place.

    Examples
    --------
    >>> curve = xr.DataArray([0.0, np.nan, 4.0], coords={"hour": [0, 1, 2]})
    >>> smooth(curve, "hour").values.round(2)
    array([0., 2., 4.])
    """
    curves = real_variable(da, dim).transpose(..., dim)
    name = dim if coord is None else coord
    if coord is not None and (coord not in da.coords or dim not in da[coord].dims):
        along = [key for key, values in da.coords.items() if dim in values.dims]
        raise ValueError(f"coord must name a coordinate along {dim!r}, one of {along}: {coord!r}.")
    coordinate, data = da[name], curves.data
    if coordinate.ndim == 1:
        axis = read_predictor(str(name), coordinate)
        points = _positions(axis, axis, padded=coord is not None)
        if grid is None and np.isnan(points).any():
            grid = points.size
    else:
        grid = da.sizes[dim] if grid is None else grid
        axis, own = _own_points(coordinate)
        own = own.set_dims(dict(curves.sizes)).transpose(*curves.dims)
        data, points = xr.Variable.concat([curves, own], dim).data, own.data
    if grid is None:
        labels = coordinate.variable.to_index()
    else:
        labels = _grid_labels(coordinate, axis, points, grid)
    targets = _positions(read_predictor("grid", labels), axis)
    function = partial(
        _smooth_rows,
        points=points if coordinate.ndim == 1 else None,
        what=describe(da),
        grid=targets,
        bandwidths=None if bandwidth is None else _candidates(bandwidth, coordinate),
    )
    in_place = grid is None and name == dim
    attrs = descriptive_attrs(coordinate, "axis", "positive")
    smoothed = relabel(
        da,
        map_rows(function, data, width=targets.size),
        (*curves.dims[:-1], name),
        consumed=[] if in_place else [dim],
        coords={} if in_place else {name: (name, labels, attrs)},
        attrs=descriptive_attrs(da),
    )
    return smoothed.transpose(*(name if each == dim else each for each in da.dims))


def _smooth_rows(
    rows: np.ndarray, *, points: FloatArray | None, what: str, **options: Any
) -> FloatArray:
    """Smooth rows at shared `points`; without them, the second half of a row holds its own."""
    check_finite(rows, what if points is not None else f"{what}, or its coordinate,")
    curves, own = np.hsplit(rows, 2) if points is None else (rows, points)
    return smooth_curves(curves, own.astype(np.float64), **options)


def _own_points(coordinate: xr.DataArray) -> tuple[Predictor, xr.Variable]:
    """The kind of a coordinate that differs between curves, and its positions; lazy if numbers."""
    name = str(coordinate.name)
    if coordinate.dtype.kind in "iuf":
        return read_predictor(name, np.zeros(1)), real_variable(coordinate, coordinate.dims[0])
    axis = read_predictor(name, coordinate.values.ravel())
    positions = _positions(axis, axis, padded=True).reshape(coordinate.shape)
    return axis, xr.Variable(coordinate.dims, positions)


def _positions(points: Predictor, axis: Predictor, *, padded: bool = False) -> FloatArray:
    """Points as numbers in the units of `axis`, which are days for times and durations."""
    if points.kind == "label":
        raise TypeError(f"{points.name!r} holds labels. Smoothing needs numbers or times.")
    positions = points.values
    if points.kind == "time":
        positions = times.to_days(positions, times.calendar_of(axis.values))
    if (np.isinf(positions) if padded else ~np.isfinite(positions)).any():
        raise ValueError(f"{points.name!r} has a missing or infinite point. Drop it.")
    return positions


def _grid_labels(coordinate: xr.DataArray, axis: Predictor, points: Any, grid: Any) -> Any:
    """The grid in the type of the coordinate."""
    count = grid_count(grid)
    if count is not None:
        low, high, _ = range_and_subsample(points)
        if not low < high:
            raise ValueError(f"{axis.name!r} needs two distinct points to span a grid.")
        even = np.linspace(low, high, count)
    if axis.kind == "time":
        calendar = times.calendar_of(axis.values)
        if count is None:
            stamps = times.as_times(grid, calendar)
        else:
            stamps = times.from_days(even, calendar, cftime=axis.values.dtype == object)
        if zone := getattr(coordinate.dtype, "tz", None):
            return pd.DatetimeIndex(stamps, tz="UTC").tz_convert(zone)
        return stamps
    if count is None:
        given = read_predictor("grid", grid)
        if given.kind != "number":
            raise TypeError(f"grid must be in the units of {axis.name!r}, not {given.kind}s.")
    numbers = given.values if count is None else even
    return pd.to_timedelta(numbers, unit="D") if coordinate.dtype.kind == "m" else numbers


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
