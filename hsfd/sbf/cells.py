"""The solver by cell, for gaps, weights by cell, robust weights and predictors by cell.

A cell's matrix is the shared terms' matrix, less what its gaps and weights take away, and bordered
by the terms whose predictors are its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.conjugate_gradients import Iteration
from hsfd.sbf.downdating import Shares, batches
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.own_terms import OwnColumns

# Shares of the null space's information: below the first is rounding error, and below the second a
# small residual no longer implies a small error.
_UNDETERMINED, _FRAGILE = 1e-10, 0.02

# One factorisation costs about as much as iterating for this many cells.
_COMMON_PATTERN = 12
# Setting up a large system costs about as much as solving it for this many.
_SETTING_UP = 2

_VECTOR_ROWS = 64

_PLENTY = 0.1

# Of the diagonal. It settles a term that one cell's values leave open, and moves nothing else.
_RIDGE = 1e-12

# What the shared terms fit less of is left out of their elimination: the first is rounding error,
# and the second matters less than binning does.
_ROUNDING, _NEGLIGIBLE = 1e-13, 1e-3


@dataclass(frozen=True, eq=False)
class CellSolver:
    """Solves every cell with a system of its own.

    Attributes
    ----------
    system
        The system of the shared terms, on all samples in use.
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
            patterns = _Patterns.of_gaps(missing_bits.T[cells], self.rows)
            solve = self._solve_apart if self.system.is_large else self._solve
            heights[cells] = solve(moments.T[cells], patterns)[:, self.system.heights]
        return heights.T

    def fit(
        self, responses: FloatArray, weights: FloatArray, own: Sequence[OwnColumns] = ()
    ) -> FloatArray:
        """Return the coefficients ``(cells, size, s)`` of the shared terms, and then of the `own`.

        Parameters
        ----------
        responses
            ``(cells, n, s)``, finite. The s columns of a cell share its predictors and weights.
        weights
            ``(cells, n)``, from 0 in a gap to 1. They multiply the system's.
        """
        (cells, _, width), patterns = responses.shape, _Patterns.of_weights(weights)
        weights = weights * self.system.design.weights
        weighted = (responses * weights[..., None]).mT
        moments = _times(weighted, self._columns)
        if not own:
            patterns = replace(patterns, of_cell=patterns.of_cell.repeat(width))
            return (
                self._solve(moments.reshape(cells * width, -1), patterns).reshape(moments.shape).mT
            )

        # The shared terms are eliminated, once for all cells that have the same weights.
        blocks, supported = _own_blocks(own, weights)
        targets = _stacked([term.cross(weights, responses) for term in own])
        if not len(patterns.samples):
            variances, modes = self._smoother
            is_rough = all(term.bins is not None for term in own)
            modes = modes[:, variances > (_NEGLIGIBLE if is_rough else _ROUNDING)]
            borders = _stacked([term.cross(weights, modes) for term in own])
            blocks -= borders @ borders.mT
            targets -= borders @ _times(weighted, modes).mT
            theta = _solved(blocks, targets, supported)
            parts = spans([term.basis.size for term in own])
            explained = sum(term.times(theta[:, p]) for term, p in zip(own, parts, strict=True))
            moments -= _times((explained * weights[..., None]).mT, self._columns)
            return np.concatenate([_times(moments, self.system.inverse).mT, theta], axis=1)
        borders = _stacked([term.cross(weights, self._columns) for term in own])
        both = np.concatenate([moments, borders], axis=1)
        solved = np.full(both.shape, np.nan)
        for alike, matrix in self._matrices(patterns, self._kept(patterns) > _UNDETERMINED):
            found = np.linalg.solve(matrix, both[alike].reshape(-1, len(matrix)).T)
            solved[alike] = found.T.reshape(len(alike), -1, len(matrix))
        shared, loadings = solved[:, :width].mT, solved[:, width:].mT
        supported &= ~np.isnan(shared[:, 0, 0])
        theta = _solved(blocks - borders @ loadings, targets - borders @ shared, supported)
        return np.concatenate([shared - loadings @ theta, theta], axis=1)

    @cached_property
    def _smoother(self) -> tuple[FloatArray, FloatArray]:
        """The eigenvalues of ``Phi M^-1 Phi' W``, and Q such that ``Q Q'`` is ``Phi M^-1 Phi'``."""
        roots = np.sqrt(self.system.design.weights)[:, None]
        q, r = np.linalg.qr(self._columns * roots)
        variances, vectors = np.linalg.eigh(r @ self.system.inverse @ r.T)
        return variances, q @ (vectors * np.sqrt(variances.clip(0))) / roots

    @cached_property
    def _columns(self) -> FloatArray:
        return self.system.columns()

    def _kept(self, patterns: "_Patterns") -> FloatArray:
        """Return the share of the null space's information that each pattern keeps."""
        if not len(patterns.samples):
            return np.ones(len(patterns.counts))
        information = Information(self.null_space, patterns.samples)
        return np.concatenate([information(shortfall) for shortfall in patterns.shortfalls()])

    def _solve_apart(self, moments: FloatArray, patterns: "_Patterns") -> FloatArray:
        """Give each pattern the large system of its own samples, unless many share the work."""
        system, solution = self.system, np.full(moments.shape, np.nan)
        if not system.iterates_for(len(moments) + _SETTING_UP * len(patterns.counts)):
            return self._solve(moments, patterns)
        for pattern in np.flatnonzero(self._kept(patterns) > _UNDETERMINED).tolist():
            lacking = patterns.samples[patterns.shortfall(slice(pattern, pattern + 1))[0]]
            cells = patterns.cells(pattern)
            own = System(
                system.bases, system.design.take(np.delete(np.arange(len(self.rows)), lacking))
            )
            if not own.unsupported():
                solution[cells] = own.matrix_free.solve(moments[cells].T).T
        return solution

    def _solve(self, moments: FloatArray, patterns: "_Patterns") -> FloatArray:
        solution, kept = np.full(moments.shape, np.nan), self._kept(patterns)
        is_rare = (kept > _FRAGILE) & (patterns.cell_counts < _COMMON_PATTERN)
        rare, shares = np.flatnonzero(is_rare[patterns.of_cell]), None
        if len(rare) >= _COMMON_PATTERN:
            shares = Shares(self.system, patterns.samples)
        if shares and shares.table is not None:
            iteration = Iteration(shares, shares.table)
            heights = patterns.counts[patterns.of_cell[rare]] + _VECTOR_ROWS
            costs = np.maximum(heights * moments.shape[1], len(self.rows))
            for batch in batches(costs, budgets.BATCH_VALUES):
                cells = rare[batch]
                shortfall = patterns.shortfall(patterns.of_cell[cells])
                solution[cells] = iteration.solve(moments[cells], shortfall)

        unsolved = np.bincount(patterns.of_cell, np.isnan(solution[:, 0])) > 0
        for alike, matrix in self._matrices(patterns, unsolved & (kept > _UNDETERMINED), shares):
            solution[alike] = np.linalg.solve(matrix, moments[alike].T).T
        return solution

    def _matrices(
        self, patterns: "_Patterns", wanted: BoolArray, shares: Shares | None = None
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield the cells and the matrix of each wanted pattern whose kernel windows are filled."""
        system, chosen = self.system, np.flatnonzero(wanted)
        if not len(patterns.samples):
            yield from ((patterns.cells(pattern), system.matrix) for pattern in chosen.tolist())
            return
        shares = shares or Shares(system, patterns.samples)
        for batch in shares.batches(patterns.counts[chosen]):
            shortfall = patterns.shortfall(chosen[batch])
            products, lost = shares.lost(shortfall)
            matrices = np.subtract(system.matrix, products, out=products)
            sums, unit = shares.remaining(lost, shortfall)
            supported = np.ones(len(batch), bool)
            for basis, part, totals in zip(system.bases, system.parts, sums, strict=True):
                matrices[:, part, part] = basis.block(totals, unit)
                supported &= basis.supported(totals, unit)
            for place in np.flatnonzero(supported):
                yield patterns.cells(int(chosen[batch[place]])), matrices[place]


@dataclass(frozen=True, eq=False)
class _Patterns:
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
        places = np.flatnonzero(weights.min(axis=0) < 1)
        stored, of_cell = _distinct_rows(1 - weights[:, places if len(places) else [0]])
        counts = np.count_nonzero(stored, axis=1)
        return cls(stored, np.arange(len(places)), places, counts, of_cell)

    @cached_property
    def cell_counts(self) -> IntArray:
        """How many cells have each pattern."""
        return np.bincount(self.of_cell)

    @cached_property
    def _cells(self) -> list[IntArray]:
        return np.split(np.argsort(self.of_cell, kind="stable"), self.cell_counts.cumsum())

    def cells(self, pattern: int) -> IntArray:
        """List the cells that have a pattern."""
        return self._cells[pattern]

    def shortfall(self, patterns: IntArray | slice) -> np.ndarray:
        """Return some patterns as ``(patterns, samples)``."""
        rows = self.stored[patterns]
        rows = np.unpackbits(rows, axis=1).view(bool) if rows.dtype == np.uint8 else rows
        return rows.take(self.places, axis=1)

    def shortfalls(self) -> Iterator[np.ndarray]:
        """Yield all patterns, a few at a time."""
        step = max(budgets.KEPT_VALUES // (8 * self.stored.shape[1]), 1)
        for start in range(0, len(self.stored), step):
            yield self.shortfall(slice(start, start + step))


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, IntArray]:
    # Whole rows compare as single strings, where unique(axis=0) would go value by value.
    strings = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    distinct, index = np.unique(strings, return_inverse=True)
    return distinct.view(rows.dtype).reshape(len(distinct), -1), index


def _own_blocks(own: Sequence[OwnColumns], weights: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return the part of each cell's matrix among its own terms, and whether they are supported."""
    blocks, supported = zip(*(term.block(weights) for term in own), strict=True)
    matrices, parts = blocks[0], spans([term.basis.size for term in own])
    if len(own) > 1:
        matrices = np.empty((len(weights), parts[-1].stop, parts[-1].stop))
        for a, b in combinations_with_replacement(range(len(own)), 2):
            block = blocks[a] if a == b else own[a].cross(weights, own[b].columns)
            matrices[:, parts[a], parts[b]], matrices[:, parts[b], parts[a]] = block, block.mT
    diagonal = np.einsum("cii->ci", matrices)
    diagonal *= 1 + _RIDGE
    diagonal[diagonal == 0] = 1  # a level that the cell lacks has no effect there
    return matrices, np.all(supported, axis=0)


def _solved(matrices: FloatArray, targets: FloatArray, supported: BoolArray) -> FloatArray:
    matrices[~supported], targets[~supported] = np.eye(matrices.shape[1]), np.nan
    return np.linalg.solve(matrices, targets)


def _times(rows: FloatArray, matrix: FloatArray) -> FloatArray:
    """Multiply ``(cells, s, k)`` by one matrix in a single product, which `@` would not."""
    return np.tensordot(rows, matrix, 1)


def _stacked(parts: list[FloatArray]) -> FloatArray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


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

    def __call__(self, shortfall: np.ndarray) -> FloatArray:
        """Return the share for each pattern."""
        kept = np.zeros(len(shortfall))
        # The lost part's trace bounds its eigenvalues, which settles most patterns.
        if self._leverages is not None:
            kept[:] = 1 - shortfall @ self._leverages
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
