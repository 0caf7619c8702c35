"""Passes that only apply a linear map to the responses, or pick some of them out."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.streaming.block_moments import Deviations, MissingBits, pack_along_samples
from hsfd.streaming.blocks import Block, Reduction, Totals
from hsfd.streaming.engine import reduce_blocks, split_inputs
from hsfd.streaming.responses import Responses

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
        from hsfd.streaming.graph import PassGraph
        from hsfd.streaming.rereading import in_sweeps

        if responses.chunked:
            responses = in_sweeps(responses, reduction.rows)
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
        totals.notes.append(MissingBits.of(deviations, block.samples, block.elements))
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
