"""The first pass: validate, count, and summarise the responses in one read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.inputs.validity import Extremes, Flag, Place, Storage
from hsfd.streaming.block_moments import (
    BlockGaps,
    Deviations,
    block_moments,
    merge_moments,
    note_gaps,
)
from hsfd.streaming.blocks import Block, Reduction, Totals
from hsfd.streaming.passes import multiply_block, operator_columns, reduce_blocks
from hsfd.streaming.responses import Responses

# netCDF's default fill value, 9.97e36, lies above this.
SUSPICIOUS = 1e36

# Mean squares outside this range have underflowed in float32, or may overflow in its sums.
SINGLE_RANGE = (1e-28, 1e30)


@dataclass(frozen=True, order=True)
class Fault:
    """An invalid value: its sample, its flat cell, and its code from `Geometry.faults`."""

    sample: int
    cell: int
    code: int


@dataclass(frozen=True, eq=False)
class Summary:
    """What one read tells about the responses.

    Attributes
    ----------
    fault : Fault or None
        The first invalid value. The other fields treat invalid elements as missing.
    flag : Flag or None
        The first number that stands for a missing value, placed by sample and flat cell.
    value_range : tuple of float
        The least and the greatest value.
    observed_by_sample : ndarray of int, shape (n,)
        Elements that are not missing; 0 for samples of weight zero.
    observed_by_element : ndarray of int, shape (elements,)
        Samples of positive weight in which the element is not missing.
    variance : float
        The measure-weighted sum of each element's variance over its observed samples.
    products : ndarray, shape (k, *shape), or None
        ``operator @ encode(data)``; NaN in elements that are ever missing.
    factor : ndarray, shape (n, r), or None
        The Gram factor: its rows have the inner products of the centred responses. A gap counts as
        its element's mean, and a sample of weight zero has a row of zeros.
    means : ndarray, shape (elements, embedded size)
        What was subtracted from each column before any sketch.
    sketch : Sketch or None
        How `factor` was sketched, if it was.
    missing, gaps
        Where values are missing: a mask of an exact `factor`, or the blocks' notes for a sketch.
    present : ndarray of bool, shape (n,), or None
        Which of the probed samples have any value.
    """

    fault: Fault | None
    flag: Flag | None
    value_range: tuple[float, float]
    observed_by_sample: IntArray
    observed_by_element: IntArray
    variance: float
    products: FloatArray | None
    factor: FloatArray | None
    means: FloatArray
    sketch: "Sketch | None"
    missing: BoolArray | None
    gaps: Sequence[BlockGaps]
    present: BoolArray | None = None

    @property
    def gappy(self) -> BoolArray:
        """Which elements are observed in some of the samples that have a response, but not all."""
        observed = self.observed_by_element
        return (observed > 0) & (observed < np.count_nonzero(self.observed_by_sample))

    @property
    def coverage(self) -> FloatArray:
        """For each element that is ever observed, the share of those samples in which it is."""
        observed = self.observed_by_element
        return np.asarray(observed[observed > 0] / np.count_nonzero(self.observed_by_sample))


def first_pass(
    responses: Responses,
    sample_weights: FloatArray,
    *,
    probed: BoolArray | None = None,
    operator: Any = None,
    factor_width: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Summary:
    """Validate and summarise the responses in one read.

    Parameters
    ----------
    sample_weights : ndarray, shape (n,)
        A sample of weight zero is ignored, whatever its values.
    probed : ndarray of bool, shape (n,), optional
        Those of them of which to tell whether they have any value.
    operator : ndarray or sparse array, shape (k, n), optional
        Applied to the encoded responses. A sparse one is copied unless it is CSC.
    factor_width : int, optional
        Ask for a Gram factor of at most this many columns.
    seed : int
        Fixes the sketch, if the responses are wider than `factor_width`.

    Examples
    --------
    >>> from hsfd.geometry import Geometry
    >>> responses = Responses(np.array([[1.0, np.nan], [3.0, np.nan]]), Geometry(), np.ones(2), 0)
    >>> found = first_pass(responses, np.ones(2), operator=np.array([[0.5, 0.5]]))
    >>> found.products, found.variance
    (array([[ 2., nan]]), 1.0)
    """
    geometry = responses.geometry
    width = len(responses.measure) * geometry.embed(np.zeros((1, geometry.size))).shape[-1]
    sketch = None if factor_width is None or width <= factor_width else Sketch(factor_width, seed)
    exact = factor_width is not None and sketch is None
    inputs = {} if operator is None else {"columns": operator_columns(operator)}
    reduction = Reduction(
        _BlockSummariser(responses.storage, sketch, width if exact else None),
        sample_inputs=inputs if probed is None else inputs | {"probed": probed},
        rows=4 if operator is None else 4 + operator.shape[0],
        mergers={"moments": merge_moments},
    )
    totals = reduce_blocks(
        responses, sample_weights, reduction, finish=_summarise_moments, progress=progress
    )

    products = totals.by_element.get("products")
    factor = totals.by_sample.get("factor")
    means = totals.by_element["means"][0] * np.sqrt(responses.measure)[:, None]
    missing, gaps = None, [note for note in totals.notes if isinstance(note, BlockGaps)]
    if factor is not None:
        if sketch:
            _fill_sketch(factor, sketch, means, gaps)
            factor -= sample_weights @ factor / np.sum(sample_weights)
        else:
            factor -= means.ravel()
            np.copyto(factor, 0, where=(missing := np.isnan(factor)))
        factor[np.asarray(sample_weights) == 0] = 0
    extremes = Extremes.merged(note for note in totals.notes if isinstance(note, Extremes))
    return Summary(
        fault=min((note for note in totals.notes if isinstance(note, Fault)), default=None),
        flag=extremes.flag(responses.storage),
        value_range=(extremes.low, extremes.high),
        observed_by_sample=totals.by_sample["observed"],
        observed_by_element=totals.by_element["counts"].ravel(),
        variance=float(responses.measure @ totals.by_element["variances"].ravel()),
        products=None if products is None else products.reshape(-1, *responses.data.shape[1:]),
        factor=factor,
        means=means,
        sketch=sketch,
        missing=missing,
        gaps=gaps,
        present=totals.by_sample.get("present"),
    )


@dataclass(frozen=True)
class Sketch:
    """The count sketch: signed sums of columns in `width` buckets keep inner products on average.

    Charikar, Chen and Farach-Colton (2002), "Finding frequent items in data streams".

    A column's sign and bucket depend only on `seed` and its position, so the sketches of any
    partition of the columns add up to the sketch of the whole. Each run of `width` columns fills
    every bucket once, starting from a random one: a fixed start would put a whole meridian in one
    bucket on grids whose rows are a multiple of `width` long.

    Examples
    --------
    >>> row = np.array([[[3.0], [4.0]]])
    >>> float(np.linalg.norm(Sketch(8, seed=0).apply(row, np.arange(2))))
    5.0
    """

    width: int
    seed: int

    def apply(self, values: FloatArray, elements: IntArray) -> FloatArray:
        """Sketch the values ``(s, e, embedded size)`` of some `elements`, into ``(s, width)``."""
        positions = _embedded_columns(elements, values.shape[2])
        matrix = self.matrix(positions, np.ones(len(positions)))
        return np.asarray(matrix @ values.reshape(len(values), -1).T).T

    def matrix(self, positions: IntArray, scales: FloatArray) -> Any:
        """Give the sparse (width, c) matrix that `apply` multiplies by."""
        from scipy.sparse import csc_array

        positions = positions.astype(np.uint64)
        starts = self._hash(2 * (positions // self.width)) >> 1
        buckets = ((positions + starts) % self.width).astype(np.int32)
        signed = np.where(self._hash(2 * positions + 1) >> 63, scales, -scales)
        pointers = np.arange(len(positions) + 1, dtype=np.int32)
        return csc_array((signed, buckets, pointers), shape=(self.width, len(positions)))

    def _hash(self, counters: np.ndarray) -> np.ndarray:
        """Give the SplitMix64 generator's outputs at `counters`, without those in between.

        Steele, Lea and Flood (2014), "Fast splittable pseudorandom number generators".
        """
        state = (counters + np.uint64((int(self.seed) * 2**40 + 1) % 2**64)) * 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        return state ^ (state >> 31)


@dataclass(frozen=True)
class _BlockSummariser:
    """The first pass's function of a block. The Gram factor is sketched, exact or not wanted."""

    storage: Storage
    sketch: Sketch | None
    exact_width: int | None

    def __call__(self, block: Block) -> Totals:
        # Invalid values are found and reported here, so NumPy need not warn about them.
        with np.errstate(all="ignore"):
            # A compact copy stays in the cache, which makes its extremes nearly free.
            values = block.floats().copy(order="K")
            extremes = Extremes.of(values, self.storage, partial(_place, block))
            totals = self._summarise(block, values)
        totals.notes.append(extremes)
        return totals

    def _summarise(self, block: Block, values: FloatArray) -> Totals:
        # Plain values are searched for faults only if their moments look wrong, which is quicker.
        if block.geometry.is_plain:
            deviations = Deviations.of(values, overwrite=True)
            moments = block_moments(deviations, block.inputs["weights"])
            if _looks_sound(deviations, moments):
                return self._totals(block, deviations, deviations, moments)
        block, faults = _without_faults(block)
        deviations = Deviations.of(block.encoded())
        embedded = replace(
            deviations,
            reference=block.geometry.embed(deviations.reference),
            values=block.geometry.embed(deviations.values),
        )
        moments = block_moments(embedded, block.inputs["weights"])
        totals = self._totals(block, deviations, embedded, moments)
        totals.notes.extend(faults)
        return totals

    def _totals(
        self, block: Block, deviations: Deviations, embedded: Deviations, moments: FloatArray
    ) -> Totals:
        observed = np.full(len(block.samples), np.count_nonzero(deviations.present))
        if deviations.gaps is not None:
            observed -= np.count_nonzero(deviations.gaps, axis=1)
        totals = Totals({"moments": moments}, {"observed": observed})
        if "columns" in block.inputs:
            totals.by_element.update(multiply_block(block, deviations).by_element)
        if self.exact_width:
            totals.by_sample["factor"] = _exact_rows(block, embedded, self.exact_width)
        if self.sketch:
            totals.by_sample["factor"] = _sketched_rows(block, embedded, self.sketch)
            totals.notes.extend(note_gaps(block, deviations))
        return totals


