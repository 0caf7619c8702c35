"""One read of all the responses: for any reduction, for an operator, or for some elements."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.streaming.block_moments import BlockGaps, Deviations, pack_along_samples
from hsfd.streaming.blocks import (
    Block,
    Reduction,
    Span,
    Tile,
    Totals,
    allocate,
    cut_tiles,
    reduce_array,
)
from hsfd.streaming.responses import Responses
from hsfd.streaming.scheduling import progress_bar

# In-memory passes over fewer values than this end long before an automatic bar would appear.
QUICK_VALUES = 2**24


def reduce_blocks(
    responses: Responses,
    sample_weights: FloatArray,
    reduction: Reduction,
    *,
    finish: Callable[[Totals, Any], Totals] | None = None,
    progress: bool | None = None,
) -> Totals:
    """Apply a reduction to every block of the responses, reading each chunk once.

    Parameters
    ----------
    responses : Responses
    sample_weights : ndarray, shape (n,)
        Samples of weight zero are passed over.
    reduction : Reduction
    finish : callable, optional
        Maps a tile's ``by_element`` and ``notes``, complete over samples, and the positions of its
        elements to what should be kept of them. It runs where the sums are, and must not change
        its arguments.
    progress : bool, optional

    Returns
    -------
    Totals
        With ``by_element`` arrays of shape (rows, elements, any) and ``by_sample`` ones (n, ...).

    Examples
    --------
    >>> from hsfd.geometry import Geometry
    >>> responses = Responses(np.arange(6.0).reshape(3, 2), Geometry(), np.ones(2), 0)
    >>> def squares(block):
    ...     return Totals({"squares": (block.encoded() ** 2).sum(axis=0, keepdims=True)})
    >>> reduce_blocks(responses, np.ones(3), Reduction(squares)).by_element["squares"].ravel()
    array([20., 35.])
    """
    bare, samples, elements = split_inputs(responses, sample_weights, reduction)
    if responses.chunked:
        from hsfd.streaming.dask_graph import PassGraph

        parts = PassGraph(responses, bare, samples, elements, finish).compute(progress)
    else:
        parts = _reduce_in_memory(responses, bare, samples, elements, finish, progress)

    outer_shape = responses.outer_shape
    totals = Totals()
    for place, part in parts:
        if isinstance(place, slice):
            for name, sums in part.by_sample.items():
                if len(sums) == len(samples) and name not in totals.by_sample:
                    totals.by_sample[name] = np.require(sums, requirements="W")
                else:
                    total = allocate(totals.by_sample, name, sums, axis=0, length=len(samples))
                    total[place] += sums
            continue
        totals.notes.extend(part.notes)
        for name, sums in part.by_element.items():
            total = allocate(totals.by_element, name, sums, axis=1, length=len(elements))
            boxed = total.reshape(len(sums), *outer_shape, sums.shape[2])
            boxed[(slice(None), *place.box)] = sums.reshape(len(sums), *place.shape, sums.shape[2])
    return totals


def split_inputs(
    responses: Responses, sample_weights: FloatArray, reduction: Reduction
) -> tuple[Reduction, Span, Span]:
    """Separate a reduction from its inputs, so that a task carries only its own part of them."""
    n = responses.data.shape[0]
    weights = np.asarray(sample_weights, dtype=np.float64)
    if weights.shape != (n,) or not (weights > 0).any():
        raise ValueError(f"Give one weight for each of the {n} samples, at least one positive.")
    count = math.prod(responses.outer_shape)
    return (
        replace(reduction, sample_inputs={}, element_inputs={}),
        Span(np.arange(n), {**reduction.sample_inputs, "weights": weights}),
        Span(np.arange(count), {**reduction.element_inputs, "measure": responses.measure}),
    )


def _reduce_in_memory(
    responses: Responses,
    reduction: Reduction,
    samples: Span,
    elements: Span,
    finish: Callable[[Totals, Any], Totals] | None,
    progress: bool | None,
) -> Iterator[tuple[Tile | slice, Totals]]:
    geometry, outer_shape = responses.geometry, responses.outer_shape
    tiles = cut_tiles([[size] for size in outer_shape], size=geometry.size, rows=reduction.rows)
    quiet = progress is False or (progress is None and responses.data.size < QUICK_VALUES)
    with nullcontext() if quiet else progress_bar(progress, len(samples) * len(elements)) as bar:
        advance = None if bar is None else bar.update
        for tile in tiles:
            across = elements[tile.elements(outer_shape)]
            values = responses.data[(slice(None), *tile.box)]
            part = reduce_array(reduction, geometry, values, samples, across, advance)
            yield slice(None), part
            yield tile, finish(part, across.positions) if finish else part


Finish: TypeAlias = Callable[[FloatArray, np.ndarray], FloatArray]


def apply_operator(
    responses: Responses,
    sample_weights: FloatArray,
    operator: Any,
    *,
    finish: Finish | None = None,
    rows: int | None = None,
    lazy: bool = False,
    progress: bool | None = None,
) -> Any:
    """Compute ``operator @ encode(data)`` in one read.

    Parameters
    ----------
    responses : Responses
    sample_weights : ndarray, shape (n,)
        A sample of weight zero is ignored, whatever its values.
    operator : ndarray or sparse array, shape (k, n)
        A sparse one is copied unless it is CSC.
    finish : callable, optional
        Without it, an element that is ever missing is NaN. With it, missing values count as zero
        and each tile of t cells becomes ``finish(products, missing)``, of shape (rows, t), where
        `products` is (k, t) and `missing` is the mask packed along samples, (ceil(n / 8), t).
        The bits of ignored samples are zero. It must not change its arguments.
    rows : int, optional
        The number of rows that `finish` returns, if not k.
    lazy : bool
        Return a Dask array. If its sums are too large to hold at once and the source is not
        chunked along the domain, computing it reads the source several times.
    progress : bool, optional

    Returns
    -------
    NumPy or Dask array of float64, shape (k or rows, *shape)

    Examples
    --------
    >>> from hsfd.geometry import Geometry
    >>> responses = Responses(np.array([[1, 2], [3, 6]]), Geometry(), np.ones(2), 0)
    >>> apply_operator(responses, np.ones(2), np.array([[-1.0, 1.0]]))
    array([[2., 4.]])
    """
    k, n = operator.shape
    rows = k if rows is None else rows
    reduction = Reduction(
        partial(_project_block, fill_gaps=finish is not None),
        sample_inputs={"columns": operator_columns(operator)},
        rows=max(k, rows) + (n // 64 if finish else 0),
    )
    finish_tile = partial(_finish_tile, finish, n) if finish else None
    if lazy:
        from hsfd.streaming.dask_chunks import in_sweeps
        from hsfd.streaming.dask_graph import PassGraph

        if responses.chunked:
            responses = replace(
                responses, data=in_sweeps(responses.data, responses.element_ndim, reduction.rows)
            )
        inputs = split_inputs(responses, sample_weights, reduction)
        return PassGraph(responses, *inputs, finish_tile).lazy("products", rows)
    totals = reduce_blocks(
        responses, sample_weights, reduction, finish=finish_tile, progress=progress
    )
    return totals.by_element["products"].reshape(-1, *responses.data.shape[1:])


def read_elements(responses: Responses, elements: IntArray) -> FloatArray:
    """Read some elements of every sample, in one pass.

    Parameters
    ----------
    responses : Responses
    elements : ndarray of int, shape (m,)
        Flat positions over the outer axes, in any order.

    Returns
    -------
    ndarray of float64, shape (n, m, size)
        Flat coordinates, NaN where missing.
    """
    n = responses.data.shape[0]
    distinct, order = np.unique(np.asarray(elements, dtype=np.intp), return_inverse=True)
    slots = np.full(len(responses.measure), -1, dtype=np.int32)
    slots[distinct] = np.arange(len(distinct))
    reduction = Reduction(_pick_elements, element_inputs={"slots": slots})
    picked = np.empty((n, len(distinct), responses.geometry.size))
    for samples, places, values in reduce_blocks(responses, np.ones(n), reduction).notes:
        picked[samples[0] : samples[-1] + 1, places] = values
    return picked if np.array_equal(distinct, elements) else picked[:, order]


def operator_columns(operator: Any) -> Any:
    """Turn a (k, n) operator into an (n, k) array that is quick to cut along samples."""
    return operator.T if isinstance(operator, np.ndarray) else operator.T.tocsr()


def _project_block(block: Block, *, fill_gaps: bool) -> Totals:
    deviations = Deviations.of(block.encoded())
    totals = Totals({"products": deviations.products(block.inputs["columns"], fill_gaps=fill_gaps)})
    if fill_gaps and not deviations.complete.all():
        totals.notes.append(BlockGaps.of(deviations, block.samples, block.elements))
    return totals


def _finish_tile(finish: Finish, n: int, totals: Totals, elements: IntArray) -> Totals:
    k, count, size = totals.by_element["products"].shape
    missing = pack_along_samples(totals.notes, n, elements)
    products = totals.by_element["products"].reshape(k, count * size)
    finished = finish(products, missing.repeat(size, axis=1))
    return Totals({"products": finished.reshape(-1, count, size)})


def _pick_elements(block: Block) -> Totals:
    slots = block.inputs["slots"]
    wanted = slots >= 0
    if not wanted.any():
        return Totals()
    # Samples that the fit ignores are read too, and their values may be invalid.
    with np.errstate(all="ignore"):
        values = block.geometry.encode(block.raw[:, wanted].astype(np.float64))
    return Totals(notes=[(block.samples, slots[wanted], values)])
