"""The fit to whole records, in which each cell has a system of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.problem.records import CellModel, Records
from hsfd.sbf.basis import Basis
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.estimating_equation import require_dense, spans
from hsfd.sbf.own_terms import OwnTerm
from hsfd.sbf.robust import reweighted
from hsfd.terms.term import Tuning


@dataclass(frozen=True, eq=False)
class CellFit:
    """The fit to some records: the heights of the intercept and of each term, ``(e, heights, s)``.

    `effects` are theirs at the samples, ``(e, n, s)``, and `weights` those that the loss gave.
    """

    heights: list[FloatArray]
    effects: list[FloatArray]
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class CellEstimator:
    """A `CellModel` at chosen tunings."""

    cells: CellModel
    bases: Sequence[Basis]
    solver: CellSolver
    own: Sequence[OwnTerm]

    @classmethod
    def of(cls, cells: CellModel, tunings: Sequence[Tuning]) -> Self:
        """Build the shared terms' system."""
        shared, pairs = cells.shared, list(zip(cells.model.terms, tunings, strict=True))
        system = shared.system([tuning for term, tuning in pairs if term in shared.terms])
        bases = [term.candidates.basis(tuning) for term, tuning in pairs]
        require_dense(sum(basis.size for basis in bases))
        own = [
            OwnTerm(basis, cells.is_large and term.may_pool)
            for basis, term in zip(bases, cells.model.terms, strict=True)
            if term in cells.own
        ]
        return cls(cells, bases, CellSolver(system, shared.null_space, shared.rows), own)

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
        """Fit all the records at once."""
        weights = records.weights
        if self.cells.is_robust:
            weights = reweighted(
                lambda cells, trial: self._misfit(replace(records[cells], weights=trial)),
                weights,
                np.sqrt(weights * self.cells.model.weights),
            )
        return self._least_squares(replace(records, weights=weights))

    def _misfit(self, records: Records) -> FloatArray:
        """Return the norms ``(e, n)`` of the residuals."""
        residuals = records.responses - sum(self._least_squares(records).effects)
        return np.sqrt(self.cells.geometry.square(residuals)[..., 0])

    def _least_squares(self, records: Records) -> CellFit:
        system, terms = self.solver.system, self.cells.own
        columns = [
            own.at(records.values[term.name], records.widening(term))
            for own, term in zip(self.own, terms, strict=True)
        ]
        # Without its mean, a pressure is solved as accurately as an anomaly.
        mean = (records.weights / records.weights.sum(axis=1, keepdims=True))[:, None]
        mean = mean @ records.responses
        theta = self.solver.fit(records.responses - mean, records.weights, columns)
        theta[:, :1] += mean
        bases = [*system.bases, *(own.basis for own in self.own)]
        parts = zip(spans([basis.size for basis in bases]), bases, strict=True)
        heights = [theta[:, part][:, : basis.heights] for part, basis in parts]
        pairs = zip(self._evaluations, heights, strict=False)
        effects = [np.tensordot(own, table, (1, 1)).mT for table, own in pairs]
        effects += [c.effect(own) for c, own in zip(columns, heights[len(effects) :], strict=True)]
        solved = [*self.cells.shared.terms, *terms]
        order = [0, *(1 + solved.index(term) for term in self.cells.model.terms)]
        return CellFit([heights[j] for j in order], [effects[j] for j in order], records.weights)

    @cached_property
    def _evaluations(self) -> list[FloatArray]:
        pairs = zip(self.solver.system.bases, self.solver.system.design.values, strict=True)
        return [basis.evaluation(values) for basis, values in pairs]

    def components(self, records: Records, fit: CellFit) -> list[FloatArray]:
        """Read out the intercept and each component, ``(points, e, s)``."""
        found = [fit.heights[0].swapaxes(0, 1)]
        for term, basis, own in zip(
            self.cells.model.terms, self.bases, fit.heights[1:], strict=True
        ):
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
            errors = records.responses[some] - sum(fit.effects)
            residuals[np.ix_(some, held_out)] = errors[:, held_out]
    residuals[records.weights == 0] = np.nan
    return np.hstack(list(residuals))
