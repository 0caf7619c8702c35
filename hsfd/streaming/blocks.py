"""A reduction, and how it walks an array: by tiles of the domain, and blocks that fit the cache."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, fit_box, split_evenly
from hsfd.geometry import Geometry
from hsfd.streaming.responses import Responses
from hsfd.streaming.scheduling import progress_bar

Arrays: TypeAlias = dict[str, Any]
Box: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Block:
    """Some samples of some whole elements. Samples of weight zero never appear.

    Attributes
    ----------
    samples : ndarray of int, shape (s,)
    elements : ndarray of int, shape (e,)
        Increasing positions in the record and in the flattened domain.
    raw : ndarray, shape (s, e, size)
        The values as stored; read-only, unless they are a copy made for this block.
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
        """Give the flat coordinates, shape (s, e, size), NaN where missing. They may be `raw`."""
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
        Pure and picklable; maps a `Block` to its `Totals`, which the pass may then write to.
        Large arrays belong in the inputs below, which are cut up once, and not in the function.
    sample_inputs : mapping of ndarray or CSR array, each (n, ...)
        Of samples marked ``"probed"``, whatever their weight, ``by_sample["present"]`` tells
        whether they have any value.
    element_inputs : mapping of ndarray, each (elements, ...)
    rows : int
        About how many numbers per cell ``by_element`` holds; this sets the size of tiles.
    mergers : mapping of callable
        How to merge two values of a ``by_element`` key, where that is not by adding.
        Zeros stand for no samples.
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


@dataclass(frozen=True)
class Tile:
    """A box of whole elements that lies within one chunk of the source."""

    index: tuple[int, ...] = ()  # its place in the grid of tiles
    box: Box = ()  # its place in the domain
    chunk: tuple[int, ...] = ()  # the source chunk that holds it
    within: Box = ()  # its place in that chunk

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of elements along each outer axis."""
        return _sides(self.box)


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
    ) -> Self:
        """Take the arguments of `reduce_blocks`."""
        n, measure = responses.data.shape[0], responses.measure
        weights = np.asarray(sample_weights, dtype=np.float64)
        if weights.shape != (n,) or not weights.max(initial=0) > 0:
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
        return [Tile(*zip(*sides, strict=True)) for sides in itertools.product(*axes)]

    def elements_of(self, tile: Tile) -> Span:
        """Give a tile's elements, in increasing order."""
        positions = self.elements.positions.reshape(self.responses.outer_shape)[tile.box].ravel()
        first, count = int(positions[0]), len(positions)
        is_run = positions[-1] - first + 1 == count
        return self.elements[slice(first, first + count) if is_run else positions]

    def walk(self, progress: bool | None) -> Iterator[tuple[Tile | slice, Totals]]:
        """Yield the totals of each tile of data in memory, where the whole record is one slab."""
        data, geometry = self.responses.data, self.responses.geometry
        quiet = progress is False or (progress is None and data.size < budgets.QUICK_VALUES)
        total = int(np.count_nonzero(self.samples.inputs["weights"])) * len(self.elements)

        def shown(block: Block) -> Totals:
            bar.update(len(block.samples) * len(block.elements))
            return self.reduction.function(block)

        reduction = self.reduction if quiet else replace(self.reduction, function=shown)
        bar: Any = nullcontext() if quiet else progress_bar(progress, total)
        with bar:
            for tile in self.tiles():
                across = self.elements_of(tile)
                part = reduce_slab(reduction, geometry, tile, self.samples, across, [data])
                yield slice(None), part
                yield tile, self.finish(part, across.positions) if self.finish else part

    def assemble(self, parts: Iterable[tuple[Tile | slice, Totals]]) -> Totals:
        """Put the tiles' totals in their places in the domain, and the slabs' in the record."""
        totals, n, cells = Totals(), len(self.samples), len(self.elements)
        for place, part in parts:
            if isinstance(place, slice):
                for name, sums in part.by_sample.items():
                    _add(totals.by_sample, name, sums, (place,), n)
                continue
            totals.notes.extend(part.notes)
            for name, sums in part.by_element.items():
                rows, count, width = sums.shape
                if count == cells:
                    totals.by_element[name] = np.require(sums, requirements="W")
                    continue
                if name not in totals.by_element:
                    totals.by_element[name] = np.zeros((rows, cells, width), sums.dtype)
                boxed = totals.by_element[name].reshape(rows, *self.responses.outer_shape, width)
                boxed[:, *place.box] = sums.reshape(rows, *place.shape, width)
        return totals


