"""The solver by cell: each cell is fitted on the samples that it has."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.conjugate_gradients import Iteration
from hsfd.sbf.downdating import Shares, batches
from hsfd.sbf.system import System

# Shares of the null space's information: below the first is rounding error, and below the second a
# small residual no longer implies a small error.
_UNDETERMINED, _FRAGILE = 1e-10, 0.02

# One factorisation costs about as much as iterating for this many cells.
_COMMON_PATTERN = 12


_VECTOR_ROWS = 64

_PLENTY = 0.1


@dataclass(frozen=True, eq=False)
class GapSolver:
    """Solves every cell of a tile with the system of its own samples.

    Attributes
    ----------
    system
        The system of all samples in use.
    null_space
        That of the terms' unpenalised parts, which says whether some samples determine a fit.
    rows
        Where the system's samples stand among all samples.
    """

    system: System
    null_space: System
    rows: IntArray

    def __call__(self, moments: FloatArray, missing_bits: np.ndarray) -> FloatArray:
        """Return the heights ``(heights, t)``, NaN for a cell that its samples do not determine.

        `moments` is ``Phi' W Y`` with gaps as 0; `missing_bits` is the gaps, packed along samples.
        """
        heights = np.full((moments.shape[1], len(self.system.heights)), np.nan)
        gaps = np.bitwise_count(missing_bits).sum(axis=0, dtype=np.intp)
        cells = np.flatnonzero(len(self.rows) - gaps > parameters(self.null_space))
        if len(cells):
            patterns = _Patterns(missing_bits.T[cells], self.rows)
            heights[cells] = self._solve(moments.T[cells], patterns)[:, self.system.heights]
        return heights.T

    def _solve(self, moments: FloatArray, patterns: "_Patterns") -> FloatArray:
        solution = np.full(moments.shape, np.nan)
        shares = Shares(self.system, patterns.samples)
        information = Information(self.null_space, patterns.samples)
        kept = np.concatenate([information(missing) for missing in patterns.masks()])

        is_rare = (kept > _FRAGILE) & (patterns.cell_counts < _COMMON_PATTERN)
        rare = np.flatnonzero(is_rare[patterns.of_cell])
        if len(rare) >= _COMMON_PATTERN and shares.table is not None:
            iteration = Iteration(shares, shares.table)
            heights = patterns.counts[patterns.of_cell[rare]] + _VECTOR_ROWS
            costs = np.maximum(heights * moments.shape[1], len(self.rows))
            for batch in batches(costs, budgets.BATCH_VALUES):
                cells = rare[batch]
                missing = patterns.mask(patterns.of_cell[cells])
                solution[cells] = iteration.solve(moments[cells], missing)

        unsolved = np.unique(patterns.of_cell[np.isnan(solution[:, 0])])
        unsolved = unsolved[kept[unsolved] > _UNDETERMINED]
        for batch in shares.batches(patterns.counts[unsolved]):
            matrices, supported = _without(shares, patterns.mask(unsolved[batch]))
            for pattern, matrix in zip(
                unsolved[batch][supported], matrices[supported], strict=True
            ):
                alike = patterns.cells(pattern)
                solution[alike] = np.linalg.solve(matrix, moments[alike].T).T
        return solution


class _Patterns:
    """The distinct patterns of gaps among some cells, over the `samples` that any of them lacks."""

    def __init__(self, bits: np.ndarray, rows: IntArray) -> None:
        # Whole rows compare as single strings, where unique(axis=0) would go byte by byte.
        strings = np.ascontiguousarray(bits).view(f"V{bits.shape[1]}").ravel()
        distinct, self.of_cell, self.cell_counts = np.unique(
            strings, return_inverse=True, return_counts=True
        )
        self._bits = distinct.view(np.uint8).reshape(len(distinct), -1)
        self._by_pattern = np.argsort(self.of_cell, kind="stable")
        self._ends = self.cell_counts.cumsum()
        self.counts = np.bitwise_count(self._bits).sum(axis=1, dtype=np.intp)
        self._places = np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(self._bits)))
        self.samples = np.searchsorted(rows, self._places)

    def mask(self, patterns: IntArray | slice) -> BoolArray:
        """Unpack some patterns into ``(patterns, samples)``."""
        return np.unpackbits(self._bits[patterns], axis=1).view(bool).take(self._places, axis=1)

    def cells(self, pattern: int) -> IntArray:
        """List the cells that have a pattern."""
        end = self._ends[pattern]
        return self._by_pattern[end - self.cell_counts[pattern] : end]

    def masks(self) -> Iterator[BoolArray]:
        """Unpack all patterns, a few at a time."""
        step = max(budgets.KEPT_VALUES // (8 * self._bits.shape[1]), 1)
        return (self.mask(slice(start, start + step)) for start in range(0, len(self._bits), step))


def _without(shares: Shares, missing: BoolArray) -> tuple[FloatArray, BoolArray]:
    """Return the matrix of each pattern, and whether its kernel windows are filled."""
    system = shares.system
    products, lost = shares.lost(missing)
    matrices = np.subtract(system.matrix, products, out=products)
    sums, unit = shares.remaining(lost, np.count_nonzero(missing, axis=1))
    supported = np.ones(len(missing), bool)
    for basis, part, totals in zip(system.bases, system.parts, sums, strict=True):
        matrices[:, part, part] = basis.block(totals, unit)
        supported &= basis.supported(totals, unit)
    return matrices, supported


def parameters(null_space: System) -> int:
    """Count the free parameters of a least-squares system, which the samples must outnumber."""
    return 1 + sum(basis.size - 1 for basis in null_space.bases[1:])


class Information:
    """The least share of a least-squares system that survives some gaps, in any direction.

    It is 0 where the other samples do not determine the system. A share of 0.1 or more may be
    given as a lower bound.
    """

    def __init__(self, null_space: System, samples: IntArray) -> None:
        self._shares = Shares(null_space, samples)
        self._whiten = np.linalg.inv(np.linalg.cholesky(null_space.matrix))
        self._leverages = None
        if self._shares.table is not None:
            whitened = self._shares.table[0] @ self._whiten.T
            self._leverages = np.vecdot(whitened, whitened).astype(np.float32)

    def __call__(self, missing: BoolArray) -> FloatArray:
        """Return the share for each pattern of gaps."""
        kept = np.zeros(len(missing))
        # The lost part's trace bounds its eigenvalues, which settles most patterns.
        if self._leverages is not None:
            kept[:] = 1 - missing @ self._leverages
        doubtful = np.flatnonzero(kept < _PLENTY)
        for batch in self._shares.batches(np.count_nonzero(missing[doubtful], axis=1)):
            patterns = doubtful[batch]
            lost = self._whiten @ self._shares.lost(missing[patterns])[0] @ self._whiten.T
            # So does its Frobenius norm, more tightly.
            largest = np.linalg.norm(lost, axis=(1, 2))
            close = largest > 1 - _PLENTY
            largest[close] = np.linalg.eigvalsh(lost[close])[:, -1]
            kept[patterns] = 1 - largest
        return kept
