"""What a coordinate stands for: a place on Earth, identifiers, a stacked grid or own points."""

import math
import re
from collections.abc import Hashable
from itertools import combinations, takewhile
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs import units
from hsfd.inputs.labels import as_dims, index_of, lasting_attrs

_ROTATED = {"latitude": {"rlat", "grid_latitude"}, "longitude": {"rlon", "grid_longitude"}}

_NAMES = {
    "latitude": {"lat", "lats", "latitude", "nav_lat", "xlat", "geolat"},
    "longitude": {"lon", "lons", "long", "longitude", "nav_lon", "xlong", "geolon"},
}

_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east"}

# Steps along an axis change gradually, and those between identifiers at random.
_ERRATIC_RATIO = 5

# Identifiers become floats in a table that has had a gap, but so are most axes with small values.
_LEAST_SERIAL = 1000

# Scattered points fill far less of the table of their latitudes and longitudes than this.
_LEAST_FILL = 0.02

# An abscissa may stall or turn back now and then, as a probe does in a swell.
_ORDERED_SHARE = 0.9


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


_THINGS = re.compile(
    r"id|identifier|code|station|site|gauge|gage|meter|sensor|buoy|well|member|ensemble"
    r"|reali[sz]ation|run|model|scenario|cell|node|location|region|zone|basin|catchment|county"
    r"|country|state|district|zip|postcode|fips|customer|household|building|store|product|plant"
    r"|turbine|feeder|subject|patient|gene|species|channel|category|class|plot|stn|wmo"
    r"|sku|bus|reach|series"
)

_QUANTITIES = re.compile(
    r"p?lev|level|depth|height|altitude|elevation|pres|pressure|distance|radius|angle|size"
    r"|time|second|minute|hour|day|week|month|year|age|lag|lead|step|horizon|maturity|tenor"
    r"|wave|wavelength|wavenumber|lambda|freq|frequency|energy|dose|quantile|percentile"
)

_PREPOSITIONS = {"of", "in", "at", "to", "from", "since", "along", "above", "below"}


def _names_a_quantity(name: Hashable) -> bool:
    """Tell whether a name is a symbol, or has a word such as depth or wavelength."""
    return len(str(name)) == 1 or any(_is_among(_QUANTITIES, word) for word in _words(name))


def is_identifier(name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a coordinate's name or attributes say that it names things."""
    words = _words(variable.attrs.get("standard_name", "")) + _words(name)
    if "cf_role" in variable.attrs or "id" in words:
        return True
    if not units.is_number(units.of(variable)) or "positive" in variable.attrs:
        return False
    # The noun decides: a wave buoy is a thing, but not a station depth or a distance from a site.
    for word in reversed(list(takewhile(lambda word: word not in _PREPOSITIONS, words))):
        if _is_among(_THINGS, word) or _is_among(_QUANTITIES, word):
            return _is_among(_THINGS, word)
    return "number" in words


def seems_identifier(name: Hashable, variable: xr.Variable) -> bool:
    """Judge sorted whole numbers of unknown meaning by their spacing."""
    if variable.dtype.kind not in "iuf" or _is_quantity(name, variable):
        return False
    points = np.sort(variable.to_numpy()).astype(np.float64)
    if variable.dtype.kind == "f" and (points[0] < _LEAST_SERIAL or (points % 1).any()):
        return False
    steps = np.diff(points)
    if steps.min() == steps.max():
        return False
    erratic = np.abs(np.diff(np.log(steps))).max() > np.log(_ERRATIC_RATIO)
    # An uneven axis spreads out from near zero, and serial numbers start anywhere.
    return bool(erratic or points[0] > np.ptp(points))


def _is_quantity(name: Hashable, variable: xr.Variable) -> bool:
    is_axis = bool(variable.attrs.keys() & {"axis", "positive"})
    return is_axis or not units.is_number(units.of(variable)) or _names_a_quantity(name)


def _words(name: Hashable) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]


def _is_among(vocabulary: re.Pattern[str], word: str) -> bool:
    return bool(vocabulary.fullmatch(word) or vocabulary.fullmatch(word.removesuffix("s")))


_STATIONS = re.compile("station|site", re.IGNORECASE)

_Axes = dict[Hashable, tuple[pd.Index, IntArray]]  # each axis's labels, and the cells' codes


def unstacked(
    like: xr.DataArray, dim: Hashable
) -> tuple[xr.DataArray, dict[Hashable, xr.Variable]] | None:
    """Give the grid that `dim` was stacked from, if any, and the indexers that stack it again."""
    along = {name: v for name, v in like.coords.variables.items() if v.dims == (dim,)}
    if len(along) < 2:
        return None
    placing = {name: v for name, v in along.items() if geographic_axis(name, v)}
    index = index_of(like, dim)
    if isinstance(index, pd.MultiIndex):
        levels = zip(index.levels, index.codes, strict=True)
        axes: _Axes = dict(zip(index.names, levels, strict=True))
    elif len(placing) > 1 and not _STATIONS.search(str(dim)):
        axes = _find_axes(placing | along)
        # A MultiIndex remembers the rows that were dropped, and plain coordinates do not.
        for name in axes.keys() & placing.keys():
            labels, codes = axes[name]
            points = pd.Index(_without_holes(labels.to_numpy(np.float64)))
            axes[name] = points, points.get_indexer(labels)[codes]
    else:
        return None
    if not _is_grid(axes, least_fill=0):
        return None
    coords = {name: xr.Variable([name], axes[name][0], along[name].attrs) for name in axes}
    # Positions that are not axes belong to a curvilinear grid, which spans the last two.
    plane = dict(list(coords.items())[-2:])
    if all(v.dtype.kind in "iuf" and not is_identifier(name, v) for name, v in plane.items()):
        for name in [name for name in placing if name not in axes]:
            values = np.full(_shape(axes)[-2:], np.nan)
            values[tuple(axes[axis][1] for axis in plane)] = placing[name].to_numpy()
            coords[name] = xr.Variable(tuple(plane), values, placing[name].attrs)
    coords = {name: v for name, v in coords.items() if not _is_numbering(name, v)}
    grid = xr.DataArray(np.broadcast_to(0.0, _shape(axes)), coords, tuple(axes))
    return grid, {name: xr.Variable([dim], codes) for name, (_, codes) in axes.items()}


