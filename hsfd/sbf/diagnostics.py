"""How flexible, how large and how entangled each fitted term is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, split_evenly
from hsfd.sbf import symmetric
from hsfd.sbf.basis import Basis
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.grids import Levels

# The most probes of a trace, along each axis.
_CURVE_PROBES, _INTERACTION_PROBES = 100, 10

# An R-squared errs by about the square of this.
_ROUGHLY = 0.03


@dataclass(frozen=True)
class Diagnostics:
    """One term's row of the summary.

    Attributes
    ----------
    edf
        The trace of its hat matrix.
    share
        The mean squared norm of its fitted values, over that of the centred response.
    concurvity
        The R-squared of its fitted values when the other terms are fitted to them.
    """

    edf: float
    share: float
    concurvity: float


def diagnose(
    system: System,
    grams: Sequence[FloatArray],
    variance: float,
    dependants: Sequence[Sequence[int]],
) -> list[Diagnostics]:
    """Describe each term of a small system, but the intercept.

    Parameters
    ----------
    grams
        For each basis, the inner products between its heights.
    dependants
        For each of those terms, the positions in the system of the terms that have it as their
        ``by``. They are centred against it, and cannot stand in for it.
    """
    inverse, overlap, heights = system.inverse, system.products.overlap, system.heights
    total = system.design.weights.sum()
    results = []
    for term, own in enumerate(spans([basis.heights for basis in system.bases])[1:], start=1):
        gram = grams[term]
        square = np.vdot(overlap[own, own], gram)
        centred_square = square - overlap[0, own] @ gram @ overlap[0, own] / total
        reach = system.products.reach[:, own]
        edf = float(np.vdot(inverse[:, heights[own]], reach))
        if not centred_square > 1e-20 * variance * total > 0:
            results.append(Diagnostics(max(edf, 0.0), share=0.0, concurvity=0.0))
            continue
        # The fit without this term, from the inverse of the system with it.
        gone = np.r_[*(system.parts[j] for j in (term, *dependants[term - 1]))]
        refits, rows = inverse @ reach, inverse[gone]
        misfit = (rows.T @ symmetric.solver(rows[:, gone])(refits[gone]) - refits)[heights]
        misfit[own] = np.eye(len(gram))
        unexplained = np.vdot(misfit.T @ (overlap @ misfit), gram) / centred_square
        share, concurvity = square / total / variance, np.clip(1 - unexplained, 0, 1)
        results.append(Diagnostics(edf, float(share), float(concurvity)))
    return results


def diagnose_large(
    system: System, heights: FloatArray, variance: float, dependants: Sequence[Sequence[int]]
) -> list[Diagnostics]:
    """Do the same without an inverse, from the `heights` that fit a Gram factor.

    A term's edf is the trace of its own smoother, as in Hastie and Tibshirani (1990), and its
    concurvity is that of the leading principal component of its fitted values.
    """
    weights = system.design.weights / system.design.weights.sum()
    places = spans([basis.heights for basis in system.bases])[1:]
    leading, kept = np.empty((len(weights), len(places))), np.ones((system.size, len(places)), bool)
    squares = []
    for j, (factors, place) in enumerate(zip(system.factors[1:], places, strict=True)):
        fitted = factors.evaluation @ heights[place]
        mean, gram = weights @ fitted, fitted.T @ (fitted * weights[:, None])
        squares.append(float(np.trace(gram)))
        direction = np.linalg.eigh(gram - np.outer(mean, mean))[1][:, -1]
        leading[:, j] = fitted @ direction - mean @ direction
        kept[np.r_[*(system.parts[gone] for gone in (j + 1, *dependants[j]))], j] = False
    refits = system.matrix_free.iterate(system.moments(leading), 0.0 * kept, _ROUGHLY, kept)
    left = weights @ (leading - system.evaluate(refits[system.heights])) ** 2
    return [
        Diagnostics(edf, square / variance, float(np.clip(1 - unexplained / spread, 0, 1)))
        if spread > 1e-20 * variance > 0
        else Diagnostics(edf, share=0.0, concurvity=0.0)
        for edf, square, spread, unexplained in zip(
            _own_traces(system), squares, weights @ leading**2, left, strict=True
        )
    ]


def _own_traces(system: System) -> list[float]:
    """Return the trace of each term's own smoother, without the constants that centring takes.

    Heights that hardly meet, being of different levels or far apart, share one probe (Tang and
    Saad 2012). Their signs vary, so that what they do share cancels.
    """
    probes = [_probes(basis) for basis in system.bases]
    reach = np.zeros((system.size, max(each.shape[1] for each in probes)))
    for (columns, evaluation, _), shared, part, own in zip(
        system.factors, system.matrix_free.between_nodes, system.parts, probes, strict=True
    ):
        if evaluation is not columns:
            shared = columns.scaled(system.design.weights).mixing.T @ evaluation.mixing
        for some in split_evenly(own.shape[1], budgets.BATCH_VALUES // columns.nodes):
            summed = columns.from_nodes(shared @ evaluation.at_nodes(own[:, some]))
            reach[part][: len(summed), some] = summed
    smoothed, constraints = system.matrix_free.solve_own(reach), system.matrix_free.constraints
    return [
        max(float(np.vdot(own, smoothed[part][: len(own), : own.shape[1]])) - count, 0)
        for own, part, count in zip(probes, system.parts, constraints, strict=True)
    ][1:]


def _probes(basis: Basis) -> FloatArray:
    """Return ``(heights, probes)``, with one entry of 1 or -1 in each row."""
    grids, sizes = basis.grids, basis.shape
    if not grids:
        return np.ones((1, 1))
    most = _CURVE_PROBES if basis.definite else _INTERACTION_PROBES
    # The constraints of an interaction tie the levels together.
    apart = [isinstance(grid, Levels) and basis.definite for grid in grids]
    counts = [1 if free else min(size, most) for size, free in zip(sizes, apart, strict=True)]
    probe = np.ravel(np.ravel_multi_index(tuple(np.indices(sizes)), counts, "wrap"))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(probe), 1))
    return signs * (probe[:, None] == np.arange(math.prod(counts)))
