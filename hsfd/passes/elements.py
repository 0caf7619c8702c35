"""Functions of whole elements, mapped or summed over NumPy and Dask arrays of any chunking.

All arrays of one call have the same number of axes and broadcast against one another. The last
`element_ndim` axes form an element, which functions see flattened: ``(..., size)``. Each block is
worked through in slabs that fit the cache, so temporaries and checks cost no trips to memory.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hsfd.core.arrays import FloatArray

Array: TypeAlias = Any  # NumPy or Dask
Slab: TypeAlias = tuple[slice, ...]
# Takes a slab (..., size) and the position of its first element in the whole array; may raise.
Check: TypeAlias = Callable[[FloatArray, tuple[int, ...]], None]

_SLAB_VALUES = 2**16
_BLOCK_BYTES = 2**25


def map_elements(function: Callable[..., FloatArray], *arrays: Array, element_ndim: int) -> Array:
    """Apply `function` to whole flattened elements, keeping the shape; lazy for Dask arrays."""
    if all(isinstance(array, np.ndarray) for array in arrays):
        # One call: the function may prefer its own blocking, and small fits skip the probe below.
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return function(*(_flat(array, element_ndim) for array in arrays)).reshape(shape)
    probes = [
        np.ones((1, math.prod(array.shape[array.ndim - element_ndim :])), array.dtype)
        for array in arrays
    ]
    kernel = partial(_assign, function)
    return fill_elements(kernel, arrays, element_ndim=element_ndim, dtype=function(*probes).dtype)


def fill_elements(
    kernel: Callable[..., None],
    arrays: Sequence[Array],
    *,
    element_ndim: int,
    dtype: DTypeLike,
    checks: Sequence[Check] = (),
) -> Array:
    """Fill an array of the broadcast shape by ``kernel(*elements, out=)``, after each check."""
    task = partial(_fill_block, kernel, checks, element_ndim, dtype)
    if all(isinstance(array, np.ndarray) for array in arrays):
        return task(arrays, (0,) * arrays[0].ndim)
    chunks = _common_chunks(arrays, element_ndim, merged=())
    return _map_blocks(task, arrays, chunks, chunks, dtype)


def sum_elements(
    kernel: Callable[..., FloatArray],
    arrays: Sequence[Array],
    weights: Sequence[Array],
    *,
    axes: tuple[int, ...],
    element_ndim: int,
    shape: tuple[int, ...],
    finish: Callable[[FloatArray, FloatArray], FloatArray],
    skip_missing: bool = True,
    checks: Sequence[Check] = (),
) -> Array:
    """Sum ``kernel(*elements)`` times the product of `weights` over `axes`.

    The kernel's elements have the given `shape`, which follows the remaining axes in the float64
    result. That is ``finish(sums (..., size), weight of what was not NaN (..., 1))``.
    """
    operands = [*arrays, *(weights or [np.ones((1,) * arrays[0].ndim)])]
    task = partial(
        _sum_block, kernel, checks, len(arrays), axes, element_ndim, math.prod(shape), skip_missing
    )
    close = partial(_finish_block, finish, shape)
    if all(isinstance(array, np.ndarray) for array in operands):
        return close(task(operands, (0,) * arrays[0].ndim).squeeze(axes))
    chunks = _common_chunks(operands, element_ndim, merged=axes)
    leading = chunks[: len(chunks) - element_ndim]
    parts = [(1,) * len(sizes) if axis in axes else sizes for axis, sizes in enumerate(leading)]
    sums = _map_blocks(task, operands, chunks, (*parts, (math.prod(shape) + 1,)), np.float64)
    sums = sums.sum(axis=axes) if axes else sums
    return _blockwise(close, [sums], (*sums.chunks[:-1], *((n,) for n in shape)), np.float64)


def _assign(function: Callable[..., FloatArray], *elements: FloatArray, out: FloatArray) -> None:
    out[...] = function(*elements)


def _flat(array: FloatArray, element_ndim: int) -> FloatArray:
    split = array.ndim - element_ndim
    return array.reshape(*array.shape[:split], math.prod(array.shape[split:]))


def _slabs(shape: tuple[int, ...], element_ndim: int) -> Iterator[Slab]:
    """Cut the leading axes into runs of about `_SLAB_VALUES` values, in C order."""
    leading = shape[: len(shape) - element_ndim]
    steps = [
        max(1, _SLAB_VALUES // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(leading))
    ]
    return itertools.product(
        *(
            [slice(start, start + step) for start in range(0, length, step)]
            for length, step in zip(leading, steps, strict=True)
        )
    )


def _cut(array: FloatArray, slab: Slab) -> FloatArray:
    """Take a view of a slab, leaving alone the axes along which the array broadcasts."""
    return array[
        (*[s if n > 1 else slice(1) for s, n in zip(slab, array.shape, strict=False)], ...)
    ]


def _read(
    arrays: Sequence[FloatArray],
    checks: Sequence[Check],
    slab: Slab,
    origin: tuple[int, ...],
    element_ndim: int,
) -> list[FloatArray]:
    """Take the checked floating-point elements of one slab from each array."""
    elements = [_flat(_cut(array, slab), element_ndim) for array in arrays]
    elements = [part if part.dtype.char in "fd" else part.astype(np.float64) for part in elements]
    start = tuple([first + part.start for first, part in zip(origin, slab, strict=False)])
    for check, part in zip(checks, elements, strict=False):
        check(part, start)
    return elements


def _fill_block(
    kernel: Callable[..., None],
    checks: Sequence[Check],
    element_ndim: int,
    dtype: DTypeLike,
    arrays: Sequence[FloatArray],
    origin: tuple[int, ...],
) -> FloatArray:
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    # Follow the input's layout where the elements can be flattened without a copy.
    result = np.empty_like(arrays[0], dtype, "K" if element_ndim < 2 else "C", shape=shape)
    for slab in _slabs(shape, element_ndim):
        out = _flat(_cut(result, slab), element_ndim)
        kernel(*_read(arrays, checks, slab, origin, element_ndim), out=out)
    return result


def _sum_block(
    kernel: Callable[..., FloatArray],
    checks: Sequence[Check],
    count: int,
    axes: tuple[int, ...],
    element_ndim: int,
    size: int,
    skip_missing: bool,
    operands: Sequence[FloatArray],
    origin: tuple[int, ...],
) -> FloatArray:
    """Give the sums, and as one more value their weight; summed axes keep length 1."""
    arrays, factors = operands[:count], [_flat(w, element_ndim) for w in operands[count:]]
    shape = np.broadcast_shapes(*(array.shape for array in operands))
    kept = [1 if axis in axes else n for axis, n in enumerate(shape[: len(shape) - element_ndim])]
    result = np.moveaxis(np.zeros((size + 1, *kept)), 0, -1)
    for slab in _slabs(shape, element_ndim):
        values = kernel(*_read(arrays, checks, slab, origin, element_ndim))
        out = _cut(result, slab)
        weights = reduce(np.multiply, [_cut(factor, slab) for factor in factors])
        sums = _contract(values, weights, axes)
        if skip_missing and np.isnan(sums).any():
            missing = np.isnan(values)
            sums = _contract(np.where(missing, 0, values), weights, axes)
            out[..., -1:] += _contract(~missing[..., :1], weights, axes)
        else:
            repeats = math.prod(values.shape[axis] // weights.shape[axis] for axis in axes)
            out[..., -1:] += weights.sum(axis=axes, keepdims=True) * repeats
        out[..., :-1] += sums
    return result


def _contract(values: Array, weights: FloatArray, axes: tuple[int, ...]) -> FloatArray:
    """Take the weighted sum over `axes`, which keep length 1."""
    summed = [values.shape[axis] for axis in axes]
    if not axes or weights.size != math.prod(weights.shape[axis] for axis in axes):
        return (values * weights).sum(axis=axes, keepdims=True)
    # The same weights apply to every other position, so this is a matrix product.
    others = [axis for axis in range(values.ndim) if axis not in axes]
    if weights.size != math.prod(summed):
        weights = np.broadcast_to(weights.transpose(*others, *axes), [1] * len(others) + summed)
    matrix = values.transpose(*axes, *others).reshape(weights.size, -1)
    kept = [1 if axis in axes else n for axis, n in enumerate(values.shape)]
    return (weights.ravel() @ matrix.astype(np.float64, copy=False)).reshape(kept)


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
            (*wanted, *shape[split:]), shape, _BLOCK_BYTES, np.float64, previous_chunks=given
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
