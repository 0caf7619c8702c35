"""The rules that turn coordinates into quadrature weights."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.core import measures
from hsfd.core.arrays import FloatArray
from hsfd.inputs import times
from hsfd.passes.elements import map_elements
from hsfd.spaces import units
from hsfd.spaces.geography import geographic_axis, in_degrees

_IDENTIFIERS = {"station", "member", "realization", "number"}


@dataclass(frozen=True, eq=False)
class Factor:
    """The weights of one or more dimensions. A measure is a product of factors."""

    weights: xr.Variable
    rule: str
    units: str | None = "1"  # None where they are not known


def counting(dim: Hashable, size: int) -> Factor:
    """Give every position the weight 1."""
    return Factor(xr.Variable((dim,), np.ones(size)), "counting")


def factors_from_coords(like: xr.DataArray, dims: Sequence[Hashable]) -> list[Factor]:
    """Measure `dims` by the coordinates of `like`. Lazy 2-D coordinates give lazy weights."""
    if not dims:
        return []
    areas = _areas_from_auxiliary_coords(like, dims)
    covered = {dim for factor in areas for dim in factor.weights.dims}
    return areas + [_factor_of_dim(like, dim) for dim in dims if dim not in covered]


def multiply_out(factors: Sequence[Factor], sizes: dict[Hashable, int]) -> xr.Variable:
    """Give the weight of every cell of a grid, with dimensions in the order of `sizes`."""
    weights = xr.Variable(tuple(sizes), np.ones(tuple(sizes.values())))
    for factor in factors:
        weights = weights * factor.weights
    return weights


def flat_weights(
    factors: Sequence[Factor], like: xr.DataArray, dims: Sequence[Hashable]
) -> FloatArray:
    """Give the weight of every cell of `dims`, in memory and flattened in C order."""
    return multiply_out(factors, {dim: like.sizes[dim] for dim in dims}).to_numpy().ravel()


def positions(like: xr.DataArray, dim: Hashable) -> tuple[FloatArray, str | None] | None:
    """Give a dimension's coordinate as numbers and their units, or None if it holds labels."""
    variable = like.coords.variables.get(dim)
    if variable is None or variable.dims != (dim,):
        return None
    index = variable.to_index()
    if isinstance(index, pd.TimedeltaIndex):
        return np.asarray(index / pd.Timedelta(days=1)), "day"
    if isinstance(index, pd.DatetimeIndex):
        # Counting from the first stamp keeps the digits of short steps.
        return np.asarray((index - index.min()) / pd.Timedelta(days=1)), "day"
    if index.dtype.kind in "iuf":
        return index.to_numpy(np.float64, na_value=np.nan), units.of(variable)
    values = index.to_numpy()
    if times.is_time(values):
        return times.to_days(values, times.calendar_of(values)), "day"
    return None


def is_monotonic(points: FloatArray) -> bool:
    """Tell whether finite points strictly rise or strictly fall."""
    if not np.isfinite(points).all():
        return False
    steps = np.diff(points)
    return bool((steps > 0).all() or (steps < 0).all())


def _factor_of_dim(like: xr.DataArray, dim: Hashable) -> Factor:
    size = like.sizes[dim]
    located = positions(like, dim) if size > 1 else None
    if located is None:
        return counting(dim, size)
    variable = like.coords.variables[dim]
    if "cf_role" in variable.attrs or str(dim).lower() in _IDENTIFIERS:
        return counting(dim, size)
    if area := _area_of_axis(dim, variable):
        return area
    points, point_units = located
    if not is_monotonic(points):
        return counting(dim, size)
    return Factor(xr.Variable((dim,), measures.trapezoid(points)), "trapezoid", point_units)


def _area_of_axis(name: Hashable, variable: xr.Variable) -> Factor | None:
    """Give the shares of a 1-D latitude or longitude, or None if it cannot be a grid's axis."""
    axis = geographic_axis(name, variable)
    if axis is None:
        return None
    degrees = in_degrees(variable).to_numpy()
    if not is_monotonic(np.sort(degrees)):
        return None
    if axis == "longitude":
        if np.ptp(degrees) > 360.001:
            return None
        shares = measures.longitude_shares(degrees)
    elif np.abs(degrees).max() > 90.001:
        return None
    else:
        shares = measures.latitude_shares(degrees)
    return Factor(xr.Variable(variable.dims, shares), "cell area")


def _areas_from_auxiliary_coords(like: xr.DataArray, dims: Sequence[Hashable]) -> list[Factor]:
    """Find cell areas where latitude and longitude are not the dimensions themselves."""
    found: dict[str | None, tuple[Hashable, xr.Variable]] = {}
    for name, variable in like.coords.variables.items():
        if variable.dims and set(variable.dims) <= set(dims) and min(variable.shape) > 1:
            axis = geographic_axis(name, variable)
            # A dimension's own coordinate wins: a rotated grid's areas are exact.
            if axis not in found or name in dims:
                found[axis] = name, variable
    if "latitude" not in found or "longitude" not in found:
        return []
    pair = found["latitude"], found["longitude"]
    (lat_name, lat), (lon_name, lon) = pair
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        auxiliary = [_area_of_axis(name, variable) for name, variable in pair if name not in dims]
        return [area for area in auxiliary if area]
    if lat.ndim != 2 or set(lat.dims) != set(lon.dims):
        return []
    centres = in_degrees(lat).data, in_degrees(lon).transpose(*lat.dims).data
    shares = partial(_curvilinear, lat.shape, f"{lat_name!r} and {lon_name!r}")
    return [
        Factor(xr.Variable(lat.dims, map_elements(shares, *centres, element_ndim=2)), "cell area")
    ]


def _curvilinear(
    shape: tuple[int, ...], names: str, lat: FloatArray, lon: FloatArray
) -> FloatArray:
    if not ((np.abs(lat) <= 90.001).all() and np.isfinite(lon).all()):
        raise ValueError(
            f"Cell areas cannot be worked out, because {names} have missing or impossible values. "
            "Pass the areas as L2(weights=...), or drop these coordinates to weight cells equally."
        )
    with np.errstate(invalid="ignore"):
        return measures.curvilinear_shares(lat.reshape(shape), lon.reshape(shape)).reshape(
            lat.shape
        )
