"""Cut the domain into tiles and the samples into slabs, along the source's chunks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsfd.arrays import IntArray

# A slab is the run of samples that one task reads.
SLAB_BYTES = 48 * 2**20

LARGEST_SLAB_BYTES = 512 * 2**20

SLAB_SAMPLES = 2**16

# A tile is the part of the domain that one task sums over.
TILE_BYTES = 16 * 2**20

TILE_CELLS = 2**16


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


def fit_box(shape: Sequence[int], limit: int) -> tuple[int, ...]:
    """Find a box of at most `limit` items (but at least one) that keeps the last axes whole.

    >>> fit_box((180, 360), 1000)
    (2, 360)
    """
    sides = []
    for size in reversed(shape):
        sides.append(max(min(size, limit), 1))
        limit //= sides[-1]
    return tuple(reversed(sides))


def split_evenly(size: int, limit: int) -> list[slice]:
    """Cut ``range(size)`` into the fewest near-equal runs of at most `limit`."""
    count = -(-size // limit)
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def cut_tiles(chunks: Sequence[Sequence[int]], *, size: int, rows: int) -> list[Tile]:
    """Split the chunks of the outer axes until `rows` sums per cell fit in a tile's budget."""
    cells = min(TILE_BYTES // (8 * max(rows, 1)), TILE_CELLS)
    limits = fit_box([max(lengths) for lengths in chunks], cells // size)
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


def group_slabs(
    lengths: Sequence[int], *, sample_bytes: int, sum_bytes: int
) -> list[tuple[range, slice]]:
    """Merge neighbouring chunks along samples; give each slab's chunk numbers and samples."""
    # Every slab emits a full set of sums, so where those are large, short slabs would be slow.
    budget = max(SLAB_BYTES, min(sum_bytes // 4, LARGEST_SLAB_BYTES))
    limit = min(budget // sample_bytes, SLAB_SAMPLES)
    starts = [0, *itertools.accumulate(lengths)]
    edges = [0]
    for chunk in range(1, len(lengths)):
        if starts[chunk + 1] - starts[edges[-1]] > limit:
            edges.append(chunk)
    edges.append(len(lengths))
    return [(range(a, b), slice(starts[a], starts[b])) for a, b in itertools.pairwise(edges)]
