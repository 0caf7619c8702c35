"""The solver by cell, for gaps, weights by cell, robust weights and predictors by cell.

A cell's matrix is the shared terms' matrix, less what its gaps and weights take away, and bordered
by the terms whose predictors are its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf import symmetric
from hsfd.sbf.conjugate_gradients import VECTORS, iterate
from hsfd.sbf.downdating import Patterns, Shares, reweighted, soundness
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.own_terms import OwnColumns

# A factorisation costs about as much as iterating for a cell for each 8 coefficients, or for 12.
_COEFFICIENTS_A_CELL, _FEWEST_CELLS = 8, 12
# Setting up a large system costs about as much as solving it for this many.
_SETTING_UP = 2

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
        cells = np.flatnonzero(len(self.rows) - gaps > self.null_space.parameters)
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
        cells, count, width = responses.shape
        if (is_uneven := 2 * np.count_nonzero(weights == 1, axis=1) < count).any():
            # Only ratios matter, and the less they differ from the system's own the better.
            mean = weights.sum(axis=1) / np.count_nonzero(weights, axis=1)
            weights = weights / np.where(is_uneven, mean, 1)[:, None]
        patterns, weights = Patterns.of_weights(weights), weights * self.system.design.weights
        if own and not len(patterns.samples):
            return self._fit_complete(responses, weights, own)
        moments = _moments(responses, weights, self._columns)
        if not own:
            patterns = replace(patterns, of_cell=patterns.of_cell.repeat(width))
            solution = self._solve(moments.reshape(cells * width, -1), patterns)
            return solution.reshape(moments.shape).mT

        # The shared terms are eliminated, once for all cells that have the same weights.
        (blocks, supported), borders = (
            _own_blocks(own, weights),
            _cross(own, weights, self._columns),
        )
        both = np.concatenate([moments, borders], axis=1)
        solved, shares = np.full(both.shape, np.nan), Shares(self.system, patterns.samples)
        _factorise(shares, patterns, soundness(self.null_space, patterns)[0], both, solved)
        shared, loadings = solved[:, :width].mT, solved[:, width:].mT
        targets = _cross(own, weights, responses) - borders @ shared
        theta = _solved(
            blocks - borders @ loadings, targets, supported & ~np.isnan(shared[:, 0, 0])
        )
        return np.concatenate([shared - loadings @ theta, theta], axis=1)

    def _fit_complete(
        self, responses: FloatArray, weights: FloatArray, own: Sequence[OwnColumns]
    ) -> FloatArray:
        """Eliminate the shared terms by the leading modes of their hat matrix, which all share."""
        variances, modes = self._smoother
        is_binned = all(term.bins is not None for term in own)
        modes = modes[:, variances > (_NEGLIGIBLE if is_binned else _ROUNDING)]
        (blocks, supported), borders = _own_blocks(own, weights), _cross(own, weights, modes)
        targets = _cross(own, weights, responses) - borders @ _moments(responses, weights, modes).mT
        theta = _solved(blocks - borders @ borders.mT, targets, supported)
        for term, part in zip(own, spans([term.basis.size for term in own]), strict=True):
            responses = responses - term.times(theta[:, part])
        shared = np.tensordot(_moments(responses, weights, self._columns), self.system.inverse, 1)
        return np.concatenate([shared.mT, theta], axis=1)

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

    def _solve_apart(self, moments: FloatArray, patterns: Patterns) -> FloatArray:
        """Give each pattern the large system of its own samples, unless many share the work."""
        system, solution = self.system, np.full(moments.shape, np.nan)
        if not system.iterates_for(len(moments) + _SETTING_UP * len(patterns.counts)):
            return self._solve(moments, patterns)
        for pattern in np.flatnonzero(soundness(self.null_space, patterns)[0]).tolist():
            own, cells = reweighted(system, patterns, pattern), patterns.cells[pattern]
            if not own.unsupported():
                solution[cells] = own.solve(moments[cells].T, iterate=True).T
        return solution

    def _solve(self, moments: FloatArray, patterns: Patterns) -> FloatArray:
        """Invert for complete cells, iterate for rare patterns, and factorise for all the rest."""
        system, (determined, sturdy) = self.system, soundness(self.null_space, patterns)
        shares = Shares(system, patterns.samples)
        solution, counts = np.full(moments.shape, np.nan), patterns.counts[patterns.of_cell]
        if (is_complete := counts == 0).any():
            solution[is_complete] = moments[is_complete] @ system.inverse

        # A rough solution must not depend on which other cells are solved with it.
        many = max(system.size / _COEFFICIENTS_A_CELL, _FEWEST_CELLS)
        is_rare = sturdy & ((np.bincount(patterns.of_cell) < many) | self.is_rough)
        rare = np.flatnonzero(is_rare[patterns.of_cell] & ~is_complete)
        if shares.has_table and (self.is_rough or len(rare) * many >= _FEWEST_CELLS**2):
            tolerance = _ROUGHLY if self.is_rough else _TOLERANCE
            for cells in (rare[own] for own in shares.batches(counts[rare], VECTORS)):
                shortfall = patterns[patterns.of_cell[cells]]
                solution[cells] = iterate(shares, moments[cells], shortfall, tolerance)

        unsolved = np.bincount(patterns.of_cell, np.isnan(solution[:, 0])) > 0
        _factorise(shares, patterns, unsolved & determined, moments, solution)
        return solution


def _factorise(
    shares: Shares, patterns: Patterns, wanted: BoolArray, moments: FloatArray, out: FloatArray
) -> None:
    """Solve for `moments` ``(cells, ..., size)`` in the wanted patterns that fill all windows."""
    chosen = np.flatnonzero(wanted)
    for batch in (chosen[own] for own in shares.batches(patterns.counts[chosen])):
        matrices, supported = shares.matrices(patterns[batch])
        for place in np.flatnonzero(supported):
            own = moments[cells := patterns.cells[batch[place]]]
            solved = symmetric.solver(matrices[place])(own.reshape(-1, own.shape[-1]).T)
            out[cells] = solved.T.reshape(own.shape)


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


def _moments(responses: FloatArray, weights: FloatArray, columns: FloatArray) -> FloatArray:
    """Return ``(cells, s, size)`` in a single product, which `@` would not."""
    return np.tensordot(responses * weights[..., None], columns, (1, 0))


def _cross(own: Sequence[OwnColumns], weights: FloatArray, other: FloatArray) -> FloatArray:
    return np.concatenate([term.cross(weights, other) for term in own], axis=1)
