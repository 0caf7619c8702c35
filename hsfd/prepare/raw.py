"""Checking the raw array that a preparation starts from, and labelling what it becomes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hsfd.inputs.labels import check_dim, join_coords, label_array
from hsfd.messages import is_whole
from hsfd.streaming.responses import chunk_if_on_disk, clean

MAX_GRID_POINTS = 1_000_000


def describe(da: xr.DataArray) -> str:
    """What a message calls the array."""
    return "The array" if da.name is None else repr(da.name)


def real_variable(da: xr.DataArray, dim: Hashable) -> xr.Variable:
    """The values as float32 or float64, still lazy, after checking that `dim` holds some."""
    check_dim(da, dim)
    if not da.size:
        raise ValueError(f"{describe(da)} is empty, with sizes {dict(da.sizes)}. Select some data.")
    if da.dtype.kind not in "biuf":
        raise TypeError(
            f"{describe(da)} has dtype {da.dtype}. Convert it to real numbers with .astype(float)."
        )
    variable = da.variable.to_base_variable()
    if not isinstance(da.dtype, np.dtype):  # a nullable pandas array
        variable = variable.copy(data=variable.data.to_numpy(dtype=np.float64, na_value=np.nan))
    variable = chunk_if_on_disk(variable, variable.dims, 0)
    variable = xr.Variable(variable.dims, clean(variable.data, da))
    return variable if variable.dtype in (np.float32, np.float64) else variable.astype(np.float64)


def check_finite(values: np.ndarray, what: str) -> None:
    """Refuse infinite values in the array that messages call `what`."""
    if np.isinf(values).any():
        raise ValueError(f"{what} has an infinite value. Mask it, as in da.where(np.isfinite(da)).")


def grid_count(grid: Any) -> int | None:
    """The number of points that ``grid=`` asks for, or None if it lists them."""
    if np.ndim(grid) == 1 and len(grid):
        return None
    if not is_whole(grid) or not 2 <= grid <= MAX_GRID_POINTS:
        raise ValueError(
            f"grid must be a count from 2 to {MAX_GRID_POINTS:,} or a 1-D array of points, "
            f"not {grid!r}."
        )
    return int(grid)


def relabel(
    da: xr.DataArray,
    values: Any,
    dims: Sequence[Hashable],
    *,
    consumed: Collection[Hashable],
    coords: Mapping[Hashable, Any],
    attrs: Mapping[str, Any],
) -> xr.DataArray:
    """Label `values` with new `coords` and those of `da` that avoid the `consumed` dimensions."""
    kept = join_coords([da.coords], [dim for dim in da.dims if dim not in consumed])
    for variable in kept.variables.values():  # that times have bounds still matters to `align`
        variable.encoding = {k: text for k, text in variable.encoding.items() if k == "bounds"}
    for name in coords:
        if name in kept or dims.count(name) > 1:
            raise ValueError(
                f"The result needs the name {name!r}, which is taken. Rename that dimension or "
                "coordinate first."
            )
    joined = join_coords([kept, xr.Coordinates(coords)], dims)
    return label_array(xr.Variable(dims, values), joined, da.name, attrs)
