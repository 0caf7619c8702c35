"""Latitudes and longitudes: which coordinates they are, and the areas of their cells."""

from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray
from hsfd.spaces import units

_ROTATED = {"latitude": {"rlat", "grid_latitude"}, "longitude": {"rlon", "grid_longitude"}}

_NAMES = {
    "latitude": {"lat", "lats", "latitude", "nav_lat", "xlat", "geolat", *_ROTATED["latitude"]},
    "longitude": {
        "lon",
        "lons",
        "long",
        "longitude",
        "nav_lon",
        "xlong",
        "geolon",
        *_ROTATED["longitude"],
    },
}

_UNITS = {"latitude": {"degreen", "degreenorth"}, "longitude": {"degreee", "degreeeast"}}


# A gap in longitude this many times wider than any other is the outside of a region.
_OUTSIDE_RATIO = 1.5

# A step this many times longer than the next crosses a seam of the grid.
_SEAM_RATIO = 3

# Halos and folds repeat a position up to this often. More often, it is a placeholder.
_MOST_REPEATS = 4


def geographic_axis(name: Hashable, variable: xr.Variable) -> str | None:
    """Tell whether a coordinate is called a "latitude" or a "longitude"."""
    if variable.dtype.kind not in "iuf":
        return None
    names = _names(name, variable)
    unit = str(variable.attrs.get("units")).lower().replace("degrees", "degree").replace("_", "")
    return next((axis for axis in _NAMES if unit in _UNITS[axis] or names & _NAMES[axis]), None)


def frame(coords: xr.Coordinates, name: Hashable) -> Literal["true", "rotated", "projected"] | None:
    """Tell whether a coordinate holds true angles, those of a rotated pole, or map distances."""
    variable = coords.variables[name]
    axis = geographic_axis(name, variable)
    if axis is None:
        return "projected" if "projection_" in str(variable.attrs.get("standard_name")) else None
    if units.is_length(units.of(variable)) or _overflows(axis, variable):
        return "projected"
    mappings = {str(other.attrs.get("grid_mapping_name")) for other in coords.variables.values()}
    rotated = (
        _names(name, variable) & _ROTATED[axis]
        or "rotated" in str(variable.attrs.get("long_name")).lower()
        or (variable.dims == (name,) and "rotated_latitude_longitude" in mappings)
    )
    return "rotated" if rotated else "true"


def in_degrees(variable: xr.Variable) -> xr.Variable:
    """Give angles as float64 degrees."""
    angles = xr.Variable(variable.dims, variable.data.astype(np.float64), variable.attrs)
    return angles * (180 / np.pi) if (units.of(variable) or "").startswith("rad") else angles


def grid_mapping(da: xr.DataArray) -> dict[str, str]:
    """Give the CF attribute that names the mapping among the coordinates, if there is one."""
    stated = str(da.attrs.get("grid_mapping", da.encoding.get("grid_mapping", "")))
    if stated and all(word.rstrip(":") in da.coords for word in stated.split()):
        return {"grid_mapping": stated}
    # Arithmetic drops the encoding, but leaves the variable that it named.
    found = [
        str(name)
        for name, variable in da.coords.variables.items()
        if not variable.dims and variable.attrs.keys() & {"grid_mapping_name", "crs_wkt"}
    ]
    return {"grid_mapping": found[0]} if len(found) == 1 else {}


def _names(name: Hashable, variable: xr.Variable) -> set[str]:
    return {str(name).lower(), str(variable.attrs.get("standard_name"))}


def _overflows(axis: str, variable: xr.Variable) -> bool:
    """Tell whether values cannot be angles. Lazy ones are not read."""
    if variable.chunks:
        return False
    degrees = in_degrees(variable).to_numpy()
    if variable.ndim == 1 and axis == "longitude":
        return bool(np.ptp(degrees) > 360.001)
    beyond = degrees[np.abs(degrees) > (90.001 if axis == "latitude" else 720)]
    # Over land, 2-D positions may hold a fill value or two.
    return np.unique(beyond).size > (2 if variable.ndim > 1 else 0)


def latitude_shares(degrees: FloatArray) -> FloatArray:
    """Give each latitude band's share of the area, with edges midway and not past a pole."""
    order = np.argsort(degrees)
    padded = np.pad(degrees[order], 1, mode="reflect", reflect_type="odd")
    edges = np.clip((padded[:-1] + padded[1:]) / 2, -90, 90)
    areas = np.diff(np.sin(np.deg2rad(edges)))
    return (areas / areas.sum())[np.argsort(order)]


def longitude_shares(degrees: FloatArray) -> FloatArray:
    """Give each longitude's share of the grid's width, wherever the circle was cut."""
    order = np.argsort(degrees % 360)
    around = degrees[order] % 360
    after = np.diff(around, append=around[0] + 360)
    before = np.roll(after, 1)
    second, widest = np.argsort(after)[-2:]
    if after[widest] > _OUTSIDE_RATIO * after[second] > 0:
        first = (widest + 1) % around.size
        after[widest], before[first] = before[widest], after[first]
    widths = before + after
    return (widths / widths.sum())[np.argsort(order)]


def misplaced(latitude: FloatArray, longitude: FloatArray) -> BoolArray:
    """Find the positions that are missing, impossible, or what ocean models write over land."""
    pairs = (latitude + 1j * longitude).ravel()
    _, which, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    repeated = (repeats[which] > _MOST_REPEATS) | np.isin(pairs, [0, -1 - 1j])
    possible = (np.abs(latitude) <= 90.001) & (np.abs(longitude) <= 720)
    return ~possible | repeated.reshape(latitude.shape)


def curvilinear_shares(latitude: FloatArray, longitude: FloatArray) -> FloatArray:
    """Give each cell's share of the area from 2-D centres in degrees.

    Sides are differences of the centres' unit vectors, so poles and the dateline are not special.
    A cell whose sides are unknown is as large as the nearest whose sides are known.
    """
    phi, lam = np.deg2rad(np.where(misplaced(latitude, longitude), np.nan, [latitude, longitude]))
    centres = np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], -1)
    sides = _sides(centres), _sides(centres.swapaxes(0, 1)).swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(*sides), axis=-1)
    if not areas.max() > 0:
        areas = np.ones(areas.shape)
    # A row of centres on a pole has no extent, but a weight of exactly 0 would hide its cells.
    areas = np.maximum(areas, areas.max() * np.finfo(np.float64).eps)
    return areas / areas.sum()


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
