"""Recognising latitudes, longitudes and map projections among the coordinates."""

from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr

from hsfd.inputs import units

_ROTATED = {"latitude": {"rlat", "grid_latitude"}, "longitude": {"rlon", "grid_longitude"}}

_NAMES = {
    "latitude": {"lat", "lats", "latitude", "nav_lat", "xlat", "geolat"},
    "longitude": {"lon", "lons", "long", "longitude", "nav_lon", "xlong", "geolon"},
}

_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east"}


def geographic_axis(name: Hashable, variable: xr.Variable) -> str | None:
    """Tell whether a coordinate is called a "latitude" or a "longitude"."""
    if variable.dtype.kind not in "iuf":
        return None
    names, unit = _names(name, variable), units.of(variable) or ""
    for axis in _NAMES:
        has_unit = unit.lower().startswith(("deg", "°")) and units.agree(unit, _UNITS[axis])
        if has_unit or names & _NAMES[axis] or names & _ROTATED[axis]:
            return axis
    return None


def frame(coords: xr.Coordinates, name: Hashable) -> Literal["true", "rotated", "projected"] | None:
    """Tell whether a coordinate holds true angles, those of a rotated pole, or map distances."""
    variable = coords.variables[name]
    axis = geographic_axis(name, variable)
    if axis is None:
        return "projected" if "projection_" in str(variable.attrs.get("standard_name")) else None
    if units.is_length(units.of(variable)) or _overflows(axis, variable):
        return "projected"
    rotated = (
        _names(name, variable) & _ROTATED[axis]
        or "rotated" in str(variable.attrs.get("long_name")).lower()
        or (variable.dims == (name,) and "rotated_latitude_longitude" in _mappings(coords))
    )
    return "rotated" if rotated else "true"


def in_degrees(variable: xr.Variable) -> xr.Variable:
    """Give angles as float64 degrees."""
    scale = 180 / np.pi if (units.of(variable) or "").startswith("rad") else 1
    return xr.Variable(variable.dims, variable.data.astype(np.float64) * scale)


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
    described = (variable.attrs.get(key) for key in ("standard_name", "long_name"))
    return {str(text).lower() for text in (name, *described)}


def with_named_axes(like: xr.DataArray) -> xr.DataArray:
    """Say what y and x are on a raster in degrees, where only the grid mapping tells."""
    if "latitude_longitude" in _mappings(like.coords) and {"y", "x"} <= set(like.indexes):
        for name, axis in ("y", "latitude"), ("x", "longitude"):
            like = like.assign_coords({name: like[name].assign_attrs(standard_name=axis)})
    return like


def _mappings(coords: xr.Coordinates) -> set[str]:
    return {str(variable.attrs.get("grid_mapping_name")) for variable in coords.variables.values()}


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