def reduce_slab(
    reduction: Reduction,
    geometry: Geometry,
    tile: Tile,
    samples: Span,
    elements: Span,
    chunks: Sequence[np.ndarray],
    into: Arrays | None = None,
) -> Totals:
    """Reduce one tile of some `chunks` that follow each other, a block at a time.

    `into` holds the ``by_element`` sums of earlier samples, and is updated in place.
    """
    size = geometry.size
    height = max(budgets.BLOCK_VALUES // (len(elements) * size), budgets.BLOCK_SAMPLES)
    height = min(height, len(samples), max(8 * budgets.BLOCK_VALUES // size, 1))
    strips = boxes(tile.shape, budgets.BLOCK_VALUES // (height * size))
    chunks = [chunk[:, *tile.within] for chunk in chunks]
    for view in chunks:
        view.flags.writeable = False
    totals = Totals(into or {})
    for run in split_evenly(len(samples), height):
        used, parts = samples.inputs["weights"][run] > 0, _rows_of(chunks, run)
        if "probed" in samples.inputs:
            present = samples.inputs["probed"][run].copy()
            present[present] = _has_values(parts, present)
            _add(totals.by_sample, "present", present, (run,), len(samples))
        if not used.any():
            continue
        rows = run if used.all() else run.start + np.flatnonzero(used)
        down, flat = samples[rows], slice(0)
        for strip in strips:
            flat = slice(flat.stop, flat.stop + math.prod(_sides(strip)))
            across, cuts = elements[flat], [part[:, *strip] for part in parts]
            # Chunks are joined block by block, where the copy also brings them into the cache.
            raw = np.concatenate(cuts) if len(cuts) > 1 else cuts[0]
            raw = (raw if rows is run else raw[used]).reshape(len(down), len(across), size)
            inputs = {**down.inputs, **across.inputs}
            block = Block(down.positions, across.positions, raw, geometry, inputs)
            part = reduction.function(block)
            for name, sums in part.by_element.items():
                merge = reduction.mergers.get(name)
                _add(totals.by_element, name, sums, (slice(None), flat), len(elements), merge)
            for name, sums in part.by_sample.items():
                _add(totals.by_sample, name, sums, (rows,), len(samples))
            totals.notes.extend(part.notes)
    return totals


def boxes(shape: Sequence[int], limit: int) -> list[Box]:
    """Cut a shape into boxes of at most `limit` items, which follow each other in C order."""
    return list(itertools.product(*map(split_evenly, shape, fit_box(shape, limit))))


def _sides(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def _rows_of(chunks: Sequence[np.ndarray], run: slice) -> list[np.ndarray]:
    starts = itertools.accumulate(map(len, chunks), initial=0)
    return [
        chunk[max(run.start - start, 0) : run.stop - start]
        for chunk, start in zip(chunks, starts, strict=False)
        if run.start - len(chunk) < start < run.stop
    ]


def _has_values(chunks: Sequence[np.ndarray], wanted: BoolArray) -> BoolArray:
    own = np.split(wanted, np.cumsum([len(chunk) for chunk in chunks[:-1]], dtype=int))
    rows = np.concatenate([chunk[some] for chunk, some in zip(chunks, own, strict=True)])
    return np.asarray(~np.isnan(rows).all(axis=tuple(range(1, rows.ndim))))


def _add(
    totals: Arrays,
    name: str,
    sums: np.ndarray,
    index: tuple[Any, ...],
    length: int,
    merge: Callable[[Any, Any], Any] | None = None,
) -> None:
    """Add `sums` to ``totals[name][index]``, which is `length` long on the last axis indexed."""
    if name in totals and merge:
        totals[name][index] = merge(totals[name][index], sums)
    elif name in totals:
        totals[name][index] += sums
    elif sums.shape[axis := len(index) - 1] == length:
        totals[name] = np.require(sums, requirements="W")
    else:
        totals[name] = np.zeros((*sums.shape[:axis], length, *sums.shape[axis + 1 :]), sums.dtype)
        totals[name][index] = sums
