"""The labels of arrays: reading, comparing and quoting them, and carrying them over to results."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times

# CF attributes that state a range of stored values, or name variables that results do not carry.
STALE_ATTRS = frozenset(
    {
        *("valid_min", "valid_max", "valid_range", "actual_range"),
        *("bounds", "climatology", "edges", "formula_terms", "ancillary_variables"),
        *("cell_measures", "coordinates", "geometry", "nodes"),
    }
)


def lasting_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes of a coordinate that stay true away from the file that it came from."""
    return {key: value for key, value in attrs.items() if key not in STALE_ATTRS}


def descriptive_attrs(source: xr.DataArray, *others: str) -> dict[str, Any]:
    """The attributes that stay true when values are averaged or moved, and any `others`."""
    keys = ("units", "long_name", "standard_name", *others)
    return {key: source.attrs[key] for key in keys if key in source.attrs}


def index_of(da: xr.DataArray | xr.Coordinates, name: Hashable) -> pd.Index | None:
    """The labels in a 1-D coordinate, or None if there is no such coordinate."""
    variable = (da.coords if isinstance(da, xr.DataArray) else da).variables.get(name)
    if variable is None or variable.ndim != 1:
        return None
    if variable.dtype.kind == "T":  # pandas cannot index NumPy's StringDType
        return pd.Index(variable.values.astype(object), name=name)
    return variable.to_index()


def coords_along(da: xr.DataArray, dims: Collection[Hashable]) -> xr.Coordinates:
    """The coordinates that lie along `dims` and no others, free of their file and its types."""
    variables, indexes, own = {}, {}, dict(da.xindexes)
    for name, variable in da.coords.variables.items():
        if not variable.dims or not set(variable.dims) <= set(dims):
            continue
        variables[name] = _without_storage(variable)
        is_text = variable.dtype.kind == "T"
        if isinstance(own.get(name), xr.indexes.PandasIndex) and not is_text:
            indexes[name] = own[name]
        elif name in own or is_text:
            values = variable.values.astype(object if is_text else variable.dtype)
            variables[name] = xr.Variable(variable.dims, values, variables[name].attrs)
    coords = xr.Coordinates(variables, indexes)
    unindexed = {dim: variables[dim] for dim in dims if dim in variables.keys() - indexes}
    return coords.assign(unindexed) if unindexed else coords


def labels_of(array: xr.DataArray | xr.Coordinates) -> dict[Hashable, pd.Index]:
    """Give the labels of each dimension that has any, whatever kind of index holds them."""
    indexes = {dim: index_of(array, dim) for dim in array.dims}
    return {dim: index for dim, index in indexes.items() if index is not None}


def quote(label: object) -> str:
    """Write a label as a user would type it."""
    return repr(str(label)) if isinstance(label, str) else str(label)


def describe_label(labels: pd.Index, position: int) -> str:
    """One label, as a message shows it."""
    label = labels[position]
    if isinstance(label, tuple):
        return f"({', '.join(map(str, label))})"
    return quote(label).removesuffix(" 00:00:00")


def name_position(position: Mapping[Hashable, int], indexes: Mapping[Hashable, pd.Index]) -> str:
    """Name a position by its labels, such as ``lat=10.0, fuel='solar'``."""
    return ", ".join(
        f"{dim}={quote(indexes[dim][i]) if dim in indexes else i}" for dim, i in position.items()
    )


def identical(samples: pd.Index, labels: pd.Index) -> bool:
    """Whether two indexes hold the same labels in the same order."""
    # pandas would parse strings as dates, and cftime refuses to compare across calendars.
    return samples.is_(labels) or (
        len(samples) == len(labels)
        and samples.dtype == labels.dtype
        and samples.nlevels == labels.nlevels
        and (samples.nlevels == 1 or samples.names == labels.names)
        and (samples.dtype != object or times.calendar_of(samples) == times.calendar_of(labels))
        and samples.equals(labels)
    )


def require_same_labels(
    dim: Hashable,
    sizes: tuple[int, int],
    indexes: tuple[pd.Index | None, pd.Index | None],
    names: tuple[str, str],
) -> None:
    """Refuse two axes that differ. A float32 copy of a coordinate counts as the same."""
    remedy = "Select or reindex one of them so that both have the same labels in the same order."
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"Cannot align dimension {dim!r}: its length is {sizes[0]} in {names[0]} and "
            f"{sizes[1]} in {names[1]}. {remedy}"
        )
    first, second = indexes
    if first is None or second is None or identical(first, second):
        return
    if {str(first.dtype), str(second.dtype)} == {"float32", "float64"}:
        first, second = first.astype("float32"), second.astype("float32")
    try:
        if first.equals(second):
            return
        differs = np.asarray(first, dtype=object) != np.asarray(second, dtype=object)
    except TypeError:  # dates of two calendars
        differs = np.ones(sizes[0], bool)
    if differs.any():
        i = int(differs.argmax())
        raise ValueError(
            f"Cannot align dimension {dim!r}: label {i} is {quote(first[i])} in {names[0]} and "
            f"{quote(second[i])} in {names[1]}, or of another type or calendar. {remedy}"
        )


def require_aligned(arrays: Mapping[str, xr.DataArray]) -> None:
    """Refuse named arrays that differ along any dimension that two of them share."""
    for names in combinations(arrays, 2):
        f, g = map(arrays.__getitem__, names)
        for dim in (dim for dim in g.dims if dim in f.dims):
            indexes = index_of(f, dim), index_of(g, dim)
            require_same_labels(dim, (f.sizes[dim], g.sizes[dim]), indexes, names)