def _place(block: Block, index: Place) -> Place:
    row, element, part = index
    return int(block.samples[row]), int(block.elements[element]) * block.geometry.size + part


def _summarise_moments(totals: Totals, elements: IntArray) -> Totals:
    """Turn a tile's merged moments into counts, means and variances."""
    kept = dict(totals.by_element)
    counts, weights, means, squares = kept.pop("moments")
    kept["counts"] = counts[None, :, :1].astype(np.int64)
    kept["means"] = means[None].copy()
    divisors = np.where(weights[:, :1] > 0, weights[:, :1], 1)
    kept["variances"] = (squares.sum(axis=1, keepdims=True) / divisors)[None]
    return Totals(by_element=kept, notes=totals.notes)


def _looks_sound(deviations: Deviations, moments: FloatArray) -> bool:
    """Tell from a block's moments that it holds no huge value, and that its precision sufficed."""
    if not deviations.present.any():
        return True
    spread = moments[3].max() / moments[1].max()
    low, high = SINGLE_RANGE if deviations.values.dtype == np.float32 else (0, SUSPICIOUS)
    precise = low <= spread < high or not deviations.values.any()
    return bool(precise and np.abs(deviations.reference).max() < SUSPICIOUS)


def _without_faults(block: Block) -> tuple[Block, list[Fault]]:
    """Give the block in float64 with its invalid elements missing, and its first fault if any."""
    values = block.raw.astype(np.float64)
    codes = block.geometry.faults(values)
    faults = []
    if codes.any():
        index = tuple(map(int, np.unravel_index(np.argmax(codes != 0), codes.shape)))
        sample, cell = _place(block, index)
        faults.append(Fault(sample, cell, int(codes[index])))
        values[codes.any(axis=-1)] = np.nan
    return replace(block, raw=values), faults


