"""The Nadaraya-Watson and k-NN estimators on a training fold."""

from dataclasses import dataclass

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.compare.coordinates import coordinates, margins
from hsfd.compare.method import Cells, Trainer
from hsfd.compare.neighbours import Neighbours, Windows
from hsfd.problem import Problem
from hsfd.selection.folds import DEFAULT_FOLDS, make_folds
from hsfd.selection.gram_factor import centre, narrow
from hsfd.selection.selector import Selector
from hsfd.streaming.first_pass import Summary

_DEFAULT_WIDTH = 32
# BLAS beats a sparse product once this share of the weights is not zero.
_DENSE_SHARE = 0.05


def local_average(
    kind: type[Windows], problem: Problem, summary: Summary, selector: Selector
) -> Trainer:
    """A kernel average over all predictors, whose window is tuned by cross-validation."""
    weights = problem.weights
    used = np.hstack([coordinates(margin) for margin in margins(problem).values()])
    points = np.zeros((len(weights), used.shape[1]))
    points[weights > 0] = used
    factor = narrow(np.asarray(summary.factor))

    def train(held_out: IntArray) -> _LocalFold:
        rows = _training_rows(weights, held_out)
        rule = min(DEFAULT_FOLDS, max(len(rows), 2)) if selector.rule is None else selector.rule
        labels = make_folds(rule, problem.samples, rows, selector.seed).labels
        own = centre(factor[rows], weights[rows])
        if selector.rule is None and own.shape[1] > _DEFAULT_WIDTH:
            own = narrow(own, _DEFAULT_WIDTH)
        windows = kind.tuned(points[rows], weights[rows], own, labels)
        return _LocalFold(held_out, points, weights, windows)

    return train


def _training_rows(weights: FloatArray, held_out: IntArray) -> IntArray:
    return np.setdiff1d(np.flatnonzero(weights), held_out, assume_unique=True)


@dataclass(frozen=True, eq=False)
class _LocalFold:
    """`points` and `weights` are those of all samples, and are shared between folds."""

    held_out: IntArray
    points: FloatArray
    weights: FloatArray
    windows: Windows

    def predict(self, cells: Cells) -> FloatArray:
        rows = _training_rows(self.weights, self.held_out)
        weights, queries = self.weights[rows], self.points[self.held_out]
        neighbours = Neighbours(self.points[rows], weights)
        radii = self.windows.radii(neighbours, queries)[:, 0]
        values, gappy = cells.values[rows], np.flatnonzero(cells.incomplete)
        observed = 1.0 - cells.missing[np.ix_(rows, gappy)]
        # A window that holds only gaps of a cell falls back on that cell's mean.
        means = _ratio(weights @ values[:, gappy], weights @ observed, np.nan)
        predicted = np.empty((len(queries), values.shape[1]))
        for run, kernel in neighbours.kernels(queries, radii):
            if kernel.nnz > _DENSE_SHARE * np.prod(kernel.shape):
                kernel = kernel.toarray()
            sums = kernel @ values
            predicted[run] = sums / kernel.sum(axis=1)[:, None]
            predicted[run, gappy] = _ratio(sums[:, gappy], kernel @ observed, means)
        return predicted


def _ratio(sums: FloatArray, weights: FloatArray, otherwise: FloatArray | float) -> FloatArray:
    return np.divide(sums, weights, out=np.full(sums.shape, otherwise), where=weights > 0)
