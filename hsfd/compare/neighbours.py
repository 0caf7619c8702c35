"""Kernel averages over all predictors at once: Nadaraya-Watson and k-NN (paper, section 5.2).

Both weigh the training samples by the Epanechnikov kernel of their Euclidean distance, and differ
only in the window's radius. Predictors are points scaled to [0, 1].
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly
from hsfd.compare.out_of_fold import Cells, Trainer
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.problem.dependence import DEFAULT_FOLDS, Units
from hsfd.problem.problem import Problem
from hsfd.sbf.grids import Circle, Continuum, Levels
from hsfd.sbf.kernels import epanechnikov
from hsfd.selection.folds import make_folds
from hsfd.selection.gram_factor import centre, narrow
from hsfd.selection.selector import Selector
from hsfd.streaming.first_pass import Summary
from hsfd.terms.model import complete_model
from hsfd.terms.smooth import Smooth
from hsfd.terms.term import Margin

MARGIN = 0.001
"""How far a window reaches beyond the neighbour that it must hold."""

# The paper's numbers of candidates.
_BANDWIDTHS, _MOST_NEIGHBOURS = 200, 30
# How many numbers stand for a predictor that is a curve, and for the responses in default tuning.
_MOST_FROM_A_CURVE, _DEFAULT_WIDTH = 6, 32
# BLAS beats a sparse product once this share of the weights is not zero.
_DENSE_SHARE = 0.05


class Neighbours:
    """Training points ``(n, d)`` with their weights ``(n,)``."""

    def __init__(self, points: FloatArray, weights: FloatArray) -> None:
        from scipy.spatial import KDTree

        self._tree, self._weights = KDTree(points), weights

    def __len__(self) -> int:
        return len(self._weights)

    def distances(self, queries: FloatArray, ranks: Sequence[int]) -> FloatArray:
        """Return the distance to the nearest (rank 1), second nearest..., ``(m, ranks)``."""
        return np.asarray(self._tree.query(queries, list(ranks))[0])

    def kernels(self, queries: FloatArray, radii: FloatArray) -> Iterator[tuple[slice, Any]]:
        """Yield runs of the queries with their unnormalised weights, as CSR ``(run, n)``."""
        from scipy.sparse import csr_array

        for run in split_evenly(len(queries), budgets.KEPT_VALUES // len(self)):
            query, sample, distance = self._pairs(queries[run], radii[run])
            weights = epanechnikov(distance / radii[run][query]) * self._weights[sample]
            yield run, csr_array((weights, (query, sample)), (len(radii[run]), len(self)))

    def errors(
        self, responses: FloatArray, queries: FloatArray, observed: FloatArray, radii: FloatArray
    ) -> FloatArray:
        """Return the squared error ``(m, c)`` of each query at each of its ascending `radii`.

        The kernel is ``1 - d**2 / h**2``, so sums of 1 and of ``d**2`` over the rings between
        radii, once accumulated, give every radius for the price of the widest.
        """
        from scipy.sparse import coo_array

        errors = np.empty(radii.shape)
        summed = np.c_[np.ones(len(self)), responses] * self._weights[:, None]
        each = max(len(self), 8 * radii.shape[1] * summed.shape[1])
        for run in split_evenly(len(queries), budgets.KEPT_VALUES // each):
            edges = radii[run]
            query, sample, distance = self._pairs(queries[run], edges[:, -1])
            # Setting the queries apart lets one search place every pair in its ring.
            apart = 2 * edges.max() * np.arange(len(edges))
            ring = np.searchsorted((edges + apart[:, None]).ravel(), distance + apart[query])
            ones, squares = (
                (coo_array((power, (ring, sample)), (edges.size, len(self))) @ summed)
                .reshape(*edges.shape, -1)
                .cumsum(axis=1)
                for power in (np.ones(len(ring)), distance**2)
            )
            sums = ones - squares / edges[..., None] ** 2
            misses = sums[..., 1:] / sums[..., :1] - observed[run, None]
            errors[run] = np.einsum("mcr,mcr->mc", misses, misses)
        return errors

    def _pairs(
        self, queries: FloatArray, radii: FloatArray
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the query, the sample and the distance of every pair inside a window."""
        from scipy.spatial import KDTree

        near = KDTree(queries).sparse_distance_matrix(
            self._tree, radii.max(), output_type="ndarray"
        )
        inside = near["v"] < radii[near["i"]]
        return near["i"][inside], near["j"][inside], near["v"][inside]


@dataclass(frozen=True, eq=False)
class Windows(ABC):
    """A rule for the radius of a window, at each of some ascending `settings`."""

    settings: np.ndarray

    @classmethod
    @abstractmethod
    def candidates(cls, splits: Sequence[tuple[Neighbours, FloatArray]]) -> Self:
        """Return the paper's candidates, given each fold's training set and held-out points."""

    @abstractmethod
    def radii(self, neighbours: Neighbours, queries: FloatArray) -> FloatArray:
        """Return the radii ``(m, settings)``. No window is empty."""

    @classmethod
    def tuned(
        cls, points: FloatArray, weights: FloatArray, factor: FloatArray, folds: IntArray
    ) -> Self:
        """Keep the candidate of least CV error, given a Gram factor ``(n, r)``."""
        # Scoring only some samples of a long record keeps the cost linear in its length.
        scored = np.random.default_rng(0).permutation(len(folds))[: budgets.SCORED_SAMPLES]
        held = {fold: scored[folds[scored] == fold] for fold in np.unique(folds[scored])}
        splits = [
            (Neighbours(points[folds != fold], weights[folds != fold]), points[rows])
            for fold, rows in held.items()
        ]
        windows = cls.candidates(splits)
        errors = np.zeros(len(windows.settings))
        for (fold, rows), (neighbours, queries) in zip(held.items(), splits, strict=True):
            radii = windows.radii(neighbours, queries)
            each = neighbours.errors(factor[folds != fold], queries, factor[rows], radii)
            errors += weights[rows] @ each
        # Of candidates that differ only by rounding, take the first.
        return cls(windows.settings[[np.argmax(errors <= errors.min() * (1 + 1e-10))]])


