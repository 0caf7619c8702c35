"""The measure of a domain: quadrature weights and cell areas from its coordinates."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inputs import times, units
from hsfd.inputs.labels import index_of
from hsfd.spaces.coordinates import frame, geographic_axis, in_degrees, with_named_axes
from hsfd.spaces.elements import map_elements
from hsfd.spaces.identifiers import is_identifier, seems_identifier
from hsfd.spaces.stacked import unstacked

# A gap in longitude this many times wider than any other is the outside of a region.
_OUTSIDE_RATIO = 1.5

# A step this many times longer than the next crosses a seam of the grid.
_SEAM_RATIO = 3

# Points are evenly spaced if more than this share of their steps agree within this tolerance.
_EVEN_SHARE, _EVEN = 0.7, 0.02

# Halos and folds repeat a position up to this often. More often, it is a placeholder.
_MOST_REPEATS = 4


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
    like = with_named_axes(like)
    areas = _areas_from_auxiliary_coords(like, dims)
    covered = {dim for rule in areas for dim in rule.weights.dims}
    return areas + [_quadrature_of_dim(like, dim, continuous) for dim in dims if dim not in covered]


def multiply_out(rules: Sequence[Quadrature], sizes: dict[Hashable, int]) -> xr.Variable:
    """Give the weight of every cell of a grid, with dimensions in the order of `sizes`."""
    factors = (rule.weights.set_dims(tuple(sizes)).data for rule in rules)
    return xr.Variable(tuple(sizes), math.prod(factors, start=np.ones(tuple(sizes.values()))))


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
    ahead, behind = points[1:], points[:-1]
    return bool(np.isfinite(points).all() and ((ahead > behind).all() or (ahead < behind).all()))


def _quadrature_of_dim(like: xr.DataArray, dim: Hashable, continuous: bool) -> Quadrature:
    size = like.sizes[dim]
    if (areas := _areas_of_listed_cells(like.coords, dim)) is not None:
        return Quadrature(xr.Variable((dim,), areas / areas.sum()), "cell area")
    if stacked := unstacked(like, dim):
        grid, cells = stacked
        rules = quadrature_from_coords(grid, grid.dims, continuous=continuous)
        name = " and ".join(dict.fromkeys(rule.name for rule in rules))
        weights = multiply_out(rules, dict(grid.sizes)).isel(cells)
        return Quadrature(weights, name, units.product(*(rule.units for rule in rules)))
    if size > 1 and (located := positions(like, dim)):
        if area := _area_of_axis(like.coords, dim):
            return area
        (points, unit), variable = located, like.coords.variables[dim]
        is_axis = is_monotonic(points) and not is_identifier(dim, variable)
        if is_axis and (continuous or not seems_identifier(dim, variable)):
            return Quadrature(xr.Variable((dim,), trapezoid(points)), "trapezoid", unit)
    return counting(dim, size)


def _areas_of_listed_cells(coords: xr.Coordinates, dim: Hashable) -> FloatArray | None:
    """Give the areas that an unstructured grid states, or that a reduced grid's rows imply."""
    along = {name: v for name, v in coords.variables.items() if v.dims == (dim,) and name != dim}
    for variable in along.values():
        if variable.attrs.get("standard_name") == "cell_area" and (variable > 0).all():
            return variable.to_numpy().astype(np.float64)
    angles = {geographic_axis(k, v): v for k, v in along.items() if frame(coords, k) == "true"}
    if len(angles) < 2 or isinstance(index_of(coords, dim), pd.MultiIndex):
        return None
    return _reduced_areas(*(in_degrees(angles[k]).to_numpy() for k in ("latitude", "longitude")))


def _reduced_areas(latitude: FloatArray, longitude: FloatArray) -> FloatArray | None:
    """Give the areas of cells in rows that each have their own even step, as ECMWF's grids do."""
    cells = pd.DataFrame({"row": latitude, "east": longitude % 360}).sort_values(["row", "east"])
    gaps = cells.groupby("row").east.diff()
    steps = gaps.groupby(cells.row).median()
    is_even = np.isclose(gaps, cells.row.map(steps), rtol=_EVEN).mean() > _EVEN_SHARE
    if not is_even or not steps.min() > 0 or cells.isna().any(axis=None):
        return None
    multiples = steps.dropna() / steps.min()
    if np.allclose(multiples, multiples.round(), rtol=_EVEN):
        return None  # a regular grid, perhaps with cells left out
    areas = steps.ffill().bfill() * _latitude_shares(steps.index.to_numpy())
    return np.asarray(areas.reindex(latitude))


def _area_of_axis(coords: xr.Coordinates, name: Hashable) -> Quadrature | None:
    """Give the shares of a 1-D latitude or longitude, or None if it cannot be a grid's axis."""
    if frame(coords, name) not in ("true", "rotated"):
        return None
    variable = coords.variables[name]
    degrees = in_degrees(variable).to_numpy()
    if not is_monotonic(np.sort(degrees)):
        return None
    is_latitude = geographic_axis(name, variable) == "latitude"
    shares = _latitude_shares if is_latitude else _longitude_shares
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
    shares = partial(_curvilinear_shares, tuple(sizes.values()), " and ".join(map(repr, pair)))
    areas = xr.Variable(tuple(sizes), map_elements(shares, *centres, element_ndim=2))
    return [Quadrature(areas, "cell area")]


