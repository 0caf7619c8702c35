"""The first pass: validate, count, and summarise the responses in one read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.inputs.flags import Extremes, Flag, Place
from hsfd.inputs.storage import Storage
from hsfd.streaming.blocks import Block, Reduction, Totals
from hsfd.streaming.deviations import BlockGaps, Deviations, block_moments, merge_moments, own
from hsfd.streaming.passes import operator_columns, reduce_blocks
from hsfd.streaming.responses import Responses

# netCDF's default fill value, 9.97e36, lies above this.
SUSPICIOUS = 1e36

# Outside these magnitudes, squares may underflow in float32 or overflow in its sums.
SINGLE_RANGE = (1e-10, 1e14)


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
    variances : ndarray, shape (elements,)
        Each element's variance over its observed samples, times its measure.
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
    variances: FloatArray
    products: FloatArray | None
    factor: FloatArray | None
    means: FloatArray
    sketch: "Sketch | None"
    missing: BoolArray | None
    gaps: Sequence[BlockGaps]
    present: BoolArray | None = None

    @property
    def variance(self) -> float:
        """The sum of the `variances`."""
        return float(self.variances.sum())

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
    """
    geometry, measure = responses.geometry, responses.measure
    width = len(measure) * geometry.embed(np.zeros((1, geometry.size))).shape[-1]
    sketch = None if factor_width is None or width <= factor_width else Sketch(factor_width, seed)
    exact_width = None if factor_width is None or sketch else width
    inputs = {} if operator is None else {"columns": operator_columns(operator)}
    reduction = Reduction(
        _BlockSummariser(responses.storage, sketch, exact_width),
        sample_inputs=inputs if probed is None else inputs | {"probed": probed},
        rows=4 if operator is None else 4 + operator.shape[0],
        mergers={"moments": merge_moments},
    )
    totals = reduce_blocks(responses, sample_weights, reduction, progress=progress)

    counts, weights, means, squares = totals.by_element["moments"]
    means = means * np.sqrt(measure)[:, None]
    products, factor = totals.by_element.get("products"), totals.by_sample.get("factor")
    missing, gaps = None, [note for note in totals.notes if isinstance(note, BlockGaps)]
    if factor is not None:
        if sketch:
            _fill_sketch(factor, sketch, means, measure, gaps)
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
        observed_by_element=counts[:, 0].astype(np.int64),
        variances=measure * (squares / np.where(weights > 0, weights, 1)).sum(axis=1),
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
    """

    width: int
    seed: int

    def apply(self, values: FloatArray, elements: IntArray) -> FloatArray:
        """Sketch the values ``(s, e, embedded size)`` of some `elements`, into ``(s, width)``."""
        return np.asarray(values.reshape(len(values), -1) @ self.matrix(elements, values.shape[2]))

    def matrix(self, elements: IntArray, size: int, scales: FloatArray | float = 1.0) -> Any:
        """Give the sparse map from the columns of some `elements`, each times its scale."""
        from scipy.sparse import csr_array

        positions = _embedded_columns(elements, size).astype(np.uint64)
        starts = self._hash(2 * (positions // self.width)) >> 1
        buckets = ((positions + starts) % self.width).astype(np.intp)
        signs = np.where(self._hash(2 * positions + 1) >> 63, scales, -scales)
        return csr_array((signs, buckets, np.arange(len(signs) + 1)), (len(signs), self.width))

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
            deviations, notes = self._validate(block)
            embedded = replace(
                deviations,
                reference=block.geometry.embed(deviations.reference),
                values=block.geometry.embed(deviations.values),
            )
            observed = np.full(len(block.samples), len(deviations.reference))
            if deviations.gaps is not None:
                observed -= deviations.gaps.sum(axis=1, dtype=np.int32)
            moments = block_moments(embedded, block.inputs["weights"])
            totals = Totals({"moments": moments}, {"observed": observed}, notes)
            if self.exact_width:
                totals.by_sample["factor"] = _exact_rows(block, embedded, self.exact_width)
            if self.sketch:
                totals.by_sample["factor"] = _sketched_rows(block, embedded, self.sketch)
                notes += embedded.note_gaps(block)
            if (columns := block.inputs.get("columns")) is not None:
                totals.by_element["products"] = deviations.products(columns, fill_gaps=False)
        return totals

    def _validate(self, block: Block) -> tuple[Deviations, list[Any]]:
        """Give the block with its invalid elements missing, its extremes and any first fault."""
        values, geometry = own(block.floats()), block.geometry
        extremes = Extremes.of(values, self.storage, partial(_place, block))
        notes: list[Any] = [extremes]
        largest = max(0, -extremes.low, extremes.high, *map(abs, extremes.sentinels))
        if largest and not SINGLE_RANGE[0] < largest < SINGLE_RANGE[1]:
            values = values.astype(np.float64, copy=False)
        # Any number is valid in a plain geometry, unless it is huge.
        is_sound = geometry.is_plain and largest < SUSPICIOUS
        if not is_sound and (codes := geometry.faults(values)).any():
            index = tuple(map(int, np.unravel_index(np.argmax(codes != 0), codes.shape)))
            sample, cell = _place(block, index)
            notes.append(Fault(sample, cell, int(codes[index])))
            values[codes.any(axis=-1)] = np.nan
        return Deviations.of(own(geometry.encode(values))), notes


def _place(block: Block, index: Place) -> Place:
    row, element, part = index
    return int(block.samples[row]), int(block.elements[element]) * block.geometry.size + part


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
    """Sketch the block with its reference in its gaps, and zeros in its absent elements."""
    samples, _, size = embedded.values.shape
    scales = np.sqrt(block.inputs["measure"][embedded.present]).repeat(size)
    matrix = sketch.matrix(block.elements[embedded.present], size, scales)
    rows = embedded.values.reshape(samples, -1) @ matrix.astype(embedded.values.dtype)
    return np.add(rows, embedded.reference.ravel() @ matrix, order="C")


def _fill_sketch(
    factor: FloatArray,
    sketch: Sketch,
    means: FloatArray,
    measure: FloatArray,
    gaps: Sequence[BlockGaps],
) -> None:
    """Put each element's mean in its gaps. What a block put there varies with the chunking."""
    for note in gaps:
        steps, roots = means[note.elements], np.sqrt(measure[note.elements[note.present], None])
        steps[note.present] -= roots * note.reference
        if steps.any():
            factor[note.samples] += sketch.apply(note.unpack()[..., None] * steps, note.elements)
