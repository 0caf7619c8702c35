"""Expand coefficients into one response for each sample: predictions, in memory or in chunks."""

import math
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, fit_box, split_evenly
from hsfd.sbf.evaluation import Evaluation
from hsfd.streaming.scheduling import single_threaded_blas

# BLAS does about this many multiplications in the time that a sparse product takes for one.
DENSE_ADVANTAGE = 12

Finish: TypeAlias = Callable[[FloatArray], FloatArray]


def expand(design: Any, coefficients: Any, **options: Any) -> Any:
    """Return ``design @ coefficients``, ``(m, *shape)``. The `options` are those of `map_slabs`.

    The design is an `Evaluation` or a CSR array. A cell that is NaN in the coefficients
    ``(L, *shape)`` is so in every row.
    """
    design = design if isinstance(design, Evaluation) else Evaluation(design)
    return map_slabs(lambda rows, _, tile: product(rows, tile), design, coefficients, **options)


def product(design: Evaluation, coefficients: FloatArray) -> FloatArray:
    """Do as `expand` does, in memory."""
    (m, heights), cells = design.shape, math.prod(coefficients.shape[1:])
    flat = np.ascontiguousarray(coefficients, dtype=np.float64).reshape(heights, cells)
    is_dense = cells >= 64 and design.matrix.nnz * DENSE_ADVANTAGE >= m * heights
    # BLAS wants many rows at once. A sparse product is slow to fill a large array of its own.
    length = max(budgets.CACHE_VALUES // max(cells, heights * is_dense), 256 if is_dense else 8)
    if m <= length:
        result = (design.matrix.toarray() if is_dense else design.matrix) @ flat
    else:
        result = np.empty((m, cells))
        for run in split_evenly(m, length):
            if is_dense:
                np.matmul(design.matrix[run].toarray(), flat, out=result[run])
            else:
                result[run] = design.matrix[run] @ flat
    # A sparse product skips the NaN that it has no entry for.
    result[:, np.flatnonzero(np.isnan(flat.sum(axis=0)))] = np.nan
    design.amend(result, flat)
    return np.asarray(result).reshape(m, *coefficients.shape[1:])


def map_slabs(
    function: Callable[..., FloatArray],
    design: Any,
    coefficients: Any,
    *arrays: Any,
    element_ndim: int = 0,
    chunks: Any = None,
    lazy: bool = False,
    sums: int = 0,
) -> Any:
    """Join ``function(design[rows], origin, coefficients, *arrays)`` over blocks ``(m, *shape)``.

    A block begins at the position `origin`, and has whole elements. In memory there is just one.

    Parameters
    ----------
    design
        Anything that can be sliced, and whose ``shape`` begins with m.
    coefficients, arrays : NumPy or Dask arrays, shapes (L, *shape) and (m, *shape)
        The second may have length 1 along the axes of an element.
    element_ndim
        How many trailing axes form one element.
    chunks
        Dask chunks of the result by axis number. By default those of the first array that has any.
    lazy
        Return a Dask array, as also happens with `chunks` or with any Dask input.
    sums
        If given, the function returns so many rows instead, which are added up over the slabs.
    """
    chunked = [array for array in arrays if not isinstance(array, np.ndarray)]
    if not (lazy or chunked) and chunks is None and isinstance(coefficients, np.ndarray):
        return function(design, (0,) * coefficients.ndim, coefficients, *arrays)
    import dask.array
    from dask.array.core import slices_from_chunks
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef

    from hsfd.streaming.dask_chunks import in_chunks

    shape, outer = (design.shape[0], *coefficients.shape[1:]), coefficients.ndim - element_ndim
    if chunks is None and chunked:
        chunks = _chunks_like(chunked[0], outer, join=bool(sums))
    wanted = _result_chunks(shape, coefficients, element_ndim, chunks)
    slabs, *across = whole = (*wanted[:outer], *[(size,) for size in shape[outer:]])
    source = in_chunks(coefficients, (-1, *across))
    others = [in_chunks(array, (*whole[:outer], *array.shape[outer:])) for array in arrays]

    # `map_blocks` would fuse lazy coefficients into these tasks, and compute them for every slab.
    token, tasks = uuid.uuid4().hex, dict[Any, Any]()
    name, rows = f"expand-{token}", f"design-{token}"
    for slab, (run,) in enumerate(slices_from_chunks((slabs,))):
        tasks[rows, slab] = DataNode((rows, slab), design[run])
    for index, box in zip(np.ndindex(*map(len, whole)), slices_from_chunks(whole), strict=True):
        keys: list[Any] = [(rows, index[0]), (source.name, 0, *index[1:])]
        keys += [(array.name, *index) for array in others]
        task = partial(_on_block, function, tuple(side.start for side in box))
        tasks[name, *index] = Task((name, *index), task, *map(TaskRef, keys))
    graph = HighLevelGraph.from_collections(name, tasks, [source, *others])
    meta = np.empty((0,) * len(shape))
    if not sums:
        return dask.array.Array(graph, name, whole, meta=meta).rechunk(wanted)
    stacked = dask.array.Array(graph, name, ((sums,) * len(slabs), *across), meta=meta)
    return stacked.reshape(len(slabs), sums, *shape[1:]).sum(axis=0)


def _on_block(function: Callable[..., FloatArray], origin: Any, design: Any, *blocks: Any) -> Any:
    with single_threaded_blas():
        return function(design, origin, *blocks)


def _chunks_like(array: Any, outer: int, *, join: bool) -> dict[int, Any]:
    """Follow an array's chunks along its `outer` axes, making room for whole elements.

    `join` small slabs where each would leave sums as large as itself.
    """
    from dask.array.core import normalize_chunks

    chunks, is_split = array.chunks, max(array.numblocks[outer:], default=1) > 1
    if join or is_split:
        sizes = "auto", *(["auto"] * (outer - 1) if is_split else chunks[1:outer])
        sizes += array.shape[outer:]
        chunks = normalize_chunks(sizes, array.shape, budgets.CHUNK_BYTES, np.float64, chunks)
    return dict(enumerate(chunks[:outer]))


def _result_chunks(
    shape: tuple[int, ...], coefficients: Any, element_ndim: int, chunks: Any
) -> tuple[tuple[int, ...], ...]:
    """Follow the request; otherwise keep the domain as whole as the coefficients allow."""
    outer_ndim = len(shape) - element_ndim
    if isinstance(coefficients, np.ndarray):
        values = max(len(coefficients), 1) * math.prod(shape[outer_ndim:])
        outer = fit_box(shape[1:outer_ndim], budgets.TILE_BYTES // values)
    else:
        outer = coefficients.chunks[1:outer_ndim]
    automatic = dict(enumerate(("auto", *outer, *shape[outer_ndim:])))
    if chunks is None or chunks == "auto":
        chunks = {}
    if isinstance(chunks, dict):
        chunks = automatic | chunks
    try:
        return resolve_chunks(chunks, shape)
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise ValueError(
            "chunks must be 'auto', a positive size, or sizes by dimension such as {'time': 365}."
        ) from error


def resolve_chunks(sizes: Any, shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Turn any Dask specification of a float64 array's chunks into their lengths."""
    from dask.array.core import normalize_chunks

    return tuple(normalize_chunks(sizes, shape, budgets.CHUNK_BYTES, np.float64))
