"""B-SBF on a training fold, and its two special cases: the linear model and the mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hsfd.arrays import FloatArray, IntArray
from hsfd.compare.method import Cells, Trainer
from hsfd.compare.neighbours import continuous_coordinates, margins
from hsfd.fitting import solve
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.problem import Problem
from hsfd.results.effects import Axis
from hsfd.sbf.backfitting import Backfitting
from hsfd.sbf.basis import Basis
from hsfd.sbf.cells import GapSolver
from hsfd.sbf.estimator import Estimator
from hsfd.sbf.grids import Circle, Levels
from hsfd.selection.selector import Selector
from hsfd.streaming.first_pass import Summary
from hsfd.terms.categorical import Categorical
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.linear import Linear
from hsfd.terms.model import Model, complete_model, functional_terms
from hsfd.terms.term import BoundTerm, Key, Term

Predictors = Mapping[str, Predictor]


def backfitting(
    problem: Problem, summary: Summary, selector: Selector, iteration: Backfitting | None
) -> Trainer:
    """The model of ``fit``."""
    train = partial(_train, problem, summary, selector, iteration, problem.terms)
    return lambda held_out: train(_rescored(problem, held_out), held_out)


def linear(problem: Problem, summary: Summary, selector: Selector) -> Trainer:
    """Least squares on every predictor; a periodic one enters as a cosine and a sine."""
    predictors: dict[str, Predictor] = {}
    terms: dict[str, Term] = {}
    for name, margin in margins(problem).items():
        if isinstance(margin.outline, Circle):
            waves = np.zeros((problem.samples.size, 2))
            waves[problem.weights > 0] = continuous_coordinates(margin)
            for wave, values in zip((f"cos({name})", f"sin({name})"), waves.T, strict=True):
                predictors[wave], terms[wave] = read_predictor(wave, values), Linear()
        else:
            predictors[name] = problem.samples.predictors[name]
            terms[name] = Categorical() if isinstance(margin.outline, Levels) else Linear()
    return partial(_train, problem, summary, selector, None, terms, predictors)


def mean(problem: Problem, summary: Summary, selector: Selector) -> Trainer:
    """The intercept alone."""
    return partial(_train, problem, summary, selector, None, None, {})


@dataclass(frozen=True, eq=False)
class _AdditiveFold:
    """Predicts by ``evaluation @ gaps(estimator(Y))``, where None is a step not needed."""

    held_out: IntArray
    estimator: Estimator
    gaps: GapSolver | None
    evaluation: FloatArray | None

    def predict(self, cells: Cells) -> FloatArray:
        values = self.estimator.complete(self.estimator.operator @ cells.values)
        if self.gaps is None:
            values[:, cells.incomplete] = np.nan
        else:
            values = self.gaps(values, cells.missing_bits_without(self.held_out))
        return values if self.evaluation is None else self.evaluation @ values


def _train(
    problem: Problem,
    summary: Summary,
    selector: Selector,
    iteration: Backfitting | None,
    terms: Any,
    predictors: Predictors,
    held_out: IntArray,
) -> _AdditiveFold:
    weights = problem.weights.copy()
    weights[held_out] = 0
    terms, varying = _without_constants(terms, predictors, np.flatnonzero(weights))
    model = Model.bind(terms, varying, weights, problem.domain)
    tunings = None if model.is_tuned else selector.select(problem, summary, model).tunings
    system = model.system(tunings)
    solution, _ = solve(system, iteration, summary, model)
    effects = [
        _evaluation(term, basis, predictors, model.rows, held_out)
        for term, basis in zip(model.terms, system.bases[1:], strict=True)
    ]
    evaluation = np.hstack([np.ones((len(held_out), 1)), *effects])
    estimator = partial(Estimator.of, system, used=model.rows, shape=problem.responses.data.shape)
    if summary.gappy.any():
        gaps = GapSolver(system, model.null_space, model.rows)
        return _AdditiveFold(held_out, estimator(np.eye(len(solution))), gaps, evaluation)
    heights = solution[system.heights]
    if len(held_out) <= len(heights):
        return _AdditiveFold(held_out, estimator(evaluation @ heights), None, None)
    return _AdditiveFold(held_out, estimator(heights), None, evaluation)


def _rescored(problem: Problem, held_out: IntArray) -> Predictors:
    """Return the predictors, with curves scored on the training fold's principal components."""
    samples, given = problem.samples, problem.given_weights
    stale = {name for projection in problem.projections for name in projection.score_names}
    predictors = {name: p for name, p in samples.predictors.items() if name not in stale}
    weights = np.ones(samples.size) if given is None else given.copy()
    weights[held_out] = 0
    for name, term in functional_terms(problem.terms).items():
        _, scores = PrincipalScores.train(name, term, samples, weights)
        predictors |= scores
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
        if term.modifier in constant:
            term = replace(term, by=None)  # type: ignore[call-arg]
        if constant.isdisjoint(term.needs(key)):
            kept[key] = term
    return kept, {name: p for name, p in predictors.items() if name not in constant}


def _evaluation(
    term: BoundTerm, basis: Basis, predictors: Predictors, rows: IntArray, held_out: IntArray
) -> FloatArray:
    """Return the matrix ``(m, heights)`` of a term's effect, which is 0 at an unseen level."""
    columns = []
    for margin in term.margins:
        predictor = predictors[margin.scale.name]
        new = predictor.take(held_out)
        if isinstance(margin.outline, Levels):
            new = replace(
                new, missing=~pd.Index(new.values).isin(pd.unique(predictor.values[rows]))
            )
        columns.append(margin.scale.encode(new))
    if term.spec.holds_at_edge:
        for place, grid in enumerate(basis.grids):
            columns[place] = Axis(term.margins[place].scale, grid).held(columns[place])[0]
    values = np.stack(columns, axis=-1)
    return basis.evaluation(np.nan_to_num(values)) * ~np.isnan(values).any(axis=1, keepdims=True)
