"""B-SBF on a training fold, and its two special cases: the linear model and the mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hsfd.compare.coordinates import continuous_coordinates, margins
from hsfd.compare.method import Setting, Tile, Trainer
from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.bases import Basis
from hsfd.core.gaps import GapSolver
from hsfd.core.grids import Circle, Levels
from hsfd.inputs import Predictor, read_predictor
from hsfd.model.binding import Model
from hsfd.model.effects import Axis
from hsfd.model.estimation import Estimator
from hsfd.model.problem import Problem
from hsfd.model.projection import Projection
from hsfd.terms import BoundTerm, Categorical, Linear, Term
from hsfd.terms.defaults import complete_model, functional_terms
from hsfd.terms.term import Key

Predictors = Mapping[str, Predictor]


def backfitting(setting: Setting) -> Trainer:
    """The model of ``fit``."""
    problem = setting.survey.problem
    # A fault of the whole data is reported as `fit` would, and not blamed on a fold.
    setting.procedure.bind(problem)
    return lambda held_out: _train(
        setting, _rescored(problem, setting.procedure.terms, held_out), held_out
    )


def linear(setting: Setting) -> Trainer:
    """Least squares on every predictor; a periodic one enters as a cosine and a sine."""
    problem = setting.survey.problem
    predictors: dict[str, Predictor] = {}
    terms: dict[str, Term] = {}
    for name, margin in margins(problem, setting.procedure.terms).items():
        if isinstance(margin.ruler, Circle):
            waves = np.zeros((problem.samples.size, 2))
            waves[problem.weights > 0] = continuous_coordinates(margin)
            for wave, values in zip((f"cos({name})", f"sin({name})"), waves.T, strict=True):
                predictors[wave], terms[wave] = read_predictor(wave, values), Linear()
        else:
            predictors[name] = problem.samples.predictors[name]
            terms[name] = Categorical() if isinstance(margin.ruler, Levels) else Linear()
    return partial(_train, _solved_directly(setting, terms), predictors)


def mean(setting: Setting) -> Trainer:
    """The intercept alone."""
    return partial(_train, _solved_directly(setting, None), {})


def _solved_directly(setting: Setting, terms: Any) -> Setting:
    return replace(setting, procedure=replace(setting.procedure, terms=terms, iteration=None))


@dataclass(frozen=True, eq=False)
class _AdditiveFold:
    """Predicts by ``evaluation @ gaps(estimator(Y))``, where None is a step not needed."""

    held_out: IntArray
    estimator: Estimator
    gaps: GapSolver | None
    evaluation: FloatArray | None

    def predict(self, tile: Tile) -> FloatArray:
        values = self.estimator.complete(self.estimator.operator @ tile.values)
        if self.gaps is None:
            values[:, tile.incomplete] = np.nan
        else:
            values = self.gaps(values, tile.missing_bits_without(self.held_out))
        return values if self.evaluation is None else self.evaluation @ values


def _train(setting: Setting, predictors: Predictors, held_out: IntArray) -> _AdditiveFold:
    problem = setting.survey.problem
    weights = problem.weights.copy()
    weights[held_out] = 0
    terms, varying = _without_constants(
        setting.procedure.terms, predictors, np.flatnonzero(weights)
    )
    model = Model.bind(terms, varying, weights, problem.domain)
    solved = setting.procedure.solve(setting.survey, model)
    system, solution = solved.system, solved.solution
    effects = [
        _evaluation(term, basis, predictors, model.rows, held_out)
        for term, basis in zip(model.terms, system.bases[1:], strict=True)
    ]
    evaluation = np.hstack([np.ones((len(held_out), 1)), *effects])
    estimator = partial(Estimator.of, problem, model, system)
    if setting.survey.gappy.any():
        gaps = GapSolver(system, model.skeleton, model.rows)
        return _AdditiveFold(held_out, estimator(np.eye(len(solution))), gaps, evaluation)
    levels = solution[system.levels]
    if len(held_out) <= len(levels):
        return _AdditiveFold(held_out, estimator(evaluation @ levels), None, None)
    return _AdditiveFold(held_out, estimator(levels), None, evaluation)


def _rescored(problem: Problem, terms: Any, held_out: IntArray) -> Predictors:
    """Return the predictors, with curves scored on the training fold's principal components."""
    samples, given = problem.samples, problem.given_weights
    stale = {name for projection in problem.projections for name in projection.score_names}
    predictors = {name: p for name, p in samples.predictors.items() if name not in stale}
    weights = np.ones(samples.size) if given is None else given.copy()
    weights[held_out] = 0
    for name, term in functional_terms(terms).items():
        predictors |= Projection.train(name, term, samples.curves[name], samples.dim, weights)[1]
    return predictors


def _without_constants(
    terms: Any, predictors: Predictors, rows: IntArray
) -> tuple[Any, Predictors]:
    """Drop what is constant in training, such as a flag whose few true values are held out."""
    constant = {
        name for name, p in predictors.items() if (p.values[rows] == p.values[rows[0]]).all()
    }
    if not constant:
        return terms, predictors
    model = complete_model(terms, {name: p.take(rows) for name, p in predictors.items()})
    kept: dict[Key, Term] = {}
    for key, term in model.items():
        if getattr(term, "by", None) in constant:
            term = replace(term, by=None)  # type: ignore[call-arg]
        if constant.isdisjoint(term.needs(key)):
            kept[key] = term
    return kept, {name: p for name, p in predictors.items() if name not in constant}


def _evaluation(
    term: BoundTerm, basis: Basis, predictors: Predictors, rows: IntArray, held_out: IntArray
) -> FloatArray:
    """Return the matrix ``(m, levels)`` of a term's effect, which is 0 at an unseen level."""
    columns = []
    for margin in term.margins:
        predictor = predictors[margin.scale.name]
        new = predictor.take(held_out)
        if isinstance(margin.ruler, Levels):
            new = replace(
                new, missing=~pd.Index(new.values).isin(pd.unique(predictor.values[rows]))
            )
        columns.append(margin.scale.encode(new))
    if term.spec.holds_at_edge:
        for place, grid in enumerate(basis.grids):
            columns[place] = Axis(term.margins[place].scale, grid).held(columns[place])[0]
    values = np.stack(columns, axis=-1)
    return basis.evaluation(np.nan_to_num(values)) * ~np.isnan(values).any(axis=1, keepdims=True)
