"""Out-of-fold predictions where each cell has a system of its own: a whole fit for each fold."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.compare.additive import Formula
from hsfd.compare.prediction import errors_of
from hsfd.fitting.fitting import fit_problem
from hsfd.inputs.samples import Samples
from hsfd.problem.problem import Problem
from hsfd.results.fit import Fit
from hsfd.results.residuals import flat_responses
from hsfd.sbf.grids import Levels
from hsfd.selection.selector import Selector
from hsfd.spaces.elements import map_elements
from hsfd.terms.categorical import Categorical
from hsfd.terms.linear import Linear


def formula_of(method: str, problem: Problem) -> Formula:
    """Return the model of ``fit``, or for ``"linear"`` a line in place of each smooth term."""
    if method == "sbf":
        return Formula(problem.terms)
    if method != "linear":
        raise ValueError(
            f"method={method!r} cannot take predictors or weights by cell. Give it one value a "
            "sample, or compare with method='linear'."
        )
    terms = {}
    for term in (term for term in problem.model.terms if term.name == term.margins[0].scale.name):
        outline = term.margins[0].outline
        line = Linear() if term.spec.continues else term.spec
        terms[term.name] = Categorical() if isinstance(outline, Levels) else line
    return Formula(terms)


def out_of_fold(
    formula: Formula,
    problem: Problem,
    selector: Selector,
    folds: Iterable[tuple[BoolArray, BoolArray]],
    *,
    retune: bool,
) -> tuple[Any, FloatArray]:
    """Return predictions ``(n, *shape)`` and squared errors ``(n,)``.

    Each of the `folds` is the samples to leave out, and those to predict. Unless it is to
    `retune`, the first chooses the bandwidths for all.
    """
    domain, parts, rows = problem.domain, [], []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for number, (left_out, wanted) in enumerate(folds, start=1):
            training = formula.on(problem, left_out)
            try:
                fit = fit_problem(training, selector)
            except ValueError as error:
                raise ValueError(f"Without fold {number}: {error}") from error
            if not retune and number == 1:
                formula = replace(formula, terms={**fit.terms})
            rows.append(np.flatnonzero(wanted))
            parts.append(predict(fit, training.samples, training.model.rows)[rows[-1]])
    places = np.full(problem.samples.size, -1)
    places[np.concatenate(rows)] = np.arange(sum(map(len, rows)))
    flat = np.concatenate([*parts, np.full((1, *domain.shape), np.nan)])[places]
    geometry, ndim = domain.geometry, domain.element_ndim
    residuals = flat_responses(problem) - map_elements(
        geometry.as_predicted, flat, element_ndim=ndim
    )
    return map_elements(geometry.project, flat, element_ndim=ndim), errors_of(problem, residuals)


def predict(fit: Fit, samples: Samples, used: IntArray) -> Any:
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
                total += share * predict(fit, known, used)
            return total
    return fit._flat(samples, "auto", lazy=fit.training.chunked)
