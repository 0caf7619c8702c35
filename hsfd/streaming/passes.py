"""One read of all the responses: for any reduction, for an operator, or for some elements."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray, as_run
from hsfd.streaming.blocks import Block, FinishTile, Pass, Reduction, Totals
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
        partial(multiply_block, fill_gaps=finish is not None),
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


def multiply_block(block: Block, *, fill_gaps: bool = False) -> Totals:
    """Give a block's share of the operator times Y, for a reduction with the input "columns".

    Gaps make their element NaN, or with `fill_gaps` count as zero and are noted as `BlockGaps`.
    """
    coordinates, columns = block.encoded(), block.inputs["columns"]
    if coordinates.dtype == np.float64 and not np.isnan(coordinates.max()):
        return Totals({"products": _multiply(columns, coordinates)})
    deviations = Deviations.of(own(coordinates))
    notes = deviations.note_gaps(block) if fill_gaps else []
    return Totals({"products": deviations.products(columns, fill_gaps=fill_gaps)}, notes=notes)


def own(values: FloatArray) -> FloatArray:
    """Give a block's values to write over. A compact copy also brings them into the cache."""
    return values if values.flags.writeable else values.copy(order="K")


def _multiply(columns: Any, values: FloatArray) -> FloatArray:
    """Compute ``columns.T @ values``, for values (s, e, size), in their own precision."""
    if isinstance(columns, np.ndarray):
        columns = columns.astype(values.dtype, copy=False)
    products: FloatArray = columns.T @ values.reshape(len(values), -1)
    return products.reshape(columns.shape[1], *values.shape[1:])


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


@dataclass(frozen=True, eq=False)
class Deviations:
    """A block of coordinates as differences from one of its own samples.

    Products of pressures near 101,325 that vary by 1 keep no digits in float32; products of their
    differences do. Elements that are missing throughout the block are left out, and cost nothing.

    Attributes
    ----------
    present : ndarray of bool, shape (e,)
        The p elements that are observed at least once.
    reference : ndarray, shape (p, size)
    values : ndarray, shape (s, p, size)
        Coordinates minus `reference`; zero where missing.
    gaps : ndarray of bool, shape (s, p), or None if there are none
    """

    present: BoolArray
    reference: FloatArray
    values: FloatArray
    gaps: BoolArray | None

    @classmethod
    def of(cls, values: FloatArray) -> Self:
        """Write over coordinates of shape (s, e, size), in which a missing element is NaN."""
        present = ~np.isnan(values[0, :, 0])
        if not present.all():
            present = ~np.isnan(np.fmax.reduce(values[..., 0]))
            values = values.take(np.flatnonzero(present), axis=1, mode="wrap")
        reference, gaps = values[0].copy(), None
        if np.isnan(values.max(initial=0)):
            gaps = np.isnan(values[..., 0])
            late = np.flatnonzero(gaps[0])
            reference[late] = values[gaps[:, late].argmin(axis=0), late]
        values -= reference
        if gaps is not None:
            np.copyto(values, 0, where=gaps[..., None])
        return cls(present, reference, values, gaps)

    def products(self, columns: Any, *, fill_gaps: bool) -> FloatArray:
        """Compute ``columns.T @ coordinates`` in float64, shape (k, e, size).

        Missing values count as zero with `fill_gaps`, and otherwise make their element NaN.
        """
        totals = (np.ones(len(self.values)) @ columns)[:, None, None]
        products = totals * self.reference.astype(np.float64)
        products += _multiply(columns, self.values)
        if self.gaps is not None and fill_gaps:
            gappy = np.flatnonzero(self.gaps.any(axis=0))
            lost = _multiply(columns, self.gaps.take(gappy, axis=1)[..., None] * 1.0)
            products[:, gappy] -= lost * self.reference[gappy]
        elif self.gaps is not None:
            products[:, self.gaps.any(axis=0)] = np.nan
        return self.spread(products, fill=0.0 if fill_gaps else np.nan)

    def spread(self, values: FloatArray, *, fill: float) -> FloatArray:
        """Widen (rows, p, any) to (rows, e, any), with `fill` in the absent elements."""
        if self.present.all():
            return values
        # Gathering is several times faster than assigning through a mask.
        filler = np.full((len(values), 1, values.shape[2]), fill, dtype=values.dtype)
        sources = np.cumsum(self.present) * self.present
        return np.concatenate([filler, values], axis=1).take(sources, axis=1, mode="clip")

    def note_gaps(self, block: Block) -> list["BlockGaps"]:
        """Record where the block is missing: one note, or none if it is complete."""
        affected, bits, reference = ~self.present, None, self.reference[:0].copy()
        if self.gaps is not None:
            affected[self.present] = gappy = self.gaps.any(axis=0)
            bits = np.packbits(self.gaps if gappy.all() else self.gaps.compress(gappy, 1), axis=1)
            reference = self.reference[gappy]
        if not affected.any():
            return []
        # Land recurs in every slab, so its positions are stored as narrowly as they can be.
        positions = block.elements[affected].astype(np.min_scalar_type(block.elements[-1]))
        return [BlockGaps(block.samples, positions, self.present[affected], bits, reference)]


@dataclass(frozen=True, eq=False)
class BlockGaps:
    """Where a block is missing, for those of its elements that are missing anywhere.

    `bits` is the (samples, elements) mask, packed along elements, of those that are `present` in
    some sample, and `reference` is their `Deviations.reference`. The others, such as land, are
    missing throughout and need neither.
    """

    samples: IntArray
    elements: IntArray
    present: BoolArray
    bits: np.ndarray | None
    reference: FloatArray

    def unpack(self) -> BoolArray:
        """Give a mask that broadcasts to (samples, elements)."""
        if self.bits is None:
            return np.ones((len(self.samples), 1), dtype=bool)
        count = int(np.count_nonzero(self.present))
        gaps = np.unpackbits(self.bits, axis=1, count=count).view(bool)
        if self.present.all():
            return gaps
        return gaps.take(np.cumsum(self.present) - 1, axis=1, mode="clip") | ~self.present


def gap_patterns(notes: Iterable[BlockGaps], count: int, elements: IntArray) -> np.ndarray:
    """Give each element's missing samples as bits, shape (ceil(count / 8), elements)."""
    packed = np.zeros((-(-count // 8), len(elements)), dtype=np.uint8)
    for note in notes:
        first, last = note.samples[[0, -1]] // 8
        unpacked = note.unpack()
        mask = np.zeros((8 * (last + 1 - first), unpacked.shape[1]), dtype=bool)
        mask[note.samples - 8 * first] = unpacked
        # This is `np.packbits` along the first axis, several times as fast.
        octets = mask.view(np.uint8).reshape(-1, 8, mask.shape[1])
        bits = np.einsum("b,obe->oe", 128 >> np.arange(8, dtype=np.uint8), octets)
        packed[first : last + 1, np.searchsorted(elements, note.elements)] |= bits
    return packed
