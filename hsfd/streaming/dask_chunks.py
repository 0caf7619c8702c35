"""Choose the chunks in which a file is read: neither too many, nor too large, nor any twice."""

import itertools
import math
import uuid
from collections.abc import Hashable, Sequence
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import DataNode

from hsfd import budgets
from hsfd.arrays import fit_box, split_evenly
from hsfd.inputs.labels import as_dims
from hsfd.streaming.dask_internals import (
    LOCAL_PREFIX,
    join_reads,
    narrow_reads,
    with_own_tasks,
)


def in_chunks(array: Any, chunks: Any) -> Any:
    """Rechunk a Dask array, or cut a NumPy array into views, where ``from_array`` would copy."""
    if not isinstance(array, np.ndarray):
        return array.rechunk(chunks, method="tasks")
    name, chunks = f"part-{uuid.uuid4().hex}", normalize_chunks(chunks, array.shape)
    keys = ((name, *index) for index in np.ndindex(*map(len, chunks)))
    boxes = zip(keys, slices_from_chunks(chunks), strict=True)
    views = {key: DataNode(key, array[box]) for key, box in boxes}
    return dask.array.Array(views, name, chunks, array.dtype)


def join_runs(variable: xr.Variable, samples: Sequence[Hashable]) -> xr.Variable:
    """Put runs end to end, until the sample dimensions that are left flatten chunk by chunk.

    Dask's own reshape would make one chunk of each whole run.
    """
    chunks = [variable.chunksizes[dim] for dim in samples]
    last_cut = max((i for i, lengths in enumerate(chunks) if len(lengths) > 1), default=0)
    first_long = next((i for i, lengths in enumerate(chunks) if max(lengths) > 1), len(chunks) - 1)
    outer, inner = samples[first_long], samples[first_long + 1 :]
    is_crosswise = first_long < last_cut and variable.sizes[outer] > sum(chunks[last_cut])
    if is_crosswise and variable.nbytes <= budgets.SWEEP_BYTES:
        # Many short runs, as of the members at each time, would each be cut into tiny chunks.
        length = math.ceil(max(chunks[first_long]) / math.prod(map(len, chunks[first_long + 1 :])))
        return join_runs(variable.chunk({outer: length} | dict.fromkeys(inner, -1)), samples)
    if not (leading := samples[: max(last_cut, first_long)]):
        return variable
    places = np.ndindex(*(variable.sizes[dim] for dim in leading))
    runs = [variable.isel(dict(zip(leading, place, strict=True))) for place in places]
    dims, parts = runs[0].dims, [run.data for run in runs]
    axis = dims.index(samples[len(leading)])
    data = dask.array.concatenate(parts, axis)
    # A chunk that several runs share would stay in memory until the last of them was read.
    if first_long < last_cut and variable.nbytes > budgets.SWEEP_BYTES:
        data = narrow_reads(data, axis, [[slice(0, length)] for length in data.chunks[axis]])
        if data is None:
            data = dask.array.concatenate(list(map(with_own_tasks, parts)), axis)
    return xr.Variable(dims, data, variable.attrs, variable.encoding)


def split_runs(data: Any, shape: tuple[int, ...]) -> Any:
    """Turn the first axis into axes of `shape`, without making any chunk larger."""
    length = math.prod(shape[1:])
    if not data.size:
        return dask.array.empty((*shape, *data.shape[1:]))
    if len(shape) == 1 or data.chunksize[0] >= length:
        return data.reshape(*shape, *data.shape[1:])
    chunks = data[:length].chunks
    runs = (data[start : start + length].rechunk(chunks) for start in range(0, len(data), length))
    return dask.array.stack([split_runs(run, shape[1:]) for run in runs])


