"""B-SBF on a training fold, and its two special cases: the linear model and the mean."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.compare.neighbours import continuous_coordinates, margins, plain_predictors
from hsfd.compare.out_of_fold import Cells, FoldFit, Predicted
from hsfd.fitting.by_operator import invert
from hsfd.fitting.fitting import fit_problem
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.inputs.samples import Samples
from hsfd.problem.problem import Problem
from hsfd.results.fit import Fit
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
        return _linear_by_cell(problem) if problem.is_by_cell else _linear(problem)
    return Formula(None, {}) if method == "mean" else Formula(problem.terms)


def _linear_by_cell(problem: Problem) -> Formula:
    """Put a line in place of each smooth term, but for a cycle."""
    terms: dict[str, Term] = {}
    for term in (term for term in problem.model.terms if term.name == term.margins[0].scale.name):
        outline = term.margins[0].outline
        line = Linear() if term.spec.continues else term.spec
        terms[term.name] = Categorical() if isinstance(outline, Levels) else line
    return Formula(terms)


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
) -> FoldFit:
    """Tune and solve the problem of a training set, to predict the samples at `held_out`."""
    if problem.is_by_cell:
        return refit(problem, selector, held_out)
    model = problem.model
    tunings = None if model.is_tuned else selector.select(problem, summary, model).tunings
    system = model.system(tunings)
    solution, _ = invert(system, iteration, summary, model)
    gappy, edges = bool(summary.gappy.any()), list[Edges | None]([None] * len(model.terms))
    if any(term.spec.continues for term in model.terms):
        factor = gram_factor(summary, model)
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


def quiet_fit(problem: Problem, selector: Selector) -> Fit:
    """Fit a training set, whose omissions the whole problem warns of."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return fit_problem(problem, selector)


def refit(problem: Problem, selector: Selector, held_out: IntArray) -> Predicted:
    """Do as `train` does by a whole fit, which is what cells with their own systems need."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        flat = _predict(fit_problem(problem, selector), problem.samples, problem.model.rows)
    return Predicted(held_out, flat[held_out])


def _predict(fit: Fit, samples: Samples, used: IntArray) -> Any:
    """Predict every sample. At a level that training lacked, average over those that it had."""
    factors = {a.name for e in fit.effects for a in e.axes if isinstance(a.grid, Levels)}
    for name in sorted(factors & samples.predictors.keys()):
        column = samples.predictors[name]
        shares = pd.Series(column.values[used]).value_counts(normalize=True)
        if (unseen := ~(pd.Index(column.values).isin(shares.index) | column.missing)).any():
            total = 0
            for level, share in shares.items():
                filled = replace(column, values=np.where(unseen, level, column.values))  # type: ignore[call-overload]
                known = replace(samples, predictors=samples.predictors | {name: filled})
                total += share * _predict(fit, known, used)
            return total
    return fit._flat(samples, "auto", lazy=fit.training.chunked)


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
