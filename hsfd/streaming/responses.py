"""The responses as a pass sees them: a decoded array, in memory or in chunks, and its geometry."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.inputs.flags import Extremes, Flag
from hsfd.inputs.labels import as_dims, labels_of, name_position
from hsfd.inputs.storage import Storage, decode, storage_of
from hsfd.inputs.xarray_internals import is_from_file, is_loaded


@dataclass(frozen=True, eq=False)
class Responses:
    """Raw responses with what is needed to interpret them.

    Attributes
    ----------
    data : NumPy or Dask array, shape (n, *outer, *element)
        Any real dtype and any chunking.
    geometry : Geometry
    measure : ndarray, shape (elements,)
        One weight per element, in C order over the outer axes.
    element_ndim : int
        How many trailing axes form one element.
    storage : Storage
        The valid range and the packing that the source states; `data` is already decoded.
    """

    data: Any
    geometry: Geometry
    measure: FloatArray
    element_ndim: int
    storage: Storage = field(default_factory=Storage)

    @property
    def chunked(self) -> bool:
        """Whether the data are read in chunks, so that results of their size should be lazy."""
        return not isinstance(self.data, np.ndarray)

    @property
    def outer_shape(self) -> tuple[int, ...]:
        """The shape of the axes that count elements."""
        return tuple(self.data.shape[1 : self.data.ndim - self.element_ndim])


def open_responses(
    variable: xr.Variable,
    dims: Sequence[Hashable],
    geometry: Geometry,
    measure: FloatArray,
    element_ndim: int,
) -> Responses:
    """Decode a variable for passes, without loading it unless it is small.

    Parameters
    ----------
    variable : xarray.Variable
        Best left in its order on disk: xarray reads a lazily transposed file slowly.
    dims : sequence of hashable
        The sample dimension or a tuple of several, the outer dimensions, then the element's.
    geometry, measure, element_ndim
        As in `Responses`.
    """
    variable = chunk_if_on_disk(variable, dims, element_ndim)
    samples = as_dims(dims[0])
    if variable.chunks is None or not variable.size:
        data = variable.to_numpy()
    else:
        from hsfd.streaming.dask_chunks import join_runs, resize_reads

        variable = join_runs(variable, samples)
        samples = tuple(dim for dim in samples if dim in variable.dims)
        is_large_file = is_from_file(variable) and variable.nbytes > budgets.LOAD_BYTES
        data = resize_reads(variable, join=is_large_file)
    data = decode(data, variable.attrs)
    if data.dtype == np.float32 and data.nbytes <= budgets.PROMOTE_BYTES:
        data = data.astype(np.float64)
    data = data.transpose(variable.get_axis_num((*samples, *dims[1:])))
    data = data.reshape(math.prod(data.shape[: len(samples)]), *data.shape[len(samples) :])
    return Responses(data, geometry, measure, element_ndim, storage_of(variable))


def chunk_if_on_disk(
    variable: xr.Variable, dims: Sequence[Hashable], element_ndim: int
) -> xr.Variable:
    """Give chunks to a large file opened without any. The arguments are `open_responses`'s."""
    if variable.chunks is not None or variable.nbytes <= budgets.LOAD_BYTES or is_loaded(variable):
        return variable
    from hsfd.streaming.dask_chunks import chunk_along_storage

    return chunk_along_storage(variable, dims, element_ndim)


def clean(data: Any, source: xr.DataArray) -> Any:
    """Decode the NumPy or Dask values of `source`, in its own order, and `screen` them."""
    name = "The array" if source.name is None else repr(source.name)
    data = decode(data, source.attrs)
    return screen(data, storage_of(source), name, source.sizes, labels_of(source))


def screen(
    data: Any,
    storage: Storage,
    name: str,
    sizes: Mapping[Hashable, int],
    labels: Mapping[Hashable, pd.Index],
) -> Any:
    """Return `data`, refusing flags such as -999: at once in memory, or else when it is read.

    This is for arrays that get no first pass. The first axis may span several of the dimensions
    in `sizes`.
    """
    shape = data.shape

    def refuse(flag: Flag | None) -> None:
        if flag:
            place = np.unravel_index(np.ravel_multi_index(flag.place, shape), tuple(sizes.values()))
            position = dict(zip(sizes, map(int, place), strict=True))
            raise ValueError(flag.explain(name, name_position(position, labels)))

    if isinstance(data, np.ndarray):
        refuse(Extremes.of(data, storage).flag(storage))
        return data
    from hsfd.streaming.dask_flags import screen_chunks

    return screen_chunks(data, storage, refuse)