class FixedWindows(Windows):
    """Nadaraya-Watson: the settings are bandwidths."""

    @classmethod
    def candidates(cls, splits: Sequence[tuple[Neighbours, FloatArray]]) -> Self:
        """Step up from the least bandwidth that leaves no held-out point alone."""
        least = max(neighbours.distances(queries, [1]).max() for neighbours, queries in splits)
        return cls(least + MARGIN * np.arange(1, _BANDWIDTHS + 1))

    def radii(self, neighbours: Neighbours, queries: FloatArray) -> FloatArray:
        """Return the bandwidths, widened where they do not reach the nearest neighbour."""
        nearest = neighbours.distances(queries, [1])
        # A neighbour on the very edge has no weight.
        return np.where(self.settings > nearest * (1 + 1e-9), self.settings, nearest + MARGIN)


class NearestWindows(Windows):
    """Kernel k-NN: the settings are numbers of neighbours."""

    @classmethod
    def candidates(cls, splits: Sequence[tuple[Neighbours, FloatArray]]) -> Self:
        """Count from 1 to 30, or to the size of the smallest training set."""
        most = min(_MOST_NEIGHBOURS, *(len(neighbours) for neighbours, _ in splits))
        return cls(np.arange(1, most + 1))

    def radii(self, neighbours: Neighbours, queries: FloatArray) -> FloatArray:
        """Reach just past the k-th neighbour."""
        return neighbours.distances(queries, self.settings.tolist()) + MARGIN


def local_average(
    kind: type[Windows], problem: Problem, summary: Summary, selector: Selector
) -> Trainer:
    """A kernel average over all predictors, whose window is tuned by cross-validation."""
    points, factor = points_of(problem), narrow(np.asarray(summary.factor))

    def train(held_out: IntArray) -> LocalFold:
        training = problem.without(held_out)
        windows = tune(kind, points, training, factor, selector)
        return LocalFold(held_out, points, training.weights, windows)

    return train


def points_of(problem: Problem) -> FloatArray:
    """Return all predictors of each sample as one point, ``(n, d)``."""
    used = np.hstack([coordinates(margin) for margin in margins(problem).values()])
    points = np.zeros((problem.samples.size, used.shape[1]))
    points[problem.weights > 0] = used
    return points


def tune(
    kind: type[Windows],
    points: FloatArray,
    training: Problem,
    factor: FloatArray,
    selector: Selector,
) -> Windows:
    """Choose the window for a training set, given a Gram factor ``(n, r)`` of all samples."""
    rows = np.flatnonzero(training.weights)
    weights, most = training.weights[rows], max(Units.of(training.samples, rows).count, 2)
    rule = min(DEFAULT_FOLDS, most) if selector.rule is None else selector.rule
    labels = make_folds(rule, training.samples, rows, selector.seed).labels
    own = centre(factor[rows], weights)
    if selector.rule is None and own.shape[1] > _DEFAULT_WIDTH:
        own = narrow(own, _DEFAULT_WIDTH)
    return kind.tuned(points[rows], weights, own, labels)


@dataclass(frozen=True, eq=False)
class LocalFold:
    """`points` and `weights` are those of all samples; only training samples have weight."""

    held_out: IntArray
    points: FloatArray
    weights: FloatArray
    windows: Windows

    def predict(self, cells: Cells) -> FloatArray:
        """Return the held-out samples' flat coordinates, ``(m, t)``."""
        rows = np.flatnonzero(self.weights)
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


def plain_predictors(problem: Problem) -> dict[str, Predictor]:
    """Return the predictors, with the leading numbers that stand for a curve each on its own."""
    plain = {}
    for name, predictor in problem.samples.predictors.items():
        if predictor.values.ndim == 1:
            plain[name] = predictor
            continue
        columns = predictor.values[:, :-1].T[:_MOST_FROM_A_CURVE]
        spreads = np.nanstd(columns, axis=1)
        for k in np.flatnonzero(spreads > 1e-6 * spreads[0]):
            plain[f"{name}[{k}]"] = read_predictor(f"{name}[{k}]", columns[k])
    return plain


def margins(problem: Problem) -> dict[str, Margin]:
    """Encode each predictor over the samples in use, as its own term does."""
    rows = np.flatnonzero(problem.weights)
    predictors = {name: p.take(rows) for name, p in problem.samples.predictors.items()}
    model = complete_model(problem.terms, predictors)
    plain = plain_predictors(problem).items()
    return {name: model.get(name, Smooth()).margin(p.take(rows)) for name, p in plain}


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