def resize_reads(variable: xr.Variable, *, join: bool) -> Any:
    """Split a file's large chunks and, with `join`, join its small ones. Nothing is read twice.

    ``open_mfdataset`` makes one chunk of each contiguous file, and chunks along the domain alone
    grow with the record.
    """
    data, first = variable.data, variable.dims[0]
    step_bytes = math.prod(data.chunksize[1:]) * data.dtype.itemsize
    chunk_bytes = data.chunksize[0] * step_bytes
    if join and chunk_bytes <= budgets.PART_BYTES // 4:
        joined = join_reads(data, budgets.PART_BYTES // step_bytes)
        return data if joined is None else joined
    if chunk_bytes <= budgets.OVERSIZED_CHUNK_BYTES:
        return data
    stored = variable.encoding.get("preferred_chunks", {}).get(first, 1)
    limit = max(budgets.PART_BYTES // (step_bytes * stored), 1) * stored
    runs = [
        [slice(start, min(start + limit, length)) for start in range(0, length, limit)]
        for length in data.chunks[0]
    ]
    narrowed = narrow_reads(data, 0, runs)
    return data if narrowed is None else narrowed


def chunk_along_storage(
    variable: xr.Variable, dims: Sequence[Hashable], element_ndim: int
) -> xr.Variable:
    """Give a file chunks made of whole chunks on disk, so that none is decompressed twice."""
    stored = variable.encoding.get("preferred_chunks", {})
    element_dims = dims[len(dims) - element_ndim :]
    units = {
        dim: size if dim in element_dims else min(stored.get(dim, 1), size)
        for dim, size in variable.sizes.items()
    }

    def grow(growing: Sequence[Hashable], values: int) -> None:
        """Enlarge the chunk along `growing`, in whole units, to at most `values`."""
        counts = [math.ceil(variable.sizes[dim] / units[dim]) for dim in growing]
        box = fit_box(counts, values // math.prod(units.values()))
        for dim, factor in zip(growing, box, strict=True):
            units[dim] = min(units[dim] * factor, variable.sizes[dim])

    slab_values = budgets.SLAB_BYTES // variable.dtype.itemsize
    samples = as_dims(dims[0])
    domain = [dim for dim in variable.dims if dim not in samples]
    if variable.dims[-1] not in samples:
        grow(domain, min(budgets.RUN_CELLS * math.prod(units[dim] for dim in samples), slab_values))
    grow(samples, slab_values)
    grow(domain, slab_values // 4)
    return variable.chunk(units, name=f"{LOCAL_PREFIX}{uuid.uuid4().hex}")


def group_slabs(
    lengths: Sequence[int], *, sample_bytes: int, sum_bytes: int
) -> list[tuple[range, slice]]:
    """Merge neighbouring chunks along samples; give each slab's chunk numbers and samples."""
    # Every slab emits a full set of sums, so where those are large, short slabs would be slow.
    wanted = max(2 * min(sum_bytes, budgets.SLAB_BYTES), sum_bytes // 4)
    budget = min(max(wanted, budgets.SLAB_BYTES), budgets.LARGEST_SLAB_BYTES)
    limit = min(budget // sample_bytes, budgets.SLAB_SAMPLES)
    starts = [0, *itertools.accumulate(lengths)]
    edges = [0]
    for chunk in range(1, len(lengths)):
        if starts[chunk + 1] - starts[edges[-1]] > limit:
            edges.append(chunk)
    edges.append(len(lengths))
    return [(range(a, b), slice(starts[a], starts[b])) for a, b in itertools.pairwise(edges)]


def read_part(data: Any, axis: int, run: slice) -> Any:
    """Take a `run` along `axis`, narrowing each read from a file to its share of the run."""
    runs, start = [], 0
    for length in data.chunks[axis]:
        own = slice(max(run.start - start, 0), min(run.stop - start, length))
        runs.append([own] if own.start < own.stop else [])
        start += length
    narrowed = narrow_reads(data, axis, runs)
    return data[*[slice(None)] * axis, run] if narrowed is None else narrowed


def in_sweeps(data: Any, element_ndim: int, rows: int) -> Any:
    """Narrow the chunks along the domain until `rows` sums per cell of one chunk fit in memory.

    Rechunking would hold a whole chunk until all its parts were used. Here each read from a file
    is narrowed to its part, and any other chunk is computed again for each part.
    """
    outer_ndim = data.ndim - element_ndim
    sides = data.chunksize[1:outer_ndim]
    sweeps = math.ceil(8 * rows * math.prod(sides + data.shape[outer_ndim:]) / budgets.SWEEP_BYTES)
    if sweeps <= 1 or not sides:
        return data
    # The first axis that is long enough gives parts that lie together on disk.
    axis = 1 + int(np.argmax(np.minimum(sides, sweeps)))
    limit = math.ceil(data.chunksize[axis] / sweeps)
    runs = [split_evenly(length, limit) for length in data.chunks[axis]]
    if (narrowed := narrow_reads(data, axis, runs)) is not None:
        return narrowed
    edges = [0, *itertools.accumulate(run.stop - run.start for run in itertools.chain(*runs))]
    parts = [
        with_own_tasks(data[(*[slice(None)] * axis, slice(start, stop))])
        for start, stop in itertools.pairwise(edges)
    ]
    return dask.array.concatenate(parts, axis=axis)
