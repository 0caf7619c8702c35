"""Checking the arguments of an operation, and carrying their labels over to its result."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from hsfd.arrays import FloatArray
from hsfd.inputs.attributes import lasting_attrs
from hsfd.inputs.labels import labels_of, quote

Dims: TypeAlias = str | Sequence[Hashable]


def as_dims(dims: Dims) -> tuple[Hashable, ...]:
    """Read one dimension name or several as a tuple."""
    names = tuple(dims) if isinstance(dims, list | tuple) else (dims,)
    if not all(isinstance(name, Hashable) and name is not None for name in names):
        raise TypeError(f'Give dimensions by name, such as "hour" or ["lat", "lon"], not {dims!r}.')
    if len(set(names)) < len(names):
        raise ValueError(f"The dimensions {names} repeat a name. Give each once.")
    return names


def require_real(name: str, array: object) -> None:
    """Refuse anything but a DataArray of real numbers."""
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"{name} must be an xarray.DataArray, not {type(array).__name__}. "
            "Wrap values as xr.DataArray(values, dims=...), or pick one variable of a Dataset."
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} has dtype {array.dtype}, but must hold real numbers. Convert it with astype."
        )


def valid_weights(weights: FloatArray) -> FloatArray:
    """Return float64 weights, refusing those that are negative or not finite."""
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(
            "weights must be finite and not negative. Use 0 to leave something out, "
            "for example with weights.fillna(0)."
        )
    return weights.astype(np.float64)


def sample_weights(
    weights: xr.DataArray | ArrayLike,
    f: xr.DataArray,
    dims: Sequence[Hashable],
    element_dims: Sequence[Hashable],
) -> xr.DataArray:
    """Read the weights of a mean of `f` along `dims`: one for each element."""
    if not isinstance(weights, xr.DataArray):
        if np.ndim(weights) != len(dims):
            raise ValueError(f"weights must have one axis for each of {dims}, or be a DataArray.")
        weights = xr.DataArray(weights, dims=dims)
    require_real("weights", weights)
    if wrong := [d for d in weights.dims if d in element_dims or d not in f.dims]:
        raise ValueError(
            f"weights vary along {wrong[0]!r}. Give one weight an element of f, along {dims}."
        )
    if weights.chunks is None and not weights.to_numpy().any():
        raise ValueError("weights are all zero. Give at least one element a positive weight.")
    return weights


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
    if first is None or second is None or first is second:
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
    items = [(name, array.sizes, labels_of(array)) for name, array in arrays.items()]
    for i, (name, sizes, indexes) in enumerate(items):
        for other, other_sizes, other_indexes in items[:i]:
            for dim in (dim for dim in sizes if dim in other_sizes):
                require_same_labels(
                    dim,
                    (other_sizes[dim], sizes[dim]),
                    (other_indexes.get(dim), indexes.get(dim)),
                    (other, name),
                )


def carry_coords(
    arrays: Sequence[xr.DataArray], dims: Collection[Hashable], *, load: bool = False
) -> xr.Coordinates:
    """Collect the coordinates that lie within `dims` from aligned arrays, without their encoding.

    The first array to have a coordinate supplies it; a scalar one on which they differ is dropped.
    With `load` they are copies in memory, which later changes to the arrays do not reach.
    """
    variables: dict[Hashable, xr.Variable] = {}
    indexes = {}
    disputed = set()
    for array in arrays:
        own_indexes = array.xindexes
        for name, variable in array.coords.variables.items():
            if not set(variable.dims) <= set(dims) or (name in dims and not variable.dims):
                continue
            if name not in variables:
                variables[name] = _without_storage(variable.compute().copy() if load else variable)
                # An index over several coordinates is of no use with only some of them.
                if name in own_indexes and set(own_indexes.get_all_dims(name)) <= set(dims):
                    indexes[name] = own_indexes[name]
            elif name not in indexes and _differ(variables[name], variable):
                disputed.add(name)
    kept = {name: variable for name, variable in variables.items() if name not in disputed}
    return xr.Coordinates(kept, indexes)


def _differ(first: xr.Variable, second: xr.Variable) -> bool:
    if first.ndim or second.ndim or first.chunks is not None or second.chunks is not None:
        return False
    return not first.equals(second)


def _without_storage(variable: xr.Variable) -> xr.Variable:
    bare = variable.copy(deep=False)
    bare.encoding = {}
    bare.attrs = lasting_attrs(bare.attrs)
    return bare
