"""What each sample adds to a system, and so what a gap or another weight takes away.

A *shortfall* is the share of its weight that a sample lacks in one cell: 1, or True, in a gap, and
negative where it weighs more than usual.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.tabulation import Design

# Shares of the null space's information: below the first is rounding error, and below the second a
# small residual no longer implies a small error.
_UNDETERMINED, _FRAGILE = 1e-10, 0.02

# Where a cell falls short in this share of the samples, one product with the columns of all is
# quicker than gathering each cell's own.
_CROWDED = 1 / 8


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct shortfalls among some cells, over the `samples` that any of them lacks.

    Attributes
    ----------
    stored, places
        A row for each pattern, in which a gap may be a single bit, and the samples' places in it.
    counts
        How many samples fall short in each pattern.
    """

    stored: np.ndarray
    places: IntArray
    samples: IntArray
    counts: IntArray
    of_cell: IntArray

    @classmethod
    def of_gaps(cls, bits: np.ndarray, rows: IntArray) -> Self:
        """Group cells by their gaps, packed along all samples. Those in use are at `rows`."""
        bits, of_cell = _distinct_rows(bits)
        places = np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(bits)))
        counts = np.bitwise_count(bits).sum(axis=1, dtype=np.intp)
        return cls(bits, places, np.searchsorted(rows, places), counts, of_cell)

    @classmethod
    def of_weights(cls, weights: FloatArray) -> Self:
        """Group cells by their weights ``(cells, n)``."""
        places = np.flatnonzero((weights != 1).any(axis=0))
        stored, of_cell = _distinct_rows(1 - weights.take(places if len(places) else [0], axis=1))
        counts = np.count_nonzero(stored, axis=1)
        return cls(stored, np.arange(len(places)), places, counts, of_cell)

    @cached_property
    def cells(self) -> list[IntArray]:
        """The cells that have each pattern."""
        return np.split(np.argsort(self.of_cell, kind="stable"), np.bincount(self.of_cell).cumsum())

    def __getitem__(self, patterns: Any) -> np.ndarray:
        """Return some patterns as ``(patterns, samples)``."""
        rows = self.stored[patterns]
        rows = np.unpackbits(rows, axis=-1).view(bool) if rows.dtype == np.uint8 else rows
        return rows if rows.shape[-1] == len(self.places) else rows.take(self.places, axis=-1)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, IntArray]:
    """Return them in order of appearance, and which of them each row is."""
    numbers: dict[bytes, int] = {}
    index = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
    return rows[np.unique(index, return_index=True)[1]], index


class Lost(NamedTuple):
    """What some cells lack of g samples.

    Attributes
    ----------
    columns, shortfall
        The samples' columns times their root weights, and how far the cells fall short there.
        Either each cell has samples of its own, ``(cells, g, size)`` and ``(cells, 1, g)``, or all
        have the same, ``(g, size)`` and ``(cells, g)``.
    sums
        ``(cells, features)``: the weighted features that they lack.
    """

    columns: FloatArray
    shortfall: FloatArray
    sums: FloatArray


