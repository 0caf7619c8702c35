"""Predictors of every kind as points of one Euclidean space, for the yardsticks."""

from typing import Any, cast

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.grids import Circle, Continuum, Levels
from hsfd.model.problem import Problem
from hsfd.terms import Smooth
from hsfd.terms.defaults import complete_model
from hsfd.terms.term import Margin


def margins(problem: Problem, terms: Any) -> dict[str, Margin]:
    """Encode each predictor over the samples in use, as its own term does."""
    rows = np.flatnonzero(problem.weights)
    predictors = {name: p.take(rows) for name, p in problem.samples.predictors.items()}
    model = complete_model(terms, predictors)
    return {name: model.get(name, Smooth()).margin(p) for name, p in predictors.items()}


def coordinates(margin: Margin) -> FloatArray:
    """Return points ``(n, k)`` at most 1 apart; two different levels are exactly that."""
    if isinstance(margin.ruler, Levels):
        return np.equal.outer(margin.values, margin.ruler.points) / np.sqrt(2)
    return continuous_coordinates(margin)


def continuous_coordinates(margin: Margin) -> FloatArray:
    """Map a support to [0, 1], or a cycle to a circle of diameter 1."""
    ruler = cast(Continuum, margin.ruler)
    fraction = (margin.values - ruler.lower) / (ruler.upper - ruler.lower)
    if isinstance(ruler, Circle):
        return np.c_[np.cos(2 * np.pi * fraction), np.sin(2 * np.pi * fraction)] / 2
    return fraction[:, None]