def trapezoid(points: FloatArray) -> FloatArray:
    """Give the positive trapezoid weights of two or more distinct points, in any order."""
    order = np.argsort(points)
    padded = points[np.concatenate([order[:1], order, order[-1:]])]
    return ((padded[2:] - padded[:-2]) / 2)[np.argsort(order)]


def _latitude_shares(degrees: FloatArray) -> FloatArray:
    """Give each latitude band's share of the area, with edges midway and not past a pole."""
    order = np.argsort(degrees)
    rising = degrees[order]
    halves = np.pad(_closing_holes(np.diff(rising)), 1, "edge") / 2
    edges = np.clip([rising - halves[:-1], rising + halves[1:]], -90, 90)
    south, north = np.sin(np.deg2rad(edges))
    areas = north - south
    return (areas / areas.sum())[np.argsort(order)]


def _longitude_shares(degrees: FloatArray) -> FloatArray:
    """Give each longitude's share of the grid's width, wherever the circle was cut."""
    order = np.argsort(degrees % 360)
    around = degrees[order] % 360
    after = _closing_holes(np.diff(around, append=around[0] + 360), cyclic=True)
    before = np.roll(after, 1)
    second, widest = np.argsort(after)[-2:]
    if after[widest] > _OUTSIDE_RATIO * after[second] > 0:
        first = (widest + 1) % around.size
        after[widest], before[first] = before[widest], after[first]
    widths = before + after
    return (widths / widths.sum())[np.argsort(order)]


def _closing_holes(steps: FloatArray, *, cyclic: bool = False) -> FloatArray:
    """Give the usual step where an even axis has lost rows, as under ``where(..., drop=True)``."""
    usual = np.median(steps)
    is_usual = np.isclose(steps, usual, rtol=_EVEN)
    if is_usual.mean() <= _EVEN_SHARE:
        return steps
    # The long steps of a stretched axis lie beside each other, or at its ends.
    beside = np.pad(is_usual, 1, "wrap" if cyclic else "constant")
    is_hole = beside[:-2] & beside[2:] & (steps > _OUTSIDE_RATIO * usual)
    return np.where(is_hole, usual, steps)


def misplaced(latitude: FloatArray, longitude: FloatArray) -> BoolArray:
    """Find the positions that are missing, impossible, or what ocean models write over land."""
    pairs = (latitude + 1j * longitude).ravel()
    _, which, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    repeated = (repeats[which] > _MOST_REPEATS) | np.isin(pairs, [0, -1 - 1j])
    possible = (np.abs(latitude) <= 90.001) & (np.abs(longitude) <= 720)
    return ~possible | repeated.reshape(latitude.shape)


@np.errstate(invalid="ignore")
def _curvilinear_shares(shape: tuple[int, ...], names: str, *angles: FloatArray) -> FloatArray:
    """Give each cell's share of the area from the latitudes and longitudes of a 2-D grid.

    Sides are differences of the centres' unit vectors, so poles and the dateline are not special.
    A cell whose sides are unknown is as large as the nearest whose sides are known.
    """
    latitude, longitude = (degrees.reshape(shape) for degrees in angles)
    if not ((np.abs(latitude) <= 90.001) & np.isfinite(longitude)).any():
        raise ValueError(
            f"Cell areas cannot be worked out, as {names} hold only missing or impossible values. "
            "Pass the areas as L2(weights=...), or drop these coordinates to weight cells equally."
        )
    phi, lam = np.deg2rad(np.where(misplaced(latitude, longitude), np.nan, [latitude, longitude]))
    centres = np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], -1)
    sides = _sides(centres), _sides(centres.swapaxes(0, 1)).swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(*sides), axis=-1)
    if not areas.max() > 0:
        areas = np.ones(areas.shape)
    # A row of centres on a pole has no extent, but a weight of exactly 0 would hide its cells.
    areas = np.maximum(areas, areas.max() * np.finfo(np.float64).eps)
    return (areas / areas.sum()).ravel()


def _sides(centres: FloatArray) -> FloatArray:
    """Give each cell's side along the first axis: the mean of the sound steps to its neighbours."""
    steps = np.diff(centres, axis=0, prepend=np.nan, append=np.nan)
    lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
    lengths[lengths == 0] = np.nan
    limit = _SEAM_RATIO * np.fmin(lengths[:-1], lengths[1:])
    before, after = lengths[:-1] <= limit, lengths[1:] <= limit
    # Neighbours may lie back to back along a fold, so lengths are averaged and not vectors.
    length = np.where(before & after, (lengths[:-1] + lengths[1:]) / 2, limit / _SEAM_RATIO)
    sides = np.where(before, steps[:-1] / lengths[:-1], steps[1:] / lengths[1:]) * length
    unknown = np.isnan(length[..., 0])
    if not unknown.any() or unknown.all():
        return sides
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(unknown, return_distances=False, return_indices=True)
    return sides[tuple(nearest)]