class Shares:
    """The share in a system of each of some `samples`, over which a ``shortfall`` lies."""

    def __init__(self, system: System, samples: IntArray) -> None:
        self.system, self.samples = system, samples
        self._totals = np.concatenate(system.sums)
        self._features = spans([len(sums) for sums in system.sums])
        self._width = system.size + len(self._totals)
        self.has_table = len(samples) * self._width <= budgets.PIECE_VALUES

    @cached_property
    def table(self) -> tuple[FloatArray, FloatArray]:
        """Their columns times their root weights, and their features times their weights."""
        design = self.system.design.take(self.samples)
        pairs = zip(self.system.bases, design.values, strict=True)
        tables = zip(*(basis.tabulate(values) for basis, values in pairs), strict=True)
        columns, features = map(np.hstack, tables)
        columns *= np.sqrt(design.weights)[:, None]
        features *= design.weights[:, None]
        return columns, features

    def batches(self, counts: IntArray, vectors: int = 0) -> Iterator[IntArray]:
        """Group patterns by their `counts` of gaps, so that little is padded.

        Each holds so many `vectors` beside what it has `lost`, or by default a matrix.
        """
        size, is_crowded = self.system.size, counts > _CROWDED * len(self.samples)
        if vectors:
            costs = (np.where(is_crowded, 0, counts) + vectors) * size + len(self.samples)
        else:
            costs = (np.where(is_crowded, len(self.samples), counts) + size) * 4 * size
        order = np.argsort(-counts, kind="stable")
        for alike in (order[is_crowded[order]], order[~is_crowded[order]]):
            while len(alike):
                count = budgets.BATCH_VALUES // max(costs[alike[0]], len(self.samples)) + 1
                yield alike[:count]
                alike = alike[count:]

    def lost(self, shortfall: np.ndarray) -> Lost:
        """List what each row of `shortfall` lacks, from the `table`."""
        from scipy.sparse import csr_array

        (columns, features), is_short = self.table, shortfall != 0
        counts = np.count_nonzero(is_short, axis=1)
        if counts.max() > _CROWDED * len(columns):
            amounts = shortfall.astype(np.float64, copy=False)
            return Lost(columns, amounts, amounts @ features)
        flat, listed = np.flatnonzero(is_short), np.arange(counts.max()) < counts[:, None]
        entries = shortfall.ravel()[flat].astype(np.float64), flat % max(len(columns), 1)
        places, amounts = np.zeros(listed.shape, np.intp), np.zeros(listed.shape)
        amounts[listed], places[listed] = entries
        sums = csr_array((*entries, np.r_[0, counts.cumsum()]), shortfall.shape) @ features
        return Lost(columns.take(places, axis=0), amounts[:, None], sums)

    def products(self, shortfall: np.ndarray) -> tuple[FloatArray, FloatArray]:
        """Sum the column products and the features over what each row lacks."""
        count, size = len(shortfall), self.system.size
        parts: Iterable[tuple[Shares, np.ndarray]] = [(self, shortfall)]
        if not self.has_table:
            needed = np.flatnonzero(shortfall.any(axis=0))
            runs = (
                needed[r] for r in split_evenly(len(needed), budgets.BATCH_VALUES // self._width)
            )
            parts = ((Shares(self.system, self.samples[run]), shortfall[:, run]) for run in runs)
        products, sums = np.zeros((count, size, size)), np.zeros((count, len(self._totals)))
        for shares, own in parts:
            lost = shares.lost(own)
            products += (lost.columns * lost.shortfall.reshape(count, -1, 1)).mT @ lost.columns
            sums += lost.sums
        return products, sums

    def remaining(
        self, lost: FloatArray, shortfall: np.ndarray
    ) -> tuple[list[FloatArray], FloatArray]:
        """Return each term's feature sums, and the mean weight of the samples that are left."""
        counts = np.count_nonzero(shortfall if shortfall.dtype == bool else shortfall == 1, axis=1)
        sums = [self._totals[part] - lost[:, part] for part in self._features]
        return sums, sums[0][:, 0] / (len(self.system.design.weights) - counts)

    def matrices(self, shortfall: np.ndarray) -> tuple[FloatArray, BoolArray]:
        """Return each pattern's matrix, and whether its kernel windows are filled."""
        system, (products, lost) = self.system, self.products(shortfall)
        matrices = np.subtract(system.matrix, products, out=products)
        (sums, unit), supported = self.remaining(lost, shortfall), np.ones(len(lost), bool)
        for basis, part, totals in zip(system.bases, system.parts, sums, strict=True):
            matrices[:, part, part] = basis.block(totals, unit)
            supported &= basis.supported(totals, unit)
        return matrices, supported


def reweighted(system: System, patterns: Patterns, pattern: int) -> System:
    """Sum a pattern's system afresh, which for a large one is quicker than downdating."""
    shares = np.ones(len(system.design.weights))
    shares[patterns.samples] -= patterns[pattern]
    design = Design(system.design.values, system.design.weights * shares)
    return System(system.bases, design.take(np.flatnonzero(shares)))


def soundness(null_space: System, patterns: Patterns) -> tuple[BoolArray, BoolArray]:
    """Tell which patterns leave a least-squares system determined, and which leave it sturdy.

    Each needs some share of the full system's information, in every direction.
    """
    from scipy.linalg import lapack

    sturdy, shares = patterns.counts == 0, Shares(null_space, patterns.samples)
    # The lost part's trace bounds its eigenvalues, which settles most patterns.
    if shares.has_table and not (sturdy.all() or null_space.is_large):
        columns = shares.table[0]
        leverages = np.vecdot(columns @ null_space.inverse, columns).astype(np.float32)
        for run in split_evenly(len(sturdy), budgets.KEPT_VALUES // len(null_space.design.weights)):
            sturdy[run] = np.maximum(patterns[run], False) @ leverages < 1 - _FRAGILE

    def keeps(matrix: FloatArray, share: float) -> bool:
        return not lapack.dpotrf((matrix - share * null_space.matrix).T, overwrite_a=True)[1]

    determined, doubtful = sturdy.copy(), np.flatnonzero(~sturdy)
    for batch in (doubtful[own] for own in shares.batches(patterns.counts[doubtful])):
        if null_space.is_large:
            matrices: Any = (reweighted(null_space, patterns, own).matrix for own in batch)
        else:
            matrices = null_space.matrix - shares.products(patterns[batch])[0]
        for pattern, matrix in zip(batch, matrices, strict=True):
            sturdy[pattern] = keeps(matrix, _FRAGILE)
            determined[pattern] = sturdy[pattern] or keeps(matrix, _UNDETERMINED)
    return determined, sturdy
