"""The coordinates of an input, as labels to match by and as labels for results."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

# CF attributes that state a range of stored values, or name variables that results do not carry.
_STALE_ATTRS = frozenset(
    {
        *("valid_min", "valid_max", "valid_range", "actual_range"),
        *("bounds", "climatology", "edges", "formula_terms", "ancillary_variables"),
        *("cell_measures", "coordinates", "geometry", "nodes"),
    }
)


def lasting_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes of a coordinate that stay true away from the file that it came from.

    Examples
    --------
    >>> lasting_attrs({"axis": "T", "bounds": "time_bnds", "valid_min": 613608.0})
    {'axis': 'T'}
    """
    return {key: value for key, value in attrs.items() if key not in _STALE_ATTRS}


def index_of(da: xr.DataArray | xr.Coordinates, name: Hashable) -> pd.Index | None:
    """The labels in a 1-D coordinate, or None if there is no such coordinate."""
    variable = (da.coords if isinstance(da, xr.DataArray) else da).variables.get(name)
    if variable is None or variable.ndim != 1:
        return None
    if variable.dtype.kind == "T":  # pandas cannot index NumPy's StringDType
        return pd.Index(variable.values.astype(object), name=name)
    return variable.to_index()


def coords_along(da: xr.DataArray, dim: Hashable) -> xr.Coordinates:
    """The coordinates that have `dim` as their only dimension, free of their file and its types."""
    variables, indexes = {}, {}
    for name, source in da.coords.variables.items():
        if source.dims != (dim,):
            continue
        index, is_text = da.xindexes.get(name), source.dtype.kind == "T"
        if isinstance(index, xr.indexes.PandasIndex) and not is_text:
            variable, indexes[name] = source.copy(deep=False), index
        elif index is not None or is_text:
            variable = xr.Variable([dim], source.values.astype(object if is_text else source.dtype))
        else:
            variable = source.copy(deep=False)
        variable.attrs, variable.encoding = lasting_attrs(source.attrs), {}
        variables[name] = variable
    coords = xr.Coordinates(variables, indexes)
    return coords.assign({dim: variables[dim]}) if dim in variables.keys() - indexes else coords


def labels_of(array: xr.DataArray) -> dict[Hashable, pd.Index]:
    """Give the labels of each dimension that has any, whatever kind of index holds them."""
    indexes = {dim: index_of(array, dim) for dim in array.dims}
    return {dim: index for dim, index in indexes.items() if index is not None}
