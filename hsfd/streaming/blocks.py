"""A reduction, and how it walks an array: by tiles of the domain, and blocks that fit the cache."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, fit_box, split_evenly
from hsfd.geometry import Geometry
from hsfd.streaming.responses import Responses

Arrays: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Block:
    """Some samples of some whole elements. Samples of weight zero never appear.

    Attributes
    ----------
    samples : ndarray of int, shape (s,)
    elements : ndarray of int, shape (e,)
        Increasing positions in the record and in the flattened domain.
    raw : ndarray, shape (s, e, size)
        The values as stored. This may be the user's own memory, so never write to it.
    geometry : Geometry
    inputs : mapping
        This block's part of the reduction's inputs, with ``"weights"`` (s,) and ``"measure"`` (e,).
    """

    samples: IntArray
    elements: IntArray
    raw: np.ndarray
    geometry: Geometry
    inputs: Mapping[str, Any]

    def floats(self) -> FloatArray:
        """Give the values as float64, or as float32 where they are stored and used as such."""
        single = self.geometry.is_plain and self.raw.dtype.str[1:] == "f4"
        return self.raw.astype(np.float32 if single else np.float64, copy=False)

    def encoded(self) -> FloatArray:
        """Give the flat coordinates, shape (s, e, size), NaN where missing. Read only."""
        return self.geometry.encode(self.floats())


@dataclass(frozen=True, eq=False)
class Totals:
    """The result of a reduction, for one block or for many.

    Attributes
    ----------
    by_element : dict of ndarray, each (rows, elements, any)
        Merged over samples and laid side by side over the domain.
    by_sample : dict of ndarray, each (samples, ...)
        Added over the domain and stacked over samples; zero for samples of weight zero.
    notes : list
        Small records that are only collected, in no particular order.
    """

    by_element: Arrays = field(default_factory=dict)
    by_sample: Arrays = field(default_factory=dict)
    notes: list[Any] = field(default_factory=list)


FinishTile: TypeAlias = Callable[[Totals, IntArray], Totals]


@dataclass(frozen=True, eq=False)
class Reduction:
    """A statistic of the responses that can be put together from blocks.

    Attributes
    ----------
    function : callable
        Pure and picklable; maps a `Block` to its `Totals`, with the same keys for every block.
        Large arrays belong in the inputs below, which are cut up once, and not in the function.
    sample_inputs : mapping of ndarray or CSR array, each (n, ...)
        Of samples marked ``"probed"``, whatever their weight, ``by_sample["present"]`` tells
        whether they have any value.
    element_inputs : mapping of ndarray, each (elements, ...)
    rows : int
        About how many numbers per cell ``by_element`` holds; this sets the size of tiles.
    mergers : mapping of callable
        How to merge two values of a ``by_element`` key, where that is not by adding.
    """

    function: Callable[[Block], Totals]
    sample_inputs: Mapping[str, Any] = field(default_factory=dict)
    element_inputs: Mapping[str, Any] = field(default_factory=dict)
    rows: int = 1
    mergers: Mapping[str, Callable[[Any, Any], Any]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Span:
    """Positions along the samples or the elements, and the inputs that go with them."""

    positions: IntArray
    inputs: Mapping[str, Any]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: slice | IntArray) -> "Span":
        if isinstance(index, slice) and index == slice(0, len(self)):
            return self
        inputs = {name: values[index] for name, values in self.inputs.items()}
        return Span(self.positions[index], inputs)


def reduce_array(
    reduction: Reduction,
    geometry: Geometry,
    values: np.ndarray,
    samples: Span,
    elements: Span,
    advance: Callable[[int], object] | None = None,
    into: Arrays | None = None,
) -> Totals:
    """Reduce `values`, of shape (samples, *tile, *element), one block at a time.

    `into` holds the ``by_element`` sums of earlier samples, and is updated in place.
    """
    height = max(budgets.BLOCK_VALUES // (len(elements) * geometry.size), budgets.BLOCK_SAMPLES)
    height = min(height, len(samples), max(8 * budgets.BLOCK_VALUES // geometry.size, 1))
    strips = split_evenly(len(elements), budgets.BLOCK_VALUES // (height * geometry.size))
    totals = Totals(into or {})
    for run in split_evenly(len(samples), height):
        used = samples.inputs["weights"][run] > 0
        if advance:
            advance(len(used) * len(elements))
        if "probed" in samples.inputs:
            probed = run.start + np.flatnonzero(samples.inputs["probed"][run])
            present = ~np.isnan(values[probed]).all(axis=tuple(range(1, values.ndim)))
            total = allocate(totals.by_sample, "present", present, axis=0, length=len(samples))
            total[probed] = present
        if not used.any():
            continue
        rows = run if used.all() else run.start + np.flatnonzero(used)
        down = samples[rows]
        slab = values[rows].reshape(len(down), len(elements), geometry.size)
        is_first = not totals.by_element
        for strip in strips:
            across = elements[strip]
            inputs = {**down.inputs, **across.inputs}
            block = Block(down.positions, across.positions, slab[:, strip], geometry, inputs)
            part = reduction.function(block)
            for name, sums in part.by_element.items():
                total = allocate(totals.by_element, name, sums, axis=1, length=len(elements))
                if is_first:
                    total[:, strip] = sums
                elif name in reduction.mergers:
                    total[:, strip] = reduction.mergers[name](total[:, strip], sums)
                else:
                    total[:, strip] += sums
            for name, sums in part.by_sample.items():
                allocate(totals.by_sample, name, sums, axis=0, length=len(samples))[rows] += sums
            totals.notes.extend(part.notes)
    return totals


def allocate(arrays: Arrays, name: str, part: np.ndarray, *, axis: int, length: int) -> np.ndarray:
    """Give ``arrays[name]``, starting it as zeros like `part` but `length` long on `axis`."""
    if name not in arrays:
        arrays[name] = np.zeros((*part.shape[:axis], length, *part.shape[axis + 1 :]), part.dtype)
    return arrays[name]


@dataclass(frozen=True)
class Tile:
    """A box of whole elements that lies within one chunk of the source."""

    index: tuple[int, ...]  # its place in the grid of tiles
    box: tuple[slice, ...]  # its place in the domain
    chunk: tuple[int, ...]  # the source chunk that holds it
    within: tuple[slice, ...]  # its place in that chunk

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of elements along each outer axis."""
        return tuple(side.stop - side.start for side in self.box)

    def elements(self, outer_shape: Sequence[int]) -> IntArray:
        """List the flat positions of its elements in the domain, in increasing order."""
        flat = np.zeros(1, dtype=np.int64)
        for side, size in zip(self.box, outer_shape, strict=True):
            flat = (flat[:, None] * size + np.arange(side.start, side.stop)).ravel()
        return flat