def _find_axes(along: dict[Hashable, xr.Variable]) -> _Axes:
    """Find the two or three coordinates that span the smallest grid to hold the cells."""
    found: _Axes = {}
    for name, variable in along.items():
        if geographic_axis(name, variable) or not variable.chunks:
            codes, labels = pd.factorize(variable.to_numpy(), sort=variable.dtype.kind in "iuf")
            if len(labels) > 1:
                found[name] = pd.Index(labels), codes
    subsets = (dict(some) for count in (2, 3) for some in combinations(found.items(), count))
    return min(filter(_is_grid, subsets), key=lambda axes: math.prod(_shape(axes)), default={})


def _is_grid(axes: _Axes, least_fill: float = _LEAST_FILL) -> bool:
    """Tell whether labels recur in rows and columns, and single out each cell."""
    codes, size = [codes for _, codes in axes.values()], math.prod(_shape(axes))
    if len(codes) < 2 or len(codes[0]) < least_fill * size or np.min(codes) < 0:
        return False
    used = max(np.count_nonzero(np.bincount(row)) for row in codes)
    recur = len(codes[0]) >= min(size, 1.5 * used)
    return bool(recur and pd.Index(np.ravel_multi_index(codes, _shape(axes))).is_unique)


def _is_numbering(name: Hashable, labels: xr.Variable) -> bool:
    """Tell whether labels are the 0, 1, 2, ... that stacking gives a dimension without any."""
    named = geographic_axis(name, labels) or (len(str(name)) > 1 and _names_a_quantity(name))
    counts = labels.dtype.kind == "i" and np.array_equal(labels, np.arange(labels.size))
    return counts and not labels.attrs and not named


def _shape(axes: _Axes) -> tuple[int, ...]:
    return tuple(len(labels) for labels, _ in axes.values())


def _without_holes(points: FloatArray) -> FloatArray:
    """Restore the points that an evenly spaced axis has lost. An uneven axis stays as it is."""
    if points.size < 3:
        return points
    ordered = np.sort(points)
    steps = np.diff(ordered)
    multiples = steps / np.quantile(steps, 0.5, method="lower")
    whole = np.rint(multiples)
    if not np.allclose(multiples, whole, rtol=0.02):
        return points
    places = np.append(0, whole.cumsum())
    return np.interp(np.arange(places[-1] + 1), places, ordered)


def with_shared_positions(da: xr.DataArray, sample_dim: Hashable) -> xr.DataArray:
    """Keep once the positions that every sample repeats, and refuse curves with their own."""
    shared = {}
    for name, variable in da.coords.variables.items():
        along = [dim for dim in variable.dims if dim in as_dims(sample_dim)]
        spans_both = variable.size and 0 < len(along) < variable.ndim
        is_time = variable.dtype.kind not in "iuf" or " since " in (units.of(variable) or "")
        if not spans_both or is_time:
            continue
        stride = min(
            variable.size // budgets.COORDINATE_VALUES + 1, max(da.sizes[along[-1]] - 1, 1)
        )
        some = variable.isel({along[-1]: slice(None, None, stride)}).transpose(*along, ...)
        dims = some.dims[len(along) :]
        values = some.to_numpy().astype(np.float64).reshape(-1, *some.shape[len(along) :])
        highest, lowest = np.fmax.reduce(values), np.fmin.reduce(values)
        if np.allclose(highest, lowest, rtol=1e-6, atol=0, equal_nan=True):
            if geographic_axis(name, variable):
                shared[name] = xr.Variable(dims, highest, lasting_attrs(variable.attrs))
            continue
        if (np.diff(values[~np.isnan(values)]) >= 0).all():
            continue  # It runs on from one sample to the next, as a clock does.
        for axis, dim in enumerate(dims, start=1):
            if _places_points(da, name, dim, np.diff(values, axis=axis)):
                raise ValueError(
                    f"The coordinate {name!r} gives each sample its own points along {dim!r}, so "
                    f"equal positions along {dim!r} are not the same place. Put the curves on one "
                    f"grid first, with da.hsbf.smooth({dim!r}, coord={name!r}). To compare them "
                    f"by position all the same, use da.drop_vars({name!r})."
                )
    return da.assign_coords(shared) if shared else da


def _places_points(da: xr.DataArray, name: Hashable, dim: Hashable, steps: FloatArray) -> bool:
    """Tell an abscissa, such as depth, from a note on each value, such as a quality flag."""
    labels, steps = da[dim].variable, steps[~np.isnan(steps)]
    if labels.dtype.kind not in "iuf" or is_identifier(dim, labels) or not steps.any():
        return False
    ordered = max(np.mean(steps > 0), np.mean(steps < 0)) > _ORDERED_SHARE
    return bool(ordered or (dim not in da.coords and _names_a_quantity(name)))
