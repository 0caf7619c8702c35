"""Finding the grid whose cells lie along one dimension, as after ``stack`` and ``dropna``."""

import math
import re
from collections.abc import Hashable
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs.labels import index_of
from hsfd.spaces.coordinates import geographic_axis
from hsfd.spaces.identifiers import is_identifier, names_a_quantity

# Scattered points fill far less of the table of their latitudes and longitudes than this.
_LEAST_FILL = 0.02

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
    named = geographic_axis(name, labels) or (len(str(name)) > 1 and names_a_quantity(name))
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
