"""The solver by cell, for gaps, weights by cell, robust weights and predictors by cell.

A cell's matrix is the shared terms' matrix, less what its gaps and weights take away, and bordered
by the terms whose predictors are its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.sbf.conjugate_gradients import CROWDED, iterate
from hsfd.sbf.downdating import Information, Patterns, Shares, batches
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.own_terms import OwnColumns

# Shares of the null space's information: below the first is rounding error, and below the second a
# small residual no longer implies a small error.
_UNDETERMINED, _FRAGILE = 1e-10, 0.02

# A factorisation costs about as much as iterating for a cell for each 8 coefficients, or for 12.
_COEFFICIENTS_A_CELL, _FEWEST_CELLS = 8, 12
# Setting up a large system costs about as much as solving it for this many.
_SETTING_UP = 2
# The vectors that an iteration holds for each cell.
_VECTORS = 16

_TOLERANCE, _ROUGHLY = 2e-7, 0.01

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
    is_rough
        Whether two digits will do, as for a pilot fit.
    """

    system: System
    null_space: System
    rows: IntArray
    is_rough: bool = False

    def __call__(self, moments: FloatArray, missing_bits: np.ndarray) -> FloatArray:
        """Return the heights ``(heights, t)``, NaN for a cell that its samples do not determine.

        `moments` is ``Phi' W Y`` with gaps as 0; `missing_bits` is the gaps, packed along samples.
        """
        heights = np.full((moments.shape[1], len(self.system.heights)), np.nan)
        gaps = np.bitwise_count(missing_bits).sum(axis=0, dtype=np.intp)
        cells = np.flatnonzero(len(self.rows) - gaps > parameters(self.null_space))
        if len(cells):
            patterns = Patterns.of_gaps(missing_bits.T[cells], self.rows)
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
        (cells, count, width), totals = responses.shape, weights.sum(axis=1, keepdims=True)
        if not own and (is_uneven := 2 * np.count_nonzero(weights == 1, axis=1) < count).any():
            # Only ratios matter, and the iteration is quickest near the system's own weights.
            mean = totals / np.count_nonzero(weights, axis=1, keepdims=True)
            weights = weights / np.where(is_uneven[:, None], mean, 1)
        patterns, weights = Patterns.of_weights(weights), weights * self.system.design.weights
        weighted = (responses * weights[..., None]).mT
        moments = _times(weighted, self._columns)
        if not own:
            patterns = replace(patterns, of_cell=patterns.of_cell.repeat(width))
            solution = self._solve(moments.reshape(cells * width, -1), patterns)
            return solution.reshape(moments.shape).mT

        # The shared terms are eliminated, once for all cells that have the same weights.
        blocks, supported = _own_blocks(own, weights)
        targets = _stacked([term.cross(weights, responses) for term in own])
        if not len(patterns.samples):
            variances, modes = self._smoother
            is_binned = all(term.bins is not None for term in own)
            modes = modes[:, variances > (_NEGLIGIBLE if is_binned else _ROUNDING)]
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
        solved, shares = np.full(both.shape, np.nan), self._shares(patterns)
        for alike, matrix in self._matrices(patterns, self._kept(patterns) > _UNDETERMINED, shares):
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

    def _kept(self, patterns: Patterns) -> FloatArray:
        """Return the share of the null space's information that each pattern keeps."""
        if not len(patterns.samples):
            return np.ones(len(patterns.counts))
        information = Information(self.null_space, patterns.samples)
        runs = split_evenly(len(patterns.counts), budgets.KEPT_VALUES // len(self.rows))
        return np.concatenate([information(patterns[run]) for run in runs])

    def _shares(self, patterns: Patterns) -> Shares:
        return Shares(self.system, patterns.samples)

    def _solve_apart(self, moments: FloatArray, patterns: Patterns) -> FloatArray:
        """Give each pattern the large system of its own samples, unless many share the work."""
        system, solution = self.system, np.full(moments.shape, np.nan)
        if not system.iterates_for(len(moments) + _SETTING_UP * len(patterns.counts)):
            return self._solve(moments, patterns)
        for pattern in np.flatnonzero(self._kept(patterns) > _UNDETERMINED).tolist():
            lacking = patterns.samples[patterns[pattern : pattern + 1][0]]
            cells = patterns.cells(pattern)
            own = System(
                system.bases, system.design.take(np.delete(np.arange(len(self.rows)), lacking))
            )
            if not own.unsupported():
                solution[cells] = own.matrix_free.solve(moments[cells].T).T
        return solution

    def _solve(self, moments: FloatArray, patterns: Patterns) -> FloatArray:
        """Invert for complete cells, iterate for rare patterns, and factorise for all the rest."""
        system, shares, kept = self.system, self._shares(patterns), self._kept(patterns)
        solution, counts = np.full(moments.shape, np.nan), patterns.counts[patterns.of_cell]
        if (is_complete := counts == 0).any():
            solution[is_complete] = moments[is_complete] @ system.inverse

        # A rough solution must not depend on which other cells are solved with it.
        many = max(system.size / _COEFFICIENTS_A_CELL, _FEWEST_CELLS)
        is_rare = (kept > _FRAGILE) & ((np.bincount(patterns.of_cell) < many) | self.is_rough)
        rare = np.flatnonzero(is_rare[patterns.of_cell] & ~is_complete)
        if shares.has_table and (self.is_rough or len(rare) * many >= _FEWEST_CELLS**2):
            samples, tolerance = len(patterns.samples), _ROUGHLY if self.is_rough else _TOLERANCE
            gathered = np.where(counts[rare] > CROWDED * samples, 0, counts[rare])
            costs = (gathered + _VECTORS) * system.size + samples
            for cells in (rare[batch] for batch in batches(costs, budgets.BATCH_VALUES)):
                shortfall = patterns[patterns.of_cell[cells]]
                solution[cells] = iterate(shares, moments[cells], shortfall, tolerance)

        unsolved = np.bincount(patterns.of_cell, np.isnan(solution[:, 0])) > 0
        for alike, matrix in self._matrices(patterns, unsolved & (kept > _UNDETERMINED), shares):
            solution[alike] = np.linalg.solve(matrix, moments[alike].T).T
        return solution

    def _matrices(
        self, patterns: Patterns, wanted: BoolArray, shares: Shares
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield the cells and the matrix of each wanted pattern whose kernel windows are filled."""
        chosen = np.flatnonzero(wanted)
        for batch in shares.batches(patterns.counts[chosen]):
            matrices, supported = shares.matrices(patterns[chosen[batch]])
            for place in np.flatnonzero(supported):
                yield patterns.cells(int(chosen[batch[place]])), matrices[place]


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
