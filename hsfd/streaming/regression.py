"""The two passes of a least-squares fit to every cell: its sums, and then its residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs.flags import Extremes
from hsfd.inputs.storage import Storage
from hsfd.streaming.blocks import Block, Reduction, Totals
from hsfd.streaming.deviations import BlockGaps, Deviations, block_moments, gap_patterns
from hsfd.streaming.passes import gather_picked, pick_from_block, reduce_blocks, slots_for
from hsfd.streaming.responses import Responses


@dataclass(frozen=True, eq=False)
class RegressionSums:
    """Sums over the observed samples.

    Attributes
    ----------
    products : ndarray, shape (k, cells)
    squares : ndarray, shape (cells,)
        Weighted.
    patterns : ndarray of uint8, shape (patterns, ceil(n / 8))
        The distinct sets of missing samples, packed. Ignored samples are not among them.
    pattern_of : ndarray of int, shape (elements,)
    value_range : tuple of float
    """

    products: FloatArray
    squares: FloatArray
    patterns: np.ndarray
    pattern_of: IntArray
    value_range: tuple[float, float]


@dataclass(frozen=True, eq=False)
class ResidualSums:
    """Sums of the residuals, each times the root of its sample's weight.

    Attributes
    ----------
    squares : ndarray, shape (bins, cells)
    kept_squares : ndarray, shape (cells,)
        Those of the samples that go into `sums`.
    sums : ndarray, shape (units, cells)
    picked : ndarray, shape (n, m, size)
        The flat coordinates of the chosen elements, NaN where missing or ignored.
    fields : ndarray, shape (u, cells)
        Those of the chosen samples.
    """

    squares: FloatArray
    kept_squares: FloatArray
    sums: FloatArray
    picked: FloatArray
    fields: FloatArray


def read_sums(
    responses: Responses, weights: FloatArray, columns: Sequence[Any], *, progress: bool | None
) -> RegressionSums:
    """Compute the weighted ``columns.T @ encode(data)``, and find the gaps, in one read.

    The columns (n, k) come in parts, dense or CSR, with each row times the root of its weight.
    """
    count = len(weights)
    reduction = Reduction(
        partial(_sum_block, responses.storage),
        sample_inputs=_named(columns),
        rows=sum(part.shape[1] for part in columns) + count // 64,
    )
    finish = partial(_collect_patterns, count)
    totals = reduce_blocks(responses, weights, reduction, finish=finish, progress=progress)
    numbers: dict[bytes, int] = {}
    pattern_of = np.empty(len(responses.measure), np.intp)
    extremes = Extremes.merged(note[0] for note in totals.notes)
    while totals.notes:
        _, elements, patterns, index = totals.notes.pop()
        known = [numbers.setdefault(pattern, len(numbers)) for pattern in patterns]
        pattern_of[elements] = np.array(known)[index]
    patterns = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), -1)
    products, squares = totals.by_element["products"], totals.by_element["squares"]
    return RegressionSums(
        products.reshape(len(products), -1),
        squares.ravel(),
        patterns,
        pattern_of,
        (extremes.low, extremes.high),
    )


def read_residuals(
    responses: Responses,
    weights: FloatArray,
    columns: Sequence[Any],
    coefficients: FloatArray,
    bins: Any,
    units: IntArray,
    picks: IntArray,
    rows: IntArray,
    *,
    progress: bool | None,
) -> ResidualSums:
    """Summarise ``encode(data) - columns @ coefficients`` in one read.

    Parameters
    ----------
    columns : sequence
        As for `read_sums`.
    coefficients : ndarray, shape (k, cells)
    bins : CSR array, shape (n, bins)
        Each sample's share in the sums of squares.
    units : ndarray of int, shape (n,)
        Which of the plain sums each sample goes into; -1 for none.
    picks, rows : ndarray of int, shapes (m,) and (u,)
        Distinct elements, and distinct samples, to return whole.
    """
    from scipy.sparse import csr_array

    kept = np.flatnonzero(units >= 0)
    members = csr_array((np.ones(len(kept)), (kept, units[kept])), (len(units), units.max() + 1))
    by_element = coefficients.T.reshape(len(responses.measure), responses.geometry.size, -1)
    places, dtype = np.full(len(units), -1), flat_dtype(responses)
    places[rows] = np.arange(len(rows))
    reduction = Reduction(
        partial(_sum_residuals, dtype),
        sample_inputs=_named(columns) | {"bins": bins, "members": members, "places": places},
        element_inputs={"coefficients": by_element, "slots": slots_for(responses, picks)},
        rows=bins.shape[1] + 1 + members.shape[1],
    )
    totals = reduce_blocks(responses, weights, reduction, progress=progress)
    fields = np.empty((len(rows), len(responses.measure), responses.geometry.size), dtype)
    notes = []
    while totals.notes:
        own, (samples, elements, values) = totals.notes.pop()
        fields[np.ix_(samples, elements)] = values
        notes += own
    picked = gather_picked(responses, len(picks), Totals(notes=notes))
    arrays = *(totals.by_element[name] for name in ("squares", "kept", "sums")), fields
    squares, total, sums, fields = (a.reshape(len(a), coefficients.shape[1]) for a in arrays)
    return ResidualSums(squares, total[0], sums, picked, fields)


def flat_dtype(responses: Responses) -> np.dtype:
    """Return a type that holds the flat coordinates as precisely as the data do."""
    return np.dtype(np.float32 if responses.data.dtype == np.float32 else np.float64)


def _named(columns: Sequence[Any]) -> dict[str, Any]:
    return {f"columns {index}": part for index, part in enumerate(columns) if part.shape[1]}


def _columns(block: Block) -> list[Any]:
    return [part for name, part in block.inputs.items() if name.startswith("columns")]


def _coordinates(block: Block) -> FloatArray:
    return block.geometry.encode(block.raw.astype(np.float64))


def _sum_block(storage: Storage, block: Block) -> Totals:
    # Invalid values spoil the sums, and the caller reports that.
    with np.errstate(all="ignore"):
        deviations = Deviations.of(_coordinates(block))
        roots = np.sqrt(block.inputs["weights"])[:, None]
        parts = (part if (roots == 1).all() else part * roots for part in _columns(block))
        products = np.concatenate([deviations.products(part, fill_gaps=True) for part in parts])
        totals = Totals({"products": products}, notes=deviations.note_gaps(block))
        _, weight, mean, squares = block_moments(deviations, block.inputs["weights"])
        totals.by_element["squares"] = (squares + weight * mean**2)[None]
        totals.notes.append(Extremes.of(block.raw, storage))
    return totals


def _collect_patterns(count: int, totals: Totals, elements: IntArray) -> Totals:
    extremes = Extremes.merged(note for note in totals.notes if isinstance(note, Extremes))
    gaps = [note for note in totals.notes if isinstance(note, BlockGaps)]
    packed = np.ascontiguousarray(gap_patterns(gaps, count, elements).T)
    patterns, index = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
    return Totals(totals.by_element, notes=[(extremes, elements, patterns.tolist(), index)])


def _sum_residuals(dtype: np.dtype, block: Block) -> Totals:
    values, inputs = _coordinates(block), block.inputs
    kept = inputs["places"] >= 0
    field = inputs["places"][kept], block.elements, values[kept].astype(dtype, copy=False)
    notes = [(pick_from_block(block).notes, field)]
    residuals = values.reshape(len(values), -1) * np.sqrt(inputs["weights"])[:, None]
    coefficients = inputs["coefficients"].reshape(residuals.shape[1], -1).T
    for part in _columns(block):
        residuals -= part @ coefficients[: part.shape[1]]
        coefficients = coefficients[part.shape[1] :]
    np.copyto(residuals, 0, where=np.isnan(residuals))
    sums = {"sums": inputs["members"].T @ residuals}
    sums["squares"] = inputs["bins"].T @ np.square(residuals, out=residuals)
    sums["kept"] = (np.diff(inputs["members"].indptr) @ residuals)[None]
    return Totals({k: v.reshape(-1, *values.shape[1:]) for k, v in sums.items()}, notes=notes)
