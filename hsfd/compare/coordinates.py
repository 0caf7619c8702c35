"""Predictors of every kind as points of one Euclidean space, for the yardsticks."""

from typing import cast

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.problem import Problem
from hsfd.sbf.grids import Circle, Continuum, Levels
from hsfd.terms import Smooth
from hsfd.terms.model import complete_model
from hsfd.terms.term import Margin


def margins(problem: Problem) -> dict[str, Margin]:
    """Encode each predictor over the samples in use, as its own term does."""
    rows = np.flatnonzero(problem.weights)
    predictors = {name: p.take(rows) for name, p in problem.samples.predictors.items()}
    model = complete_model(problem.terms, predictors)
    return {name: model.get(name, Smooth()).margin(p) for name, p in predictors.items()}


def coordinates(margin: Margin) -> FloatArray:
    """Return points ``(n, k)`` at most 1 apart; two different levels are exactly that."""
    if isinstance(margin.outline, Levels):
        return np.equal.outer(margin.values, margin.outline.points) / np.sqrt(2)
    return continuous_coordinates(margin)


def continuous_coordinates(margin: Margin) -> FloatArray:
    """Map a support to [0, 1], or a cycle to a circle of diameter 1."""
    outline = cast(Continuum, margin.outline)
    fraction = (margin.values - outline.lower) / (outline.upper - outline.lower)
    if isinstance(outline, Circle):
        return np.c_[np.cos(2 * np.pi * fraction), np.sin(2 * np.pi * fraction)] / 2
    return fraction[:, None]
