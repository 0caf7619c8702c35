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


def expand(
    design: Any,
    coefficients: Any,
    *,
    finish: Finish | None = None,
    element_ndim: int = 0,
    chunks: Any = None,
    lazy: bool = False,
    out: Any = None,
) -> Any:
    """Compute ``design @ coefficients`` and finish each element.

    Parameters
    ----------
    design : Evaluation or CSR array, shape (m, L)
    coefficients : NumPy or Dask array, shape (L, *shape)
        A cell that is NaN here is NaN in every row of the result.
    finish : callable, optional
        Applied to whole elements, shape (..., size).
    element_ndim : int
        How many trailing axes form one element.
    chunks : optional
        Dask chunks of the result by axis number; axes left out are chosen automatically.
    lazy : bool
        Return a Dask array, as also happens with `chunks` or with Dask coefficients.
    out : optional
        An earlier result of the same shape, to write over if the new one is in memory.

    Returns
    -------
    NumPy or Dask array of float64, shape (m, *shape)

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> expand(csr_array([[0.5, 0.5]]), np.array([[1.0, np.nan], [3.0, np.nan]]))
    array([[ 2., nan]])
    """
    design = design if isinstance(design, Evaluation) else Evaluation(design)
    size = math.prod(coefficients.shape[coefficients.ndim - element_ndim :])
    if lazy or chunks is not None or not isinstance(coefficients, np.ndarray):
        multiply = partial(_expand_chunk, finish=finish, size=size)
        return _expand_lazily(design, coefficients, multiply, element_ndim, chunks)
    return _expand_array(design, coefficients, finish=finish, size=size, out=out)


def _expand_array(
    design: Any, coefficients: FloatArray, *, finish: Finish | None, size: int, out: Any = None
) -> FloatArray:
    m, heights = design.shape
    cells = math.prod(coefficients.shape[1:])
    flat = np.ascontiguousarray(coefficients, dtype=np.float64).reshape(heights, cells)
    unknown = np.flatnonzero(np.isnan(flat.sum(axis=0)))
    dense = cells >= 64 and design.matrix.nnz * DENSE_ADVANTAGE >= m * heights
    result = out.reshape(m, cells) if isinstance(out, np.ndarray) else np.empty((m, cells))
    # BLAS wants many rows at once, while a sparse product is copied from an array of its own.
    fewest = 256 if dense else 8
    for run in split_evenly(m, max(budgets.CACHE_VALUES // max(cells, heights * dense), fewest)):
        part = design if run == slice(0, m) else design[run]
        if dense:
            np.matmul(part.matrix.toarray(), flat, out=result[run])
        else:
            result[run] = part.matrix @ flat
            # A sparse product skips the NaN that it has no entry for.
            result[run, unknown] = np.nan
        part.amend(result[run], flat)
    if finish:
        elements = result.reshape(-1, size)
        for run in split_evenly(len(elements), budgets.CACHE_VALUES // (8 * size)):
            elements[run] = finish(elements[run])
    return result.reshape(m, *coefficients.shape[1:])


def _expand_chunk(design: Any, coefficients: FloatArray, **options: Any) -> FloatArray:
    with single_threaded_blas():
        return _expand_array(design, coefficients, **options)


def _expand_lazily(
    design: Any, coefficients: Any, multiply: Callable[..., Any], element_ndim: int, chunks: Any
) -> Any:
    import dask.array
    from dask.array.core import slices_from_chunks
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef

    shape = (design.shape[0], *coefficients.shape[1:])
    wanted = _result_chunks(shape, coefficients, element_ndim, chunks)
    outer_ndim = len(shape) - element_ndim
    whole = (*wanted[:outer_ndim], *[(size,) for size in shape[outer_ndim:]])
    token = uuid.uuid4().hex
    name, source, lazy_inputs = f"expand-{token}", f"tile-{token}", []
    tasks: dict[Any, Any] = {}
    tiles = list(np.ndindex(*map(len, whole[1:])))
    if isinstance(coefficients, np.ndarray):  # as views, where `from_array` would copy them all
        for index, box in zip(tiles, slices_from_chunks(whole[1:]), strict=True):
            tasks[source, 0, *index] = DataNode((source, 0, *index), coefficients[:, *box])
    else:
        lazy_inputs.append(coefficients.rechunk((-1, *whole[1:])))
        source = lazy_inputs[0].name
    stops = np.cumsum(whole[0])
    for slab, (stop, length) in enumerate(zip(stops, whole[0], strict=True)):
        rows = (f"design-{token}", slab)
        tasks[rows] = DataNode(rows, design[stop - length : stop])
        for index in tiles:
            key = (name, slab, *index)
            tasks[key] = Task(key, multiply, TaskRef(rows), TaskRef((source, 0, *index)))
    graph = HighLevelGraph.from_collections(name, tasks, lazy_inputs)
    return dask.array.Array(graph, name, whole, meta=np.empty((0,) * len(shape))).rechunk(wanted)


def in_chunks(values: FloatArray, element_ndim: int, chunks: Any) -> Any:
    """Give responses ``(m, *shape)`` in memory the `chunks` that `expand` takes."""
    import dask.array

    wanted = _result_chunks(values.shape, values[:1], element_ndim, chunks)
    return dask.array.from_array(values, wanted, name=False)


def _result_chunks(
    shape: tuple[int, ...], coefficients: Any, element_ndim: int, chunks: Any
) -> tuple[tuple[int, ...], ...]:
    """Follow the request; otherwise keep the domain as whole as the coefficients allow."""
    outer_ndim = len(shape) - element_ndim
    if isinstance(coefficients, np.ndarray):
        cells = 8 * budgets.TILE_BYTES // (8 * len(coefficients) * math.prod(shape[outer_ndim:]))
        outer = fit_box(shape[1:outer_ndim], cells)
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
