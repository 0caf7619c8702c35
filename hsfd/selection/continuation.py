"""The choice of how each smooth component goes on beyond its data, from the Gram factor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.problem.dependence import Units
from hsfd.sbf.basis import Basis
from hsfd.sbf.edges import Edges, Ranking
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.evaluation import Evaluation, Query
from hsfd.selection.criterion import noise_cap
from hsfd.terms.model import Model
from hsfd.terms.scales import TimeScale
from hsfd.terms.term import BoundTerm

# A predictor with more autocorrelation takes hundreds of steps to cross its range.
_FOLLOWS_TIME = 0.99

# Of a slab of samples, whose residuals are summed together.
_FEWEST_ROWS = 1024


def choose_edges(
    model: Model,
    system: System,
    heights: FloatArray,
    factor: FloatArray,
    dates: Units,
    *,
    gappy: bool,
) -> list[Edges | None]:
    """Return the edges of each term that continues, from the `heights` that fit a Gram factor.

    `dates` are those of the model's samples.
    """
    if not any(term.spec.continues for term in model.terms):
        return [None] * len(model.terms)
    components = system.readout(heights.copy())
    bases, values = system.bases[1:], [term.values[None] for term in model.terms]
    one_design = model.weights[None], components[None], factor[None]
    return edges_of(model, bases, values, *one_design, dates, gappy=gappy)


def edges_of(
    model: Model,
    bases: Sequence[Basis],
    values: Sequence[FloatArray],
    weights: FloatArray,
    components: FloatArray,
    responses: FloatArray,
    dates: Units,
    *,
    gappy: bool,
) -> list[Edges | None]:
    """Choose edges from m designs, each with its `weights` ``(m, n)`` and r columns of responses.

    The terms' `values` are ``(m, n, k)``, the `components` ``(m, points, r)`` and the `responses`
    ``(m, n, r)``.
    """
    count, pairs = weights.shape[1], zip(bases, values, strict=True)
    queries = [Query.of(basis.grids, x.reshape(weights.size, -1)) for basis, x in pairs]
    queries = [Query.intercept(weights.size), *queries]
    parts = spans([query.points for query in queries])
    step = max(budgets.CACHE_VALUES // (responses[:, 0].size + len(queries)), _FEWEST_ROWS)
    slabs = [slice(start, start + step) for start in range(0, count, step)]
    found = (_residual_sums(queries, weights, components, responses, rows) for rows in slabs)
    masses, sums, squares, totals = (reduce(np.add, each) for each in zip(*found, strict=True))
    # One wild cell must not hide the bends of all the others.
    cap = noise_cap(squares, totals)
    says = np.divide(cap, squares, out=np.ones(len(squares)), where=squares > cap)
    components, noise = np.hstack(list(components)), float(says @ squares) / count

    def choose(term: BoundTerm, query: Query, part: slice) -> Edges:
        grid, x, mass = query.line, query.values[:, 0], masses[part].clip(0)
        partial = components[part] + sums[part] / np.where(mass > 0, mass, np.inf)[:, None]
        curves = query.points // grid.size
        ends = np.repeat([[grid.lower], [grid.upper]], curves, axis=1)
        if curves > 1 and term.spec.ends_with_data:
            ends = ends[::-1].copy()
            np.minimum.at(ends[0], query.curves, x)
            np.maximum.at(ends[1], query.curves, x)
        means = dates.sum(term.values[:, 0]) / dates.sizes
        edges = Edges.choose(
            grid,
            ends,
            mass.reshape(-1, curves).T,
            (partial * np.sqrt(says)).reshape(grid.size, curves, -1).swapaxes(0, 1),
            noise,
            samples=len(term.values),
            follows_time=dates.autocorrelation(means - means.mean()) > _FOLLOWS_TIME,
            is_time=isinstance(term.margins[0].scale, TimeScale),
        )
        return replace(edges, by_cell=gappy and term.spec.ends_with_data)

    return [
        choose(term, query, part) if term.spec.continues else None
        for term, query, part in zip(model.terms, queries[1:], parts[1:], strict=True)
    ]


def _residual_sums(
    queries: Sequence[Query],
    weights: FloatArray,
    components: FloatArray,
    responses: FloatArray,
    rows: slice,
) -> tuple[FloatArray, ...]:
    """Sum some samples' weights and residuals by point, and squared residuals and responses."""
    first, last, _ = rows.indices(count := weights.shape[1])
    places = (np.arange(first, last) + np.arange(0, weights.size, count)[:, None]).ravel()
    queries = [query.take(places) for query in queries]
    design, weights, responses = Evaluation.of(queries).matrix, weights[:, rows], responses[:, rows]
    parts = spans([weights.shape[1]] * len(weights))
    designs = [design[part] for part in parts] if len(parts) > 1 else [design]
    residuals = responses - np.stack([d @ c for d, c in zip(designs, components, strict=True)])
    weighted = residuals * weights[..., None]
    adjoint, shares = design.T, weights.ravel() / len(weights)
    masses = adjoint @ shares
    for query, part in zip(queries, spans([query.points for query in queries]), strict=True):
        if (query.scale != 1).any():  # a sample counts by the square of its multiplier
            masses[part] = (adjoint @ (shares * query.scale))[part]
    return (
        masses,
        np.hstack([own.T @ w for own, w in zip(designs, weighted, strict=True)]),
        np.einsum("mic,mic->mc", weighted, residuals).ravel(),
        np.einsum("mi,mic,mic->mc", weights, responses, responses).ravel(),
    )


def rankings(model: Model) -> list[Ranking]:
    """Rank the samples of every curve whose range a cell's gaps may shorten."""
    found = []
    for term in model.terms:
        if term.spec.continues and term.spec.ends_with_data:
            order = np.argsort(term.values[:, 0])
            by_level = len(term.margins) > 1 and term.multiplier is None
            levels = term.values[order, 1] if by_level else np.zeros(len(order))
            for own in (order[levels == level] for level in np.unique(levels)):
                found.append(Ranking(model.rows[own], term.values[own, 0]))
    return found
