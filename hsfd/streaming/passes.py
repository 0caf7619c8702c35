"""One read of all the responses: for any reduction, for an operator, or for some elements."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hsfd.arrays import FloatArray, IntArray, as_run
from hsfd.streaming.blocks import Block, FinishTile, Pass, Reduction, Totals
from hsfd.streaming.deviations import Deviations, gap_patterns, multiply, own
from hsfd.streaming.responses import Responses

Finish: TypeAlias = Callable[[FloatArray, np.ndarray], FloatArray]


def reduce_blocks(
    responses: Responses,
    sample_weights: FloatArray,
    reduction: Reduction,
    *,
    finish: FinishTile | None = None,
    progress: bool | None = None,
) -> Totals:
    """Apply a reduction to every block of the responses, reading each chunk once.

    Parameters
    ----------
    sample_weights : ndarray, shape (n,)
        Samples of weight zero are passed over.
    finish : callable, optional
        Maps a tile's ``by_element`` and ``notes``, complete over samples, and the positions of its
        elements to what should be kept of them. It runs where the sums are, and must not change
        its arguments.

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
    plan = Pass.of(responses, sample_weights, reduction, finish)
    if responses.chunked:
        from hsfd.streaming.dask_graph import PassGraph

        return plan.assemble(PassGraph(plan).compute(progress))
    return plan.assemble(plan.walk(progress))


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

    Returns
    -------
    NumPy or Dask array of float64, shape (k or rows, *shape)
    """
    k, n = operator.shape
    rows = k if rows is None else rows
    reduction = Reduction(
        partial(_multiply_block, fill_gaps=finish is not None),
        sample_inputs={"columns": operator_columns(operator)},
        rows=max(k, rows) + (n // 64 if finish else 0),
    )
    finish_tile = partial(_finish_products, finish, n) if finish else None
    if lazy:
        from hsfd.streaming.dask_chunks import in_sweeps
        from hsfd.streaming.dask_graph import PassGraph

        if responses.chunked:
            data = in_sweeps(responses.data, responses.element_ndim, reduction.rows)
            responses = replace(responses, data=data)
        plan = Pass.of(responses, sample_weights, reduction, finish_tile)
        return PassGraph(plan).lazy("products", rows)
    totals = reduce_blocks(
        responses, sample_weights, reduction, finish=finish_tile, progress=progress
    )
    return totals.by_element["products"].reshape(-1, *responses.data.shape[1:])


def operator_columns(operator: Any) -> Any:
    """Turn a (k, n) operator into an (n, k) array that is quick to cut along samples."""
    return operator.T if isinstance(operator, np.ndarray) else operator.T.tocsr()


def _multiply_block(block: Block, *, fill_gaps: bool) -> Totals:
    """Give a block's share of the operator times Y, for a reduction with the input "columns".

    Gaps make their element NaN, or with `fill_gaps` count as zero and are noted as `BlockGaps`.
    """
    coordinates, columns = block.encoded(), block.inputs["columns"]
    if coordinates.dtype == np.float64 and not np.isnan(coordinates.max()):
        return Totals({"products": multiply(columns, coordinates)})
    deviations = Deviations.of(own(coordinates))
    notes = deviations.note_gaps(block) if fill_gaps else []
    return Totals({"products": deviations.products(columns, fill_gaps=fill_gaps)}, notes=notes)


def _finish_products(finish: Finish, n: int, totals: Totals, elements: IntArray) -> Totals:
    k, count, size = totals.by_element["products"].shape
    missing = gap_patterns(totals.notes, n, elements)
    products = totals.by_element["products"].reshape(k, count * size)
    finished = finish(products, missing.repeat(size, axis=1))
    return Totals({"products": finished.reshape(-1, count, size)})


def read_elements(responses: Responses, elements: IntArray) -> FloatArray:
    """Read m elements of every sample in one pass, given their flat positions in any order.

    The result holds flat coordinates in float64, shape (n, m, size), and NaN where missing.
    """
    n = responses.data.shape[0]
    distinct, order = np.unique(np.asarray(elements, dtype=np.intp), return_inverse=True)
    reduction = Reduction(pick_from_block, element_inputs={"slots": slots_for(responses, distinct)})
    picked = gather_picked(
        responses, len(distinct), reduce_blocks(responses, np.ones(n), reduction)
    )
    return picked if np.array_equal(distinct, elements) else picked[:, order]


def slots_for(responses: Responses, elements: IntArray) -> IntArray:
    """Give each element its place among the distinct `elements`, or -1."""
    slots = np.full(len(responses.measure), -1, dtype=np.int32)
    slots[elements] = np.arange(len(elements))
    return slots


def pick_from_block(block: Block) -> Totals:
    """Note the flat coordinates of the elements that have a place in the input "slots"."""
    slots = block.inputs["slots"]
    wanted = slots >= 0
    if not wanted.any():
        return Totals()
    # Samples that the fit ignores may be read too, and their values may be invalid.
    with np.errstate(all="ignore"):
        values = block.geometry.encode(block.raw[:, wanted].astype(np.float64))
    return Totals(notes=[(block.samples, slots[wanted], values)])


def gather_picked(responses: Responses, count: int, totals: Totals) -> FloatArray:
    """Join the notes of `pick_from_block` into (n, count, size), NaN in samples of weight zero."""
    picked = np.full((responses.data.shape[0], count, responses.geometry.size), np.nan)
    for samples, slots, values in totals.notes:
        rows = as_run(samples)  # a run is several times as fast as a list
        picked[(rows, as_run(slots)) if isinstance(rows, slice) else np.ix_(rows, slots)] = values
    return picked
