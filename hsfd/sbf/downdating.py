"""What each sample adds to a system, and so what a gap or another weight takes away.

A *shortfall* is the share of its weight that a sample lacks in one cell: 1, or True, in a gap, and
negative where it weighs more than usual.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.sbf.estimating_equation import System, spans

# A share of the information above this need not be known exactly.
_PLENTY = 0.1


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
    def _cells(self) -> list[IntArray]:
        return np.split(np.argsort(self.of_cell, kind="stable"), np.bincount(self.of_cell).cumsum())

    def cells(self, pattern: int) -> IntArray:
        """List the cells that have a pattern."""
        return self._cells[pattern]

    def __getitem__(self, patterns: IntArray | slice) -> np.ndarray:
        """Return some patterns as ``(patterns, samples)``."""
        rows = self.stored[patterns]
        rows = np.unpackbits(rows, axis=1).view(bool) if rows.dtype == np.uint8 else rows
        return rows if rows.shape[1] == len(self.places) else rows.take(self.places, axis=1)


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, IntArray]:
    """Return them in order of appearance, and which of them each row is."""
    numbers: dict[bytes, int] = {}
    index = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
    return rows[np.unique(index, return_index=True)[1]], index


def list_gaps(shortfall: np.ndarray) -> tuple[IntArray, FloatArray]:
    """List the places that fall short in each row, and by how much; both are padded with 0."""
    flat = np.flatnonzero(shortfall != 0)
    rows, columns = np.divmod(flat, shortfall.shape[1])
    counts = np.bincount(rows, minlength=len(shortfall))
    listed = np.arange(counts.max()) < counts[:, None]
    places, amounts = np.zeros(listed.shape, np.intp), np.zeros(listed.shape)
    places[listed], amounts[listed] = columns, shortfall.ravel()[flat]
    return places, amounts


def batches(costs: IntArray, budget: int) -> Iterator[IntArray]:
    """Group items of similar cost, so that each group padded to its dearest fits the budget."""
    order = np.argsort(-costs, kind="stable")
    while len(order):
        count = max(budget // costs[order[0]], 1)
        yield order[:count]
        order = order[count:]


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
        return self._tabulate(self.samples)

    def _tabulate(self, samples: IntArray) -> tuple[FloatArray, FloatArray]:
        design = self.system.design.take(samples)
        pairs = zip(self.system.bases, design.values, strict=True)
        tables = zip(*(basis.tabulate(values) for basis, values in pairs), strict=True)
        columns, features = map(np.hstack, tables)
        columns *= np.sqrt(design.weights)[:, None]
        features *= design.weights[:, None]
        return columns, features

    def _at(self, places: IntArray) -> Iterator[FloatArray]:
        if self.has_table:
            return (table.take(places, axis=0) for table in self.table)
        tables = self._tabulate(self.samples[places.ravel()])
        return (table.reshape(*places.shape, -1) for table in tables)

    def batches(self, counts: IntArray) -> Iterator[IntArray]:
        """Group patterns with similar numbers of gaps, as many as `lost` can take at once."""
        costs = np.maximum(counts, self.system.size) * self._width
        return batches(np.maximum(costs, len(self.samples)), budgets.CACHE_VALUES)

    def lost(self, shortfall: np.ndarray) -> tuple[FloatArray, FloatArray]:
        """Sum the column products and the features over what each pattern lacks."""
        (places, amounts), size = list_gaps(shortfall), self.system.size
        products = np.zeros((len(places), size, size))
        sums = np.zeros((len(places), len(self._totals)))
        step = budgets.BATCH_VALUES // (len(places) * self._width)
        for run in split_evenly(places.shape[1], step):
            columns, features = self._at(places[:, run])
            products += (columns * amounts[:, run, None]).mT @ columns
            sums += (amounts[:, None, run] @ features)[:, 0]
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
        system, (products, lost) = self.system, self.lost(shortfall)
        matrices = np.subtract(system.matrix, products, out=products)
        (sums, unit), supported = self.remaining(lost, shortfall), np.ones(len(lost), bool)
        for basis, part, totals in zip(system.bases, system.parts, sums, strict=True):
            matrices[:, part, part] = basis.block(totals, unit)
            supported &= basis.supported(totals, unit)
        return matrices, supported


class Information:
    """The least share of a least-squares system that survives some gaps, in any direction.

    It is 0 where the other samples do not determine the system. A share of 0.1 or more may be
    given as a lower bound.
    """

    def __init__(self, null_space: System, samples: IntArray) -> None:
        self._shares = Shares(null_space, samples)
        self._whiten = np.linalg.inv(np.linalg.cholesky(null_space.matrix))
        self._leverages = None
        if self._shares.has_table:
            whitened = self._shares.table[0] @ self._whiten.T
            self._leverages = np.vecdot(whitened, whitened).astype(np.float32)

    def __call__(self, shortfall: np.ndarray) -> FloatArray:
        """Return the share for each pattern."""
        kept = np.zeros(len(shortfall))
        # The lost part's trace bounds its eigenvalues, which settles most patterns.
        if self._leverages is not None:
            kept[:] = 1 - np.maximum(shortfall, False) @ self._leverages
        doubtful = np.flatnonzero(kept < _PLENTY)
        for batch in self._shares.batches(np.count_nonzero(shortfall[doubtful], axis=1)):
            patterns = doubtful[batch]
            lost = self._whiten @ self._shares.lost(shortfall[patterns])[0] @ self._whiten.T
            # So does its Frobenius norm, more tightly.
            largest = np.linalg.norm(lost, axis=(1, 2))
            close = largest > 1 - _PLENTY
            largest[close] = np.linalg.eigvalsh(lost[close])[:, -1]
            kept[patterns] = 1 - largest
        return kept
