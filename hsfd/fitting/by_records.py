"""Solving each cell on its whole record: for its own predictors or weights, or Huber's loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.fitting.by_operator import effects_of
from hsfd.fitting.solution import Solution
from hsfd.problem import CellEstimator, Problem, Records, undetermined
from hsfd.results.effects import Effect
from hsfd.sbf.edges import Edges, Ranking
from hsfd.selection.by_cell import diagnose
from hsfd.selection.continuation import edges_of, rankings
from hsfd.selection.search import Selection
from hsfd.selection.stand_ins import StandIns
from hsfd.terms.term import Tuning


def solve(
    stand_ins: StandIns, tunings: Sequence[Tuning], *, lazy: bool, progress: bool | None
) -> Solution:
    """Fit all cells in a read, and describe the terms by the stand-ins."""
    problem, summary = stand_ins.problem, stand_ins.summary
    estimator, measure = CellEstimator.of(problem.cells, tunings), problem.domain.measure
    tile = _Tile.of(estimator)
    *kept, rest = tile.sizes
    found = problem.map_records(tile, rows=sum(tile.sizes), lazy=lazy, progress=progress)
    coefficients = found[:-rest]
    if lazy:
        gappy, lost, variance = int(summary.gappy.sum()), None, summary.variance
        squares = np.nan_to_num(tile(stand_ins.records)[-rest:-1, :, 0]) @ stand_ins.measure
    else:
        rows = found[-rest:].reshape(rest, len(measure), -1)[..., 0]
        if (unfitted := np.isnan(rows[-1])).all():
            raise undetermined("each lacks a level of a factor, or has an empty kernel window")
        lost = int(np.sum(unfitted & (summary.observed_by_element > 0)))
        gappy, squares = int(np.nansum(rows[-1])) + lost, np.nan_to_num(rows[:-1]) @ measure
        variance = summary.variances[~unfitted].sum()
    # Without gaps, every cell has the whole range of a shared predictor.
    has_ends = lazy or gappy > 0
    needed = np.repeat([True, *(has_ends or not curves for curves in tile.ranked)], kept)
    coefficients = coefficients if needed.all() else coefficients[needed]
    if problem.cells.own:
        effects = _effects(stand_ins, estimator, tunings, gappy=has_ends)
    else:
        system, factor = estimator.solver.system, stand_ins.as_factor
        inverse = system.inverse[system.heights]
        effects = effects_of(problem, factor, tunings, system, inverse, gappy=has_ends)
    for j, (effect, square) in enumerate(zip(effects, squares, strict=True)):
        share = float(square / (variance or np.inf))
        effects[j] = replace(effect, diagnostics=replace(effect.diagnostics, share=share))
    return Solution(effects, coefficients, gappy, lost)


def _effects(
    stand_ins: StandIns, estimator: CellEstimator, tunings: Sequence[Tuning], *, gappy: bool
) -> list[Effect]:
    """Describe the terms of a model that has some by cell."""
    cells, effects = estimator.cells, []
    described = diagnose(
        cells, stand_ins.records, stand_ins.shares, stand_ins.problem.units, tunings
    )
    edges = _edges(stand_ins, estimator, gappy=gappy)
    for j, (term, basis) in enumerate(zip(cells.model.terms, estimator.bases, strict=True)):
        effect = Effect.of(term, basis, tunings[j], described[j], edges[j], np.ones(basis.size))
        own = {"as_share": term.spec.scales_with_range, "own_range": cells.has_own_range(term)}
        effects.append(effect.in_cells(cells.fields_of(term), **own))
    return effects


def edges_by_cell(problem: Problem) -> list[Edges | None]:
    """Return the edges that a fit with nothing to choose would give its terms by cell."""
    cells, stand_ins = problem.cells, StandIns.read(problem, problem.first_pass(progress=False))
    estimator = CellEstimator.of(cells, Selection.given(cells.model).tunings)
    found = _edges(stand_ins, estimator, gappy=False)
    return [own for term, own in zip(cells.model.terms, found, strict=True) if term in cells.own]


def _edges(stand_ins: StandIns, estimator: CellEstimator, *, gappy: bool) -> list[Edges | None]:
    cells, model = estimator.cells, estimator.cells.model
    records, shares = stand_ins.records, stand_ins.shares
    if not any(term.spec.continues for term in model.terms):
        return [None] * len(model.terms)
    plain = replace(estimator, cells=replace(cells, is_robust=False))
    fit, roots = plain.fit(records), np.sqrt(shares * len(shares))[:, None, None]

    def scaled(flat: FloatArray) -> FloatArray:
        return cells.geometry.embed(np.nan_to_num(flat)) * roots

    components = np.concatenate(plain.components(records, fit)).swapaxes(0, 1)
    components[:, 0] = 0
    shape = len(records), len(model.rows)
    values = [records.values.get(term.name, term.values) for term in model.terms]
    found = edges_of(
        model,
        estimator.bases,
        [np.broadcast_to(x, (*shape, x.shape[-1])) for x in values],
        records.weights * model.weights,
        scaled(components),
        scaled(records.responses - fit.theta[:, :1]),
        stand_ins.problem.dates,
        gappy=gappy,
    )
    pairs = zip(model.terms, found, strict=True)
    return [replace(e, by_cell=False) if e and t in cells.own else e for t, e in pairs]


@dataclass(frozen=True, eq=False)
class _Tile:
    """Fits some elements. The rows are a fit's, then each term's mean square, then a flag for gaps.

    `ranked` has the curves of each term whose range in a cell is that of the samples it has.
    """

    estimator: CellEstimator
    ranked: Sequence[Sequence[Ranking]]

    @classmethod
    def of(cls, estimator: CellEstimator) -> Self:
        cells = estimator.cells
        model = replace(cells.model, rows=np.arange(len(cells.model.rows)))
        ranked = [
            [] if t in cells.own else rankings(replace(model, terms=[t])) for t in model.terms
        ]
        return cls(estimator, ranked)

    @property
    def sizes(self) -> list[int]:
        """The number of rows of the components, of each term's ends, and of the rest."""
        cells, terms = self.estimator.cells, self.estimator.cells.model.terms
        pairs = zip(terms, self.ranked, strict=True)
        ends = [2 * (len(curves) + cells.has_own_range(term)) for term, curves in pairs]
        return [1 + sum(basis.points for basis in self.estimator.bases), *ends, len(terms) + 1]

    def __call__(self, records: Records) -> FloatArray:
        cells, geometry = self.estimator.cells, self.estimator.cells.geometry
        result = np.full((sum(self.sizes), len(records), geometry.size), np.nan)
        for some, fit in self.estimator.fits(records):
            own = records[some]
            gaps, rest = np.packbits(own.weights.T == 0, axis=0), []
            for term, curves in zip(cells.model.terms, self.ranked, strict=True):
                rest += [own.ranges[term.name].T] if term.name in own.ranges else []
                rest += [curve.ends(gaps) for curve in curves]
            rest += self.estimator.squares(fit)
            components = np.concatenate(self.estimator.components(own, fit))
            rest = np.vstack([*rest, gaps.any(axis=0)])[..., None] + 0 * components[:1]
            result[:, some] = np.concatenate([components, rest])
        return result
