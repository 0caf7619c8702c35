"""The responses as a pass sees them: one array, in memory or in chunks, and its geometry."""

import math
import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.core.geometry import Geometry
from hsfd.passes.tiling import SLAB_BYTES, fit_box

# Files up to this size are simply loaded.
LOAD_BYTES = 32 * 2**20
# Up to this size, the speed of float32 is not worth its rounding.
PROMOTE_BYTES = 4 * 2**20
OVERSIZED_CHUNK_BYTES = 192 * 2**20
# Where the storage leaves a choice, read runs of this many cells, and so more samples at a time.
RUN_CELLS = 2**13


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
    """

    data: Any
    geometry: Geometry
    measure: FloatArray
    element_ndim: int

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
    """Prepare a variable for passes, without loading it unless it is small.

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
    if variable.dtype == np.float32 and variable.nbytes <= PROMOTE_BYTES:
        data = data.astype(np.float64)
    elif variable.chunks is not None and variable.encoding.get("contiguous"):
        data = _split_oversized(data)
    return Responses(data.transpose(variable.get_axis_num(dims)), geometry, measure, element_ndim)


def chunk_if_on_disk(
    variable: xr.Variable, dims: Sequence[Hashable], element_ndim: int
) -> xr.Variable:
    """Give chunks to a large file opened without any. The arguments are `open_responses`'s."""
    if variable.chunks is not None or variable.nbytes <= LOAD_BYTES or _is_loaded(variable):
        return variable
    chunks = _slabs_along_storage(variable, dims, element_ndim)
    return variable.chunk(chunks, name=f"responses-{uuid.uuid4().hex}")


def _is_loaded(variable: xr.Variable) -> bool:
    # xarray has no public flag for this, but two reads from a file never share memory.
    corner = (slice(1),) * variable.ndim
    return np.may_share_memory(variable[corner].data, variable[corner].data)


def _split_oversized(data: Any) -> Any:
    """Read in parts a file with no chunks on disk, which ``chunks={}`` opens as a single chunk."""
    from hsfd.passes.rereading import read_in_parts

    chunk_bytes = math.prod(data.chunksize) * data.dtype.itemsize
    # Two layers are the file and the reads from it. After any other step, reads are not narrowed.
    if chunk_bytes <= OVERSIZED_CHUNK_BYTES or len(data.dask.layers) > 2:
        return data
    return read_in_parts(data, 0, data.chunksize[0] * SLAB_BYTES // chunk_bytes)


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