def carry_coords(
    arrays: Sequence[xr.DataArray], dims: Collection[Hashable], *, load: bool = False
) -> xr.Coordinates:
    """Collect the coordinates that lie within `dims` from aligned arrays, without their encoding.

    With `load` they are copies in memory, which later changes to the arrays do not reach.
    """

    def bare(variable: xr.Variable) -> xr.Variable:
        return _without_storage(variable.compute().copy() if load else variable)

    return join_coords([array.coords for array in arrays], dims, bare)


def join_coords(
    parts: Iterable[xr.Coordinates],
    dims: Collection[Hashable],
    convert: Callable[[xr.Variable], xr.Variable] = lambda variable: variable,
) -> xr.Coordinates:
    """Join the coordinates within `dims` without aligning them, which takes xarray far longer.

    Of several with one name, the first with the most dimensions counts, unless another has an
    index. A scalar on which they differ is dropped.
    """
    variables: dict[Hashable, xr.Variable] = {}
    indexes, disputed, within = {}, set(), set(dims)
    for coords in parts:
        own = coords.xindexes
        for name, variable in coords.variables.items():
            fits = within.issuperset(variable.dims) and (variable.dims or name not in within)
            if not fits or name in indexes:
                continue
            # An index over several coordinates is of no use with only some of them.
            if name in own and within.issuperset(own.get_all_dims(name)):
                variables[name], indexes[name] = variable, own[name]
            elif name not in variables or variable.ndim > variables[name].ndim:
                variables[name] = variable
            elif _differ(variables[name], variable):
                disputed.add(name)
    kept = {name: convert(v) for name, v in variables.items() if v.dims or name not in disputed}
    return xr.Coordinates(kept, indexes)


def label_array(
    variable: xr.Variable, coords: xr.Coordinates, name: Hashable, attrs: Mapping[str, Any]
) -> xr.DataArray:
    """Make a DataArray. Its constructor would take the name of a Dask graph for a name of None."""
    labelled = xr.DataArray(variable.data, coords, variable.dims, attrs=attrs)
    labelled.name = name
    return labelled


def _differ(first: xr.Variable, second: xr.Variable) -> bool:
    """Whether two scalars in memory are unequal."""
    are_scalars = all(not v.ndim and v.chunks is None for v in (first, second))
    return are_scalars and not first.equals(second)


def _without_storage(variable: xr.Variable) -> xr.Variable:
    bare = variable.copy(deep=False)
    bare.attrs, bare.encoding = lasting_attrs(bare.attrs), {}
    return bare


def as_dims(dim: Any) -> tuple[Hashable, ...]:
    """The dimensions that a ``dim=`` names."""
    return tuple(dim) if isinstance(dim, tuple | list) else (dim,)


def sample_dims(da: xr.DataArray, dim: Any) -> tuple[Hashable, ...]:
    """Check a ``dim=``, and order it so that neighbouring rows are stored together."""
    dims = as_dims(dim)
    if not dims or len(set(dims)) < len(dims):
        raise ValueError(f"dim={dim!r} must name each sample dimension once, out of {da.dims}.")
    for name in dims:
        check_dim(da, name)
    if len(dims) == 1:
        return dims
    chunks = da.variable.chunksizes

    def nesting(name: Hashable) -> tuple[float, int]:
        is_cut = len(chunks.get(name, ())) > 1
        return (max(chunks[name]), da.sizes[name]) if is_cut else (math.inf, da.dims.index(name))

    return tuple(sorted(dims, key=nesting))


def check_dim(da: xr.DataArray, dim: Hashable) -> None:
    """Refuse a ``dim=`` that the array does not have."""
    if dim not in da.dims:
        raise ValueError(f"{dim!r} is not a dimension of the data. Pass dim= one of {da.dims}.")


@dataclass(frozen=True, eq=False)
class Layout:
    """Where samples stand in a labelled array. Their rows run through `dims` in C order."""

    dim: Hashable  # the sample dimension, or a tuple of several, as the user named them
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    coords: xr.Coordinates  # those within `dims`, for labelling results

    @staticmethod
    def of(da: xr.DataArray, dim: Any) -> Layout:
        """Describe the samples of `da` along `dim`."""
        dims = sample_dims(da, dim)
        shape = tuple(da.sizes[name] for name in dims)
        return Layout(as_dims(dim) if dims[1:] else dims[0], dims, shape, coords_along(da, dims))

    @property
    def size(self) -> int:
        """The number of rows."""
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The length of each dimension."""
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def labels(self) -> dict[Hashable, pd.Index]:
        """The labels of each dimension that has any."""
        return labels_of(self.coords)

    def positions(self, dims: tuple[Hashable, ...]) -> IntArray:
        """Each row's position in a flattened array over some of the dimensions."""
        if dims == self.dims:
            return np.arange(self.size)
        shape = [self.sizes[name] for name in dims]
        numbered = xr.Variable(dims, np.arange(math.prod(shape)).reshape(shape))
        return numbered.set_dims(self.sizes).to_numpy().ravel()

    def label(self, values: np.ndarray) -> xr.DataArray:
        """Put one value for each row on the sample dimensions."""
        return xr.DataArray(values.reshape(self.shape), self.coords, self.dims)

    def locate(self, row: int) -> str:
        """Name a row by its labels, such as ``member='r1', year=1990``."""
        places = map(int, np.unravel_index(row, self.shape))
        return name_position(dict(zip(self.dims, places, strict=True)), self.labels)
