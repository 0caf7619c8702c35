"""Refusing flags in an array that no first pass reads."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.core.flags import Extremes, Storage
from hsfd.inputs.packing import decode, storage_of
from hsfd.passes.responses import LOAD_BYTES
from hsfd.spaces.labels import name_position

# Each dimension of an array in order, with its labels if it has any.
Axes: TypeAlias = Mapping[Hashable, pd.Index | None]


def clean(data: Any, source: xr.DataArray) -> Any:
    """Decode the NumPy or Dask values of `source`, in its own order, and `screen` them."""
    name = "The array" if source.name is None else repr(source.name)
    axes = {dim: source.indexes.get(dim) for dim in source.dims}
    return screen(decode(data, source.attrs), storage_of(source), name, axes)


def screen(data: Any, storage: Storage, name: str, axes: Axes) -> Any:
    """Return `data`, refusing flags: at once if it is in memory, or else when it is read.

    A large lazy array is judged a chunk at a time, since no chunk can wait for all the others.
    """
    check = partial(_check, storage, name, axes)
    if isinstance(data, np.ndarray):
        return check(data)
    joined = data.rechunk(-1) if data.nbytes <= LOAD_BYTES else data
    meta = np.empty((0,) * data.ndim, data.dtype)
    return joined.map_blocks(check, meta=meta).rechunk(data.chunks)


def _check(
    storage: Storage, name: str, axes: Axes, values: np.ndarray, block_info: Any = None
) -> np.ndarray:
    if flag := Extremes.of(values, storage).flag(storage):
        origin = [start for start, _ in block_info[0]["array-location"]] if block_info else 0
        position = dict(zip(axes, np.add(flag.place, origin).tolist(), strict=True))
        indexes = {dim: index for dim, index in axes.items() if index is not None}
        raise ValueError(flag.explain(name, name_position(position, indexes)))
    return values