def _embedded_columns(elements: IntArray, width: int) -> IntArray:
    return (elements.astype(np.int64)[:, None] * width + np.arange(width)).ravel()


def _exact_rows(block: Block, embedded: Deviations, width: int) -> FloatArray:
    """Give the block's own columns of the factor, NaN where missing, and zero in all others."""
    values = embedded.values + embedded.reference.astype(np.float64)
    if embedded.gaps is not None:
        values[embedded.gaps] = np.nan
    values = embedded.spread(values, fill=np.nan)
    values *= np.sqrt(block.inputs["measure"])[:, None]
    own = values.reshape(len(values), -1)
    if own.shape[1] == width:
        return own
    rows = np.zeros((len(values), width))
    rows[:, _embedded_columns(block.elements, values.shape[2])] = own
    return rows


def _sketched_rows(block: Block, embedded: Deviations, sketch: Sketch) -> FloatArray:
    """Sketch the block with zeros where it is missing."""
    samples, count, width = embedded.values.shape
    positions = _embedded_columns(block.elements[embedded.present], width)
    scales = np.sqrt(block.inputs["measure"][embedded.present]).repeat(width)
    reference = embedded.reference.astype(np.float64)[None]
    if embedded.gaps is not None:
        reference = reference * ~embedded.gaps[..., None]
    matrix, flat = sketch.matrix(positions, scales), embedded.values.reshape(samples, count * width)
    # The product transposes its operand, which is twice as quick from a strip fresh in the cache.
    strips = split_evenly(samples, max(budgets.STRIP_VALUES // (flat.shape[1] + 1), 64))
    narrow = matrix.astype(flat.dtype, copy=False)
    varying = np.vstack([(narrow @ flat[strip].copy(order="K").T).T for strip in strips])
    return varying + (matrix @ reference.reshape(len(reference), -1).T).T


def _fill_sketch(
    factor: FloatArray, sketch: Sketch, means: FloatArray, gaps: Sequence[BlockGaps]
) -> None:
    """Put each element's mean in its gaps. A block's own mean would vary with the chunking."""
    for note in gaps:
        if means[note.elements].any():
            filling = note.unpack()[..., None] * means[note.elements]
            factor[note.samples] += sketch.apply(filling, note.elements)
