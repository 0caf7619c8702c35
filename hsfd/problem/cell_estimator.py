"""The fit to whole records, in which each cell has a system of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.problem.records import CellModel, Records
from hsfd.sbf.basis import Basis
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.estimating_equation import require_dense, spans
from hsfd.sbf.own_terms import OwnColumns, OwnTerm
from hsfd.sbf.robust import huber_weights
from hsfd.terms.term import BoundTerm, Tuning

# Reweighting ends once no weight moves by more than this share.
_SETTLED, _MOST_STEPS = 0.02, 15


@dataclass(frozen=True, eq=False)
class CellFit:
    """The fit to the records of e elements.

    Attributes
    ----------
    theta
        ``(e, coefficients, s)``: those of the shared system, and then of each term by cell.
    own
        The terms by cell, at the records' values.
    weights
        ``(e, n)``: those that the loss gave.
    """

    theta: FloatArray
    own: Sequence[OwnColumns]
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class CellEstimator:
    """A `CellModel` at chosen tunings."""

    cells: CellModel
    bases: Sequence[Basis]
    solver: CellSolver
    own: Sequence[OwnTerm]

    @classmethod
    def of(cls, cells: CellModel, tunings: Sequence[Tuning], *, is_rough: bool = False) -> Self:
        """Build the shared terms' system. A rough fit has the drafts' grids, and two digits."""
        if is_rough:
            drafts = [replace(term, candidates=term.draft) for term in cells.model.terms]
            cells = replace(cells, model=replace(cells.model, terms=drafts), is_large=True)
        shared, pairs = cells.shared, list(zip(cells.model.terms, tunings, strict=True))
        system = shared.system([tuning for term, tuning in pairs if term in shared.terms])
        bases = [term.candidates.basis(tuning) for term, tuning in pairs]
        require_dense(sum(basis.size for basis in bases))
        own = [
            OwnTerm(basis, cells.is_large and term.may_pool)
            for basis, term in zip(bases, cells.model.terms, strict=True)
            if term in cells.own
        ]
        return cls(cells, bases, CellSolver(system, shared.null_space, shared.rows, is_rough), own)

    def fits(self, records: Records) -> Iterator[tuple[IntArray, CellFit]]:
        """Fit the elements that have the samples for it, as many at a time as suit the cache."""
        count, needed = records.weights.shape[1], self.cells.parameters
        usable = np.flatnonzero(np.count_nonzero(records.weights, axis=1) > needed)
        is_binned = len(self.own) == 1 and self.own[0].binned
        own, shared = sum(term.basis.size for term in self.own), len(self.solver.system.matrix)
        cost = own * (shared + own + count * (not is_binned)) + count * records.responses.shape[2]
        # Cells of like bandwidths share their tables.
        widenings = [w for term in self.cells.own if (w := records.widening(term)) is not None]
        usable = usable[np.argsort(widenings[0][usable])] if widenings else usable
        is_whole = records.weights.min(axis=1)[usable] == 1
        for alike in (usable[is_whole], usable[~is_whole]):
            for run in split_evenly(len(alike), budgets.CACHE_VALUES // cost):
                yield alike[run], self.fit(records[alike[run]])

    def fit(self, records: Records) -> CellFit:
        """Fit all the records at once; under Huber's loss, reweight each until it settles."""
        fit = latest = self._least_squares(records)
        cells, given = np.arange(len(records)), records
        for _ in range(_MOST_STEPS if self.cells.is_robust else 0):
            squares = self.cells.geometry.square(given.responses - self.fitted(latest))[..., 0]
            sizes = np.sqrt(squares * given.weights * self.cells.model.weights)
            weights = given.weights * huber_weights(sizes, given.weights > 0)
            # A tiny weight still matters in proportion, as its residual is as much larger.
            moves = (np.abs(weights - latest.weights) > _SETTLED * latest.weights).any(axis=1)
            if not moves.any():
                break
            cells, given = (cells, given) if moves.all() else (cells[moves], given[moves])
            latest = self._least_squares(replace(given, weights=weights[moves]))
            fit.theta[cells], fit.weights[cells] = latest.theta, latest.weights
        return fit

    def _least_squares(self, records: Records) -> CellFit:
        own = [
            own.at(records.values[term.name], records.widening(term))
            for own, term in zip(self.own, self.cells.own, strict=True)
        ]
        # Without its mean, a pressure is solved as accurately as an anomaly.
        mean = records.weights[:, None] @ records.responses
        mean /= records.weights.sum(axis=1)[:, None, None]
        theta = self.solver.fit(records.responses - mean, records.weights, own)
        theta[:, :1] += mean
        return CellFit(theta, own, records.weights.copy())

    @cached_property
    def _heights(self) -> dict[BoundTerm, slice]:
        """Where each term's heights stand among the coefficients."""
        bases = dict(zip(self.cells.model.terms, self.bases, strict=True))
        terms = [*self.cells.shared.terms, *self.cells.own]
        parts = zip(terms, spans([1, *(bases[term].size for term in terms)])[1:], strict=True)
        return {term: slice(p.start, p.start + bases[term].heights) for term, p in parts}

    @cached_property
    def _evaluation(self) -> FloatArray:
        return self.solver.system.evaluation()

    def _own_effects(self, fit: CellFit) -> Iterator[FloatArray]:
        for term, columns in zip(self.cells.own, fit.own, strict=True):
            yield columns.effect(fit.theta[:, self._heights[term]])

    def fitted(self, fit: CellFit) -> FloatArray:
        """Return the fitted values, ``(e, n, s)``."""
        heights = fit.theta[:, self.solver.system.heights]
        return sum(self._own_effects(fit), np.tensordot(heights, self._evaluation, (1, 1)).mT)

    def squares(self, fit: CellFit) -> list[FloatArray]:
        """Return each term's mean squared norm over each element's samples."""
        cells, system = self.cells, self.solver.system
        parts = spans([basis.heights for basis in system.bases])[1:]
        shared = (
            np.tensordot(fit.theta[:, self._heights[term]], self._evaluation[:, part], (1, 1)).mT
            for term, part in zip(cells.shared.terms, parts, strict=True)
        )
        weights = fit.weights * cells.model.weights
        weights /= weights.sum(axis=1, keepdims=True)
        effects = zip(self._heights, chain(shared, self._own_effects(fit)), strict=True)
        found = {term: np.vecdot(cells.geometry.square(e)[..., 0], weights) for term, e in effects}
        return [found[term] for term in cells.model.terms]

    def components(self, records: Records, fit: CellFit) -> list[FloatArray]:
        """Read out the intercept and each component, ``(points, e, s)``."""
        found = [fit.theta[:, :1].swapaxes(0, 1)]
        for term, basis in zip(self.cells.model.terms, self.bases, strict=True):
            own = fit.theta[:, self._heights[term]]
            flat = basis.readout(own.swapaxes(0, 1).reshape(basis.heights, -1))
            values = flat.reshape(basis.grids[0].size, -1, len(own), own.shape[2]).copy()
            if term.name in records.ranges:
                # Where the predictor is constant, the grid is one point many times over.
                constant: BoolArray = np.diff(records.ranges[term.name])[:, 0] == 0
                values[:, :, constant] = values[:1, :, constant]
            found.append(values.reshape(basis.points, *values.shape[2:]))
        return found


def out_of_fold_residuals(cells: CellModel, records: Records, folds: IntArray) -> FloatArray:
    """Return ``(n, cells)``: each sample's error under a fit without its fold.

    The model's terms must leave nothing to choose. The result is NaN in a gap.
    """
    estimator = CellEstimator.of(cells, [t.candidates.tunings[0] for t in cells.model.terms])
    residuals = np.full(records.responses.shape, np.nan)
    for held_out in folds == np.unique(folds)[:, None]:
        for some, fit in estimator.fits(replace(records, weights=records.weights * ~held_out)):
            errors = records.responses[some] - estimator.fitted(fit)
            residuals[np.ix_(some, held_out)] = errors[:, held_out]
    residuals[records.weights == 0] = np.nan
    return np.hstack(list(residuals))