@dataclass(frozen=True, eq=False)
class Pass:
    """A reduction laid over the responses, ready to be walked in memory or by Dask.

    Its inputs are moved to `samples` and `elements`, so that a task carries only its own part.
    """

    responses: Responses
    reduction: Reduction
    samples: Span
    elements: Span
    finish: FinishTile | None

    @classmethod
    def of(
        cls,
        responses: Responses,
        sample_weights: FloatArray,
        reduction: Reduction,
        finish: FinishTile | None,
    ) -> "Pass":
        """Take the arguments of `reduce_blocks`."""
        n, measure = responses.data.shape[0], responses.measure
        weights = np.asarray(sample_weights, dtype=np.float64)
        if weights.shape != (n,) or not (weights > 0).any():
            raise ValueError(f"Give one weight for each of the {n} samples, at least one positive.")
        samples = Span(np.arange(n), {**reduction.sample_inputs, "weights": weights})
        elements = Span(np.arange(len(measure)), {**reduction.element_inputs, "measure": measure})
        bare = replace(reduction, sample_inputs={}, element_inputs={})
        return cls(responses, bare, samples, elements, finish)

    def tiles(self) -> list[Tile]:
        """Split the chunks of the domain until the sums over each part fit in a tile's budget."""
        data, shape = self.responses.data, self.responses.outer_shape
        chunks = data.chunks[1 : 1 + len(shape)] if self.responses.chunked else [[n] for n in shape]
        cells = min(budgets.TILE_BYTES // (8 * max(self.reduction.rows, 1)), budgets.TILE_CELLS)
        limits = fit_box(list(map(max, chunks)), cells // self.responses.geometry.size)
        axes = []
        for lengths, limit in zip(chunks, limits, strict=True):
            starts = [0, *itertools.accumulate(lengths)]
            sides = [
                (slice(starts[chunk] + run.start, starts[chunk] + run.stop), chunk, run)
                for chunk, length in enumerate(lengths)
                for run in split_evenly(length, limit)
            ]
            axes.append([(index, *side) for index, side in enumerate(sides)])
        if not axes:
            return [Tile((), (), (), ())]
        return [Tile(*zip(*sides, strict=True)) for sides in itertools.product(*axes)]
