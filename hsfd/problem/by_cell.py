"""A model in which each cell has its own predictors or weights, and its fit to whole records.

The terms are bound to a typical cell. Every other cell's range of a predictor is mapped onto that
cell's, so one grid and one basis serve them all.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.geometry import Geometry
from hsfd.problem.fields import Reader
from hsfd.problem.problem import Problem
from hsfd.sbf.basis import Basis
from hsfd.sbf.cells import CellSolver, parameters
from hsfd.sbf.estimating_equation import require_dense, spans
from hsfd.sbf.grids import Circle, Line
from hsfd.sbf.own_terms import OwnTerm
from hsfd.sbf.robust import reweighted
from hsfd.streaming.passes import read_elements
from hsfd.terms.model import Model
from hsfd.terms.term import BoundTerm, Tuning


@dataclass(frozen=True, eq=False)
class Records:
    """The samples in use of e elements.

    Attributes
    ----------
    responses
        ``(e, n, size)`` flat coordinates, and 0 in a gap.
    weights
        ``(e, n)``, from 0 in a gap to 1. They multiply the model's.
    values, ranges
        For each term by cell, its predictors ``(e, n, k)`` on the typical cell's range, and the
        first one's own range ``(e, 2)`` if it was mapped.
    """

    responses: FloatArray
    weights: FloatArray
    values: Mapping[str, FloatArray]
    ranges: Mapping[str, FloatArray]

    def __len__(self) -> int:
        """Count the elements."""
        return len(self.weights)

    def __getitem__(self, cells: Any) -> Self:
        """Take some elements."""
        values, ranges = ({k: v[cells] for k, v in d.items()} for d in (self.values, self.ranges))
        return type(self)(self.responses[cells], self.weights[cells], values, ranges)

    def widening(self, term: BoundTerm) -> FloatArray | None:
        """Return what mapping each range does to a bandwidth that is in the predictor's units."""
        if term.name not in self.ranges or term.spec.scales_with_range:
            return None
        line, widths = cast(Line, term.margins[0].outline), np.diff(self.ranges[term.name])[:, 0]
        return (line.upper - line.lower) / np.where(widths > 0, widths, line.upper - line.lower)


@dataclass(frozen=True, eq=False)
class CellModel:
    """A model, and how to read its records. It holds no data, so a task can carry it."""

    model: Model
    readers: Mapping[str, Reader]
    geometry: Geometry
    is_robust: bool
    is_large: bool

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Describe a problem's model."""
        readers = {name: field.reader for name, field in problem.fields.items()}
        values = len(problem.model.rows) * math.prod(problem.domain.shape)
        geometry, is_large = problem.domain.geometry, values > budgets.UNBINNED_VALUES
        return cls(problem.model, readers, geometry, problem.loss == "huber", is_large)

    def fields_of(self, term: BoundTerm) -> tuple[str, ...]:
        """Name a term's predictors that are by cell."""
        return tuple(m.scale.name for m in term.margins if m.scale.name in self.readers)

    def has_own_range(self, term: BoundTerm) -> bool:
        """Tell whether each cell has a grid of its own for a term."""
        first = term.margins[0]
        is_line = isinstance(first.outline, Line) and term.spec.ends_with_data
        return is_line and first.scale.name in self.readers

    @cached_property
    def own(self) -> list[BoundTerm]:
        """The terms by cell."""
        return [term for term in self.model.terms if self.fields_of(term)]

    @cached_property
    def shared(self) -> Model:
        """The model of the other terms."""
        return replace(self.model, terms=[t for t in self.model.terms if t not in self.own])

    @property
    def parameters(self) -> int:
        """The number that a cell's samples must exceed."""
        return parameters(self.model.null_space)

    def read(self, problem: Problem, elements: IntArray) -> Records:
        """Read the records of some elements."""
        columns = [field.read(elements) for field in problem.arrays_by_cell]
        return self.records(read_elements(problem.responses, elements), *columns)

    def encoded(self, responses: np.ndarray, *columns: np.ndarray) -> Records:
        """Do as `records` does, with responses as they are stored."""
        with np.errstate(all="ignore"):  # a sample that is left out may be invalid
            return self.records(self.geometry.encode(responses.astype(np.float64)), *columns)

    def records(self, flat: FloatArray, *columns: np.ndarray) -> Records:
        """Take flat coordinates ``(all samples, e, size)``, each field, and then any weights."""
        rows, count = self.model.rows, flat.shape[1]
        responses = flat[rows].swapaxes(0, 1).astype(np.float64, order="C")
        numbers = [column[rows, :, 0].T.astype(np.float64, order="C") for column in columns]
        pairs = zip(self.readers.items(), numbers, strict=False)
        predictors = {name: read(x) for (name, read), x in pairs}
        observed = ~np.isnan(responses[..., 0])
        for predictor in predictors.values():
            observed &= ~predictor.missing.reshape(observed.shape)
        weights = observed * (np.nan_to_num(numbers[-1]) if numbers[len(predictors) :] else 1.0)
        weights /= weights.max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        gaps = weights == 0
        responses[gaps] = 0

        values, ranges = {}, {}
        for term in self.own:
            stacked = np.empty((count, len(rows), len(term.margins)))
            for x, margin in zip(np.moveaxis(stacked, -1, 0), term.margins, strict=True):
                found, outline = predictors.get(margin.scale.name), margin.outline
                x[:] = margin.scale.encode(found).reshape(x.shape) if found else margin.values
                if isinstance(outline, Circle):
                    x[:] = outline.lower + (x - outline.lower) % outline.span
                if margin is term.margins[0] and isinstance(outline, Line):
                    if self.has_own_range(term):
                        x[gaps] = np.nan
                        ends = np.c_[np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)]
                        x[:], ranges[term.name] = outline.mapped(x, *np.hsplit(ends, 2)), ends
                    x.clip(outline.lower, outline.upper, out=x)
                x[gaps] = margin.values[0]
            values[term.name] = stacked
        return Records(responses, weights, values, ranges)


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
