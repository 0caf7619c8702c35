"""B-SBF on a training fold, and its two special cases: the linear model and the mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.compare.method import Cells
from hsfd.compare.neighbours import continuous_coordinates, margins, plain_predictors
from hsfd.fitting.by_operator import invert
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.problem.problem import Problem
from hsfd.sbf.backfitting import Backfitting
from hsfd.sbf.basis import Basis
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.edges import Edges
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
from hsfd.terms.term import BoundTerm, Key, Term, Tuning
from hsfd.terms.vectors import reduce_curves

Predictors = Mapping[str, Predictor]


@dataclass(frozen=True, eq=False)
class Formula:
    """What a method fits to every training set.

    Attributes
    ----------
    predictors
        None for the problem's own, with its curves reduced afresh on each set.
    tunings
        Those that are settled, by the name of the term.
    """

    terms: Any
    predictors: Predictors | None = None
    tunings: Mapping[str, Tuning] = field(default_factory=dict)

    def on(self, problem: Problem, left_out: IntArray | BoolArray) -> Problem:
        """Return the problem of a training set, with a term for all that varies in it."""
        training, predictors = problem.without(left_out), self.predictors
        if predictors is None:
            stale = {name for curves in problem.projections for name in curves.score_names}
            weights = np.nan_to_num(cast(FloatArray, training.given_weights))
            projections, reduced = reduce_curves(self.terms, problem.samples, weights)
            kept = {k: p for k, p in problem.samples.predictors.items() if k not in stale}
            training, predictors = replace(training, projections=projections), kept | reduced
        rows = np.flatnonzero(training.weights)
        own = {name: p.take(rows) for name, p in {**predictors, **training.typical}.items()}
        terms = complete_model(self.terms, own)
        for key, term in terms.items():
            if tuning := self.tunings.get(key if isinstance(key, str) else ":".join(key)):
                terms[key] = term.tuned(tuning)
        terms, constant = _without_constants(terms, own)
        varying = {name: p for name, p in predictors.items() if name not in constant}
        return replace(training, terms=terms, samples=replace(problem.samples, predictors=varying))

    def tuned(self, training: Problem, tunings: Sequence[Tuning]) -> Self:
        """Settle what was chosen on a training set, and the number of each curve's scores."""
        pairs = zip(training.model.terms, tunings, strict=True)
        chosen = {term.name: own for term, own in pairs if len(term.candidates.tunings) > 1}
        terms = self.terms
        for curves in training.projections if self.predictors is None else ():
            count = len(curves.score_names)
            terms = {**terms, curves.name: replace(terms[curves.name], n_components=count)}
        return replace(self, terms=terms, tunings=chosen)


def formula_of(method: str, problem: Problem) -> Formula:
    """Return the model of ``fit``, or that of the yardstick ``"linear"`` or ``"mean"``."""
    if method == "linear":
        return _linear(problem)
    return Formula(None, {}) if method == "mean" else Formula(problem.terms)


def _linear(problem: Problem) -> Formula:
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
    return Formula(terms, predictors)


@dataclass(frozen=True, eq=False)
class _AdditiveFold:
    """Predicts by ``design(finish(operator @ Y))``; without a design, that is the prediction."""

    held_out: IntArray
    rows: IntArray
    operator: Any
    finish: Completion
    design: Evaluation | None

    def predict(self, cells: Cells) -> FloatArray:
        values = self.finish(self.operator @ cells.values, cells.missing_bits_in(self.rows))
        return values if self.design is None else np.asarray(expand(self.design, values))


def train(
    problem: Problem,
    summary: Summary,
    selector: Selector,
    iteration: Backfitting | None,
    held_out: IntArray,
) -> _AdditiveFold:
    """Tune and solve the problem of a training set, to predict the samples at `held_out`."""
    model = problem.model
    tunings = None if model.is_tuned else selector.select(problem, summary, model).tunings
    system = model.system(tunings)
    solution, _ = invert(system, iteration, summary, model)
    gappy, factor = bool(summary.gappy.any()), gram_factor(summary, model)
    heights = solution @ system.moments(factor)
    edges = choose_edges(model, system, heights, factor, problem.dates, gappy=gappy)
    design = evaluation(problem, model, system.bases, edges, held_out)
    estimator_of = partial(
        Estimator.of, system, used=model.rows, shape=problem.responses.data.shape
    )
    if gappy:
        sums = estimator_of(None)
        solver = CellSolver(system, model.null_space, model.rows)
        finish = Completion(sums.after, solver, reads_out=True, rankings=rankings(model))
        return _AdditiveFold(held_out, model.rows, sums.operator, finish, design)
    components = system.components(solution)
    few = isinstance(components, np.ndarray) and len(held_out) <= len(components)
    estimator = estimator_of(design.matrix @ components if few else components)
    finish = Completion(estimator.after)
    return _AdditiveFold(held_out, model.rows, estimator.operator, finish, None if few else design)


def evaluation(
    training: Problem,
    model: Model,
    bases: Sequence[Basis],
    edges: Sequence[Edges | None],
    held_out: IntArray,
) -> Evaluation:
    """Return what evaluates a model's components at some samples; an unseen level has no effect."""
    queries = [Query.intercept(len(held_out))]
    for term, basis, own in zip(model.terms, bases[1:], edges, strict=True):
        values = encoded(term, training, held_out)
        queries.append(Query.of(basis.grids, values, term.spec.holds_at_edge, own, fill=0))
    return Evaluation.of(queries)


def _without_constants(
    model: Mapping[Key, Term], predictors: Predictors
) -> tuple[dict[Key, Term], set[str]]:
    """Drop and name what is constant, such as a flag whose few true values are held out."""
    constant = {name for name, p in predictors.items() if (p.values == p.values[0]).all()}
    kept: dict[Key, Term] = {}
    for key, term in model.items():  # a point varies if any of its coordinates does
        if not constant.issuperset(term.absorbs(key)):
            constant.difference_update(term.absorbs(key))
    for key, term in model.items():
        if term.modifier in constant:
            term = replace(term, by=None)  # type: ignore[call-arg]
        if constant.isdisjoint(term.needs(key)):
            kept[key] = term
    return kept, constant


def encoded(term: BoundTerm, training: Problem, held_out: IntArray) -> FloatArray:
    """Return a term's predictors ``(m, k)`` in the held-out samples; NaN at an unseen level."""
    columns, predictors, rows = [], training.samples.predictors, training.model.rows
    for margin, scale in ((m, part) for m in term.margins for part in m.scale.parts):
        predictor = predictors[scale.name]
        new = predictor.take(held_out)
        if isinstance(margin.outline, Levels):
            new = replace(
                new, missing=~pd.Index(new.values).isin(pd.unique(predictor.values[rows]))
            )
        columns.append(scale.encode(new))
    return np.column_stack(columns)
