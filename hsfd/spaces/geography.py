"""Which coordinates are latitudes and longitudes, and of which globe."""

from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr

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
_LENGTHS = {"m", "km", "metre", "meter", "kilometre", "kilometer", "ft", "feet"}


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
    if (units.of(variable) or "").lower().rstrip("s") in _LENGTHS or _overflows(axis, variable):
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
    angles = variable.to_base_variable().astype(np.float64)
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
