"""Refusing flags in an array that no first pass reads."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.attributes import Storage, decode, storage_of
from hsfd.inputs.faults import Extremes
from hsfd.inputs.labels import labels_of, name_position
from hsfd.streaming.responses import LOAD_BYTES


def clean(data: Any, source: xr.DataArray) -> Any:
    """Decode the NumPy or Dask values of `source`, in its own order, and `screen` them."""
    name = "The array" if source.name is None else repr(source.name)
    data = decode(data, source.attrs)
    return screen(data, storage_of(source), name, source.dims, labels_of(source))


def screen(
    data: Any,
    storage: Storage,
    name: str,
    dims: Sequence[Hashable],
    labels: Mapping[Hashable, pd.Index],
) -> Any:
    """Return `data`, refusing flags: at once if it is in memory, or else when it is read.

    A large lazy array is judged a chunk at a time, since no chunk can wait for all the others.
    """
    check = partial(_check, storage, name, dims, labels)
    if isinstance(data, np.ndarray):
        return check(data)
    joined = data.rechunk(-1) if data.nbytes <= LOAD_BYTES else data
    meta = np.empty((0,) * data.ndim, data.dtype)
    return joined.map_blocks(check, meta=meta).rechunk(data.chunks)


def _check(
    storage: Storage,
    name: str,
    dims: Sequence[Hashable],
    labels: Mapping[Hashable, pd.Index],
    values: np.ndarray,
    block_info: Any = None,
) -> np.ndarray:
    if flag := Extremes.of(values, storage).flag(storage):
        origin = [start for start, _ in block_info[0]["array-location"]] if block_info else 0
        position = dict(zip(dims, np.add(flag.place, origin).tolist(), strict=True))
        raise ValueError(flag.explain(name, name_position(position, labels)))
    return values
