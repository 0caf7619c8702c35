"""The rules that turn coordinates into quadrature weights."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs import times
from hsfd.inputs.labels import index_of
from hsfd.spaces import units
from hsfd.spaces.coordinates import is_identifier, seems_identifier, unstacked
from hsfd.spaces.elements import map_elements
from hsfd.spaces.geography import (
    curvilinear_shares,
    frame,
    geographic_axis,
    in_degrees,
    latitude_shares,
    longitude_shares,
)


@dataclass(frozen=True, eq=False)
class Quadrature:
    """A quadrature rule for one or more dimensions. A measure is a product of such rules."""

    weights: xr.Variable
    name: str
    units: str | None = "1"  # None where they are not known


def counting(dim: Hashable, size: int) -> Quadrature:
    """Give every position the weight 1."""
    return Quadrature(xr.Variable((dim,), np.ones(size)), "counting")


def quadrature_from_coords(
    like: xr.DataArray, dims: Sequence[Hashable], *, continuous: bool = False
) -> list[Quadrature]:
    """Measure `dims` by the coordinates of `like`. Lazy 2-D coordinates give lazy weights.

    If they are known to be `continuous`, no spacing makes their numbers identifiers.
    """
    if not dims:
        return []
    areas = _areas_from_auxiliary_coords(like, dims)
    covered = {dim for rule in areas for dim in rule.weights.dims}
    return areas + [_quadrature_of_dim(like, dim, continuous) for dim in dims if dim not in covered]


def multiply_out(rules: Sequence[Quadrature], sizes: dict[Hashable, int]) -> xr.Variable:
    """Give the weight of every cell of a grid, with dimensions in the order of `sizes`."""
    weights = xr.Variable(tuple(sizes), np.ones(tuple(sizes.values())))
    for rule in rules:
        weights = weights * rule.weights
    return weights


def flat_weights(
    rules: Sequence[Quadrature], like: xr.DataArray, dims: Sequence[Hashable]
) -> FloatArray:
    """Give the weight of every cell of `dims`, in memory and flattened in C order."""
    return multiply_out(rules, {dim: like.sizes[dim] for dim in dims}).to_numpy().ravel()


def positions(like: xr.DataArray, dim: Hashable) -> tuple[FloatArray, str | None] | None:
    """Give a dimension's coordinate as numbers and their units, or None if it holds labels."""
    index = index_of(like, dim)
    if index is None:
        return None
    if isinstance(index, pd.TimedeltaIndex):
        return np.asarray(index / pd.Timedelta(days=1)), "day"
    if isinstance(index, pd.DatetimeIndex):
        # Counting from the first stamp keeps the digits of short steps.
        return np.asarray((index - index.min()) / pd.Timedelta(days=1)), "day"
    if index.dtype.kind in "iuf":
        return index.to_numpy(np.float64, na_value=np.nan), units.of(like.coords.variables[dim])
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


def _quadrature_of_dim(like: xr.DataArray, dim: Hashable, continuous: bool) -> Quadrature:
    size = like.sizes[dim]
    if stacked := unstacked(like, dim):
        grid, cells = stacked
        rules = quadrature_from_coords(grid, grid.dims, continuous=continuous)
        name = " and ".join(dict.fromkeys(rule.name for rule in rules))
        weights = multiply_out(rules, dict(grid.sizes)).isel(cells)
        return Quadrature(weights, name, units.product(*(rule.units for rule in rules)))
    located = positions(like, dim) if size > 1 else None
    if located is None:
        return counting(dim, size)
    variable = like.coords.variables[dim]
    if area := _area_of_axis(like.coords, dim):
        return area
    points, point_units = located
    if not is_monotonic(points) or is_identifier(dim, variable):
        return counting(dim, size)
    if not continuous and seems_identifier(dim, variable):
        return counting(dim, size)
    return Quadrature(xr.Variable((dim,), trapezoid(points)), "trapezoid", point_units)


def _area_of_axis(coords: xr.Coordinates, name: Hashable) -> Quadrature | None:
    """Give the shares of a 1-D latitude or longitude, or None if it cannot be a grid's axis."""
    if frame(coords, name) not in ("true", "rotated"):
        return None
    variable = coords.variables[name]
    degrees = in_degrees(variable).to_numpy()
    if not is_monotonic(np.sort(degrees)):
        return None
    is_latitude = geographic_axis(name, variable) == "latitude"
    shares = latitude_shares if is_latitude else longitude_shares
    return Quadrature(xr.Variable(variable.dims, shares(degrees)), "cell area")


def _areas_from_auxiliary_coords(like: xr.DataArray, dims: Sequence[Hashable]) -> list[Quadrature]:
    """Find cell areas where latitude and longitude are not the dimensions themselves."""
    coords = like.coords
    if all(name in like.dims or not v.dims for name, v in coords.variables.items()):
        return []
    found: dict[str, list[Hashable]] = {"latitude": [], "longitude": []}
    for name, variable in coords.variables.items():
        spans = variable.ndim in (1, 2) and set(variable.dims) <= set(dims)
        if spans and min(variable.shape) > 1 and (axis := geographic_axis(name, variable)):
            found[axis].append(name)

    def trust(name: Hashable) -> tuple[bool, int, bool]:
        # A rotated grid's axes give exact areas. Other axes beside 2-D positions are nominal.
        ndim = coords.variables[name].ndim
        return ndim == 1 and frame(coords, name) == "rotated", ndim, name in dims

    if not all(found.values()):
        return []
    pair = [max(names, key=trust) for names in found.values()]
    lat, lon = (coords.variables[name] for name in pair)
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        auxiliary = [_area_of_axis(coords, name) for name in pair if name not in dims]
        return [area for area in auxiliary if area]
    sizes = {**lat.sizes, **lon.sizes}
    if len(sizes) != 2 or frame(coords, pair[0]) == "projected":
        return []
    centres = [in_degrees(angles).set_dims(sizes).data for angles in (lat, lon)]
    shares = partial(_curvilinear, tuple(sizes.values()), " and ".join(map(repr, pair)))
    areas = xr.Variable(tuple(sizes), map_elements(shares, *centres, element_ndim=2))
    return [Quadrature(areas, "cell area")]


def _curvilinear(
    shape: tuple[int, ...], names: str, lat: FloatArray, lon: FloatArray
) -> FloatArray:
    if not ((np.abs(lat) <= 90.001) & np.isfinite(lon)).any():
        raise ValueError(
            f"Cell areas cannot be worked out, as {names} hold only missing or impossible values. "
            "Pass the areas as L2(weights=...), or drop these coordinates to weight cells equally."
        )
    with np.errstate(invalid="ignore"):
        shares = curvilinear_shares(lat.reshape(shape), lon.reshape(shape))
    return shares.reshape(lat.shape)


def trapezoid(points: FloatArray) -> FloatArray:
    """Give the positive trapezoid weights of two or more distinct points, in any order."""
    order = np.argsort(points)
    steps = np.diff(points[order], prepend=points.min(), append=points.max())
    return ((steps[:-1] + steps[1:]) / 2)[np.argsort(order)]
