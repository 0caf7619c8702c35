"""The responses as a pass sees them: one array, in memory or in chunks, and its geometry."""

import math
import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.inputs.attributes import Storage, decode, storage_of
from hsfd.streaming.locality import LOCAL_PREFIX
from hsfd.streaming.tiling import SLAB_BYTES, fit_box

# Files up to this size are simply loaded.
LOAD_BYTES = 32 * 2**20

# Up to this size, the speed of float32 is not worth its rounding.
PROMOTE_BYTES = 4 * 2**20

# Chunks of a file above the first size are split, and small ones joined, to the second.
OVERSIZED_CHUNK_BYTES = 64 * 2**20

# glibc keeps freed blocks of up to 32 MiB for reuse, but returns larger ones to the system.
PART_BYTES = 48 * 2**20

# Where the storage leaves a choice, read runs of this many cells, and so more samples at a time.
RUN_CELLS = 2**13

# By these xarray records that a variable comes from a file.
_STORAGE_KEYS = {"source", "contiguous", "preferred_chunks"}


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
        The sample dimension, the outer dimensions, then the element's.
    geometry, measure, element_ndim
        As in `Responses`.

    Examples
    --------
    >>> variable = xr.Variable(("hour", "day"), np.zeros((24, 7)))
    >>> open_responses(variable, ("day", "hour"), Geometry(), np.ones(24), 0).data.shape
    (7, 24)
    """
    variable = chunk_if_on_disk(variable, dims, element_ndim)
    data = variable.to_numpy() if variable.chunks is None else variable.data
    if variable.chunks is not None and variable.encoding.keys() & _STORAGE_KEYS:
        data = _resize_reads(variable)
    data = decode(data, variable.attrs)
    if data.dtype == np.float32 and data.nbytes <= PROMOTE_BYTES:
        data = data.astype(np.float64)
    data = data.transpose(variable.get_axis_num(dims))
    return Responses(data, geometry, measure, element_ndim, storage_of(variable))


def chunk_if_on_disk(
    variable: xr.Variable, dims: Sequence[Hashable], element_ndim: int
) -> xr.Variable:
    """Give chunks to a large file opened without any. The arguments are `open_responses`'s."""
    if variable.chunks is not None or variable.nbytes <= LOAD_BYTES or _is_loaded(variable):
        return variable
    chunks = _slabs_along_storage(variable, dims, element_ndim)
    return variable.chunk(chunks, name=f"{LOCAL_PREFIX}{uuid.uuid4().hex}")


def _is_loaded(variable: xr.Variable) -> bool:
    # xarray has no public flag for this, but two reads from a file never share memory.
    corner = (slice(1),) * variable.ndim
    return np.may_share_memory(variable[corner].data, variable[corner].data)


def _resize_reads(variable: xr.Variable) -> Any:
    """Split large chunks of a file and join small ones, without taking anything from it twice.

    ``open_mfdataset`` makes one chunk of each contiguous file, and chunks along the domain alone
    grow with the record.
    """
    from hsfd.streaming.dask_internals import join_reads, narrow_reads

    data, first = variable.data, variable.dims[0]
    step_bytes = math.prod(data.chunksize[1:]) * data.dtype.itemsize
    chunk_bytes = data.chunksize[0] * step_bytes
    if variable.nbytes > LOAD_BYTES and chunk_bytes <= PART_BYTES // 4:
        joined = join_reads(data, PART_BYTES // step_bytes)
        return data if joined is None else joined
    if chunk_bytes <= OVERSIZED_CHUNK_BYTES:
        return data
    stored = variable.encoding.get("preferred_chunks", {}).get(first, 1)
    limit = max(PART_BYTES // (step_bytes * stored), 1) * stored
    runs = [
        [slice(start, min(start + limit, length)) for start in range(0, length, limit)]
        for length in data.chunks[0]
    ]
    narrowed = narrow_reads(data, 0, runs)
    return data if narrowed is None else narrowed


def _slabs_along_storage(
    variable: xr.Variable, dims: Sequence[Hashable], element_ndim: int
) -> dict[Hashable, int]:
    """Choose chunks made of whole chunks on disk, so that none is decompressed twice."""
    stored = variable.encoding.get("preferred_chunks", {})
    element_dims = dims[len(dims) - element_ndim :]
    units = {
        dim: size if dim in element_dims else min(stored.get(dim, 1), size)
        for dim, size in variable.sizes.items()
    }

    def grow(growing: Sequence[Hashable], values: int) -> None:
        counts = [math.ceil(variable.sizes[dim] / units[dim]) for dim in growing]
        box = fit_box(counts, values // math.prod(units.values()))
        for dim, factor in zip(growing, box, strict=True):
            units[dim] = min(units[dim] * factor, variable.sizes[dim])

    slab_values = SLAB_BYTES // variable.dtype.itemsize
    domain = [dim for dim in variable.dims if dim != dims[0]]
    if variable.dims[-1] != dims[0]:
        grow(domain, min(RUN_CELLS * units[dims[0]], slab_values))
    grow(dims[:1], slab_values)
    grow(domain, slab_values // 4)
    return units
