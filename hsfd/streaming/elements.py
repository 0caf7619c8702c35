"""Functions of whole elements, mapped or summed over NumPy and Dask arrays of any chunking.

Arrays follow the conventions of `hsfd.streaming.slabs`, which does the work within a block.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hsfd.arrays import FloatArray
from hsfd.streaming.expansion import CHUNK_BYTES
from hsfd.streaming.scheduling import compute_if_local
from hsfd.streaming.slabs import ElementMap, ElementSum, flatten_elements

Array: TypeAlias = Any  # NumPy or Dask


def map_elements(function: Callable[..., FloatArray], *arrays: Array, element_ndim: int) -> Array:
    """Apply `function` to whole flattened elements, keeping the shape; lazy for Dask arrays."""
    if _in_memory(arrays):
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return function(*(flatten_elements(array, element_ndim) for array in arrays)).reshape(shape)
    probes = [
        np.ones((1, math.prod(array.shape[array.ndim - element_ndim :])), array.dtype)
        for array in arrays
    ]
    kernel, dtype = partial(_assign, function), function(*probes).dtype
    return fill_elements(ElementMap(kernel=kernel, dtype=dtype, element_ndim=element_ndim), arrays)


def fill_elements(task: ElementMap, arrays: Sequence[Array]) -> Array:
    """Run `task` over whole arrays, giving one of their broadcast shape."""
    if _in_memory(arrays):
        return task(arrays, (0,) * arrays[0].ndim)
    chunks = _common_chunks(arrays, task.element_ndim, merged=())
    return _map_blocks(task, arrays, chunks, chunks, task.dtype)


def sum_elements(
    task: ElementSum,
    arrays: Sequence[Array],
    finish: Callable[[FloatArray, FloatArray], FloatArray],
) -> Array:
    """Run `task` over whole arrays, giving ``(*remaining axes, *task.shape)`` in float64.

    The values are ``finish(sums (..., size), their weight (..., 1))``.
    """
    close = partial(_finish_block, finish, task.shape)
    if _in_memory(arrays):
        return close(task(arrays, (0,) * arrays[0].ndim).squeeze(task.axes))
    chunks = _common_chunks(arrays, task.element_ndim, merged=task.axes)
    leading = chunks[: len(chunks) - task.element_ndim]
    parts = [(1,) * len(sizes) if i in task.axes else sizes for i, sizes in enumerate(leading)]
    sums = _map_blocks(task, arrays, chunks, (*parts, (math.prod(task.shape) + 1,)), np.float64)
    sums = sums.sum(axis=task.axes) if task.axes else sums
    closed = (*sums.chunks[:-1], *((n,) for n in task.shape))
    return compute_if_local(_blockwise(close, [sums], closed, np.float64))


def _in_memory(arrays: Sequence[Array]) -> bool:
    return all(isinstance(array, np.ndarray | np.generic) for array in arrays)


def _assign(function: Callable[..., FloatArray], *elements: FloatArray, out: FloatArray) -> None:
    out[...] = function(*elements)


def _finish_block(
    finish: Callable[[FloatArray, FloatArray], FloatArray], shape: tuple[int, ...], sums: FloatArray
) -> FloatArray:
    return finish(sums[..., :-1], sums[..., -1:]).reshape((*sums.shape[:-1], *shape))


def _common_chunks(
    arrays: Sequence[Array], element_ndim: int, *, merged: tuple[int, ...]
) -> tuple[tuple[int, ...], ...]:
    """Choose chunks of whole elements, near the input's, with small ones along `merged` joined."""
    from dask.array.core import normalize_chunks

    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    lazy = [array for array in arrays if not isinstance(array, np.ndarray)]
    given = tuple(
        next((array.chunks[axis] for array in lazy if array.shape[axis] == length), (length,))
        for axis, length in enumerate(shape)
    )
    split = len(shape) - element_ndim
    # Joining the pieces of an element enlarges blocks, so the other axes may have to give way.
    joined = any(len(sizes) > 1 for sizes in given[split:])
    wanted = ["auto" if joined or axis in merged else given[axis] for axis in range(split)]
    return tuple(
        normalize_chunks(
            (*wanted, *shape[split:]), shape, CHUNK_BYTES, np.float64, previous_chunks=given
        )
    )


def _map_blocks(
    task: Callable[[Sequence[FloatArray], tuple[int, ...]], FloatArray],
    arrays: Sequence[Array],
    chunks: tuple[tuple[int, ...], ...],
    result_chunks: tuple[tuple[int, ...], ...],
    dtype: DTypeLike,
) -> Array:
    """Run ``task(blocks, their position)`` on every block."""
    import dask.array

    blocked = [
        dask.array.asarray(array).rechunk(
            tuple(sizes if n != 1 else (1,) for sizes, n in zip(chunks, array.shape, strict=True))
        )
        for array in arrays
    ]
    offsets = [np.cumsum((0, *sizes[:-1])).tolist() for sizes in chunks]
    return _blockwise(partial(_run_block, task, offsets), blocked, result_chunks, dtype)


def _run_block(
    task: Callable[[Sequence[FloatArray], tuple[int, ...]], FloatArray],
    offsets: list[list[int]],
    *blocks: FloatArray,
    block_id: tuple[int, ...],
) -> FloatArray:
    origin = tuple(starts[i] for starts, i in zip(offsets, block_id, strict=False))
    return task([np.asarray(block) for block in blocks], origin)


def _blockwise(
    function: Callable[..., FloatArray],
    arrays: Sequence[Array],
    chunks: tuple[tuple[int, ...], ...],
    dtype: DTypeLike,
) -> Array:
    """Map blocks to blocks of `chunks`; unchunked axes at the end may come or go."""
    import dask.array

    before, after = arrays[0].ndim, len(chunks)
    return dask.array.map_blocks(
        function,
        *arrays,
        chunks=chunks,
        drop_axis=list(range(after, before)),
        new_axis=list(range(before, after)) or None,
        meta=np.empty((0,) * after, dtype),
    )
