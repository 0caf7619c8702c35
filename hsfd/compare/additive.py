"""B-SBF on a training fold, and its two special cases: the linear model and the mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hsfd.arrays import FloatArray, IntArray
from hsfd.compare.method import Cells, Trainer
from hsfd.compare.neighbours import continuous_coordinates, margins, plain_predictors
from hsfd.dependence import Units
from hsfd.fitting import solve
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.problem import Problem
from hsfd.sbf.backfitting import Backfitting
from hsfd.sbf.cells import GapSolver
from hsfd.sbf.estimator import Completion, Estimator
from hsfd.sbf.evaluation import Evaluation, Query
from hsfd.sbf.grids import Circle, Levels
from hsfd.selection.continuation import choose_edges, rankings
from hsfd.selection.gram_factor import gram_factor
from hsfd.selection.selector import Selector
from hsfd.streaming.expansion import expand
from hsfd.streaming.first_pass import Summary
from hsfd.terms.categorical import Categorical
from hsfd.terms.linear import Linear
from hsfd.terms.model import Model, complete_model
from hsfd.terms.term import BoundTerm, Key, Term
from hsfd.terms.vectors import reduce_curves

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
    plain = plain_predictors(problem)
    for name, margin in margins(problem).items():
        if isinstance(margin.outline, Circle):
            waves = np.zeros((problem.samples.size, 2))
            waves[problem.weights > 0] = continuous_coordinates(margin)
            for wave, values in zip((f"cos({name})", f"sin({name})"), waves.T, strict=True):
                predictors[wave], terms[wave] = read_predictor(wave, values), Linear()
        else:
            predictors[name] = plain[name]
            terms[name] = Categorical() if isinstance(margin.outline, Levels) else Linear()
    return partial(_train, problem, summary, selector, None, terms, predictors)


def mean(problem: Problem, summary: Summary, selector: Selector) -> Trainer:
    """The intercept alone."""
    return partial(_train, problem, summary, selector, None, None, {})


@dataclass(frozen=True, eq=False)
class _AdditiveFold:
    """Predicts by ``design(finish(operator @ Y))``; without a design, that is the prediction."""

    held_out: IntArray
    operator: Any
    finish: Completion
    design: Evaluation | None

    def predict(self, cells: Cells) -> FloatArray:
        bits = cells.incomplete[None]
        if self.finish.solver:
            bits = cells.missing_bits_without(self.held_out)
        values = self.finish(self.operator @ cells.values, bits)
        return values if self.design is None else np.asarray(expand(self.design, values))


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
    gappy, dates = bool(summary.gappy.any()), Units.in_time(problem.samples, model.rows)
    edges = choose_edges(model, system, solution, gram_factor(summary, model), dates, gappy=gappy)
    queries = [Query.intercept(len(held_out))]
    for term, basis, own in zip(model.terms, system.bases[1:], edges, strict=True):
        values = _encoded(term, predictors, model.rows, held_out)
        queries.append(Query.of(basis.grids, values, term.spec.holds_at_edge, own, fill=0))
    design, shape = Evaluation.of(queries), problem.responses.data.shape
    estimator_of = partial(Estimator.of, system, used=model.rows, shape=shape)
    if gappy:
        sums = estimator_of(np.eye(len(solution)))
        readout = system.readout(np.eye(len(system.heights)))
        solver = GapSolver(system, model.null_space, model.rows)
        finish = Completion(sums.after, solver, readout, rankings(model))
        return _AdditiveFold(held_out, sums.operator, finish, design)
    components = system.readout(solution[system.heights])
    few = len(held_out) <= len(components)
    estimator = estimator_of(design.matrix @ components if few else components)
    finish = Completion(estimator.after)
    return _AdditiveFold(held_out, estimator.operator, finish, None if few else design)


def _rescored(problem: Problem, held_out: IntArray) -> Predictors:
    """Return the predictors, with curves scored on the training fold's principal components."""
    samples, given = problem.samples, problem.given_weights
    stale = {name for projection in problem.projections for name in projection.score_names}
    predictors = {name: p for name, p in samples.predictors.items() if name not in stale}
    weights = np.ones(samples.size) if given is None else np.nan_to_num(given)
    weights[held_out] = 0
    return predictors | reduce_curves(problem.terms, samples, weights)[1]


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
    for key, term in model.items():  # a point varies if any of its coordinates does
        if not constant.issuperset(term.absorbs(key)):
            constant.difference_update(term.absorbs(key))
    for key, term in model.items():
        if term.modifier in constant:
            term = replace(term, by=None)  # type: ignore[call-arg]
        if constant.isdisjoint(term.needs(key)):
            kept[key] = term
    return kept, {name: p for name, p in predictors.items() if name not in constant}


def _encoded(
    term: BoundTerm, predictors: Predictors, rows: IntArray, held_out: IntArray
) -> FloatArray:
    """Return a term's predictors ``(m, k)`` in the held-out samples; NaN at an unseen level."""
    columns = []
    for margin, scale in ((m, part) for m in term.margins for part in m.scale.parts):
        predictor = predictors[scale.name]
        new = predictor.take(held_out)
        if isinstance(margin.outline, Levels):
            new = replace(
                new, missing=~pd.Index(new.values).isin(pd.unique(predictor.values[rows]))
            )
        columns.append(scale.encode(new))
    return np.column_stack(columns)
