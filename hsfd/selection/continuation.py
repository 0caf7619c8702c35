"""The choice of how each smooth component goes on beyond its data, from the Gram factor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.dependence import Units
from hsfd.sbf.basis import Basis
from hsfd.sbf.edges import Edges, Ranking
from hsfd.sbf.evaluation import Evaluation, Query
from hsfd.sbf.system import System, spans
from hsfd.selection.criterion import noise_cap
from hsfd.terms import BoundTerm
from hsfd.terms.model import Model
from hsfd.terms.scales import TimeScale

# A predictor with more autocorrelation takes hundreds of steps to cross its range.
_FOLLOWS_TIME = 0.99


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
    one = model.weights[None], components[None], factor[None]
    return edges_of(model, bases, values, *one, dates, gappy=gappy)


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
    design = Evaluation.of(queries).matrix
    designs = (
        [design[rows] for rows in spans([count] * len(weights))] if weights[1:].size else [design]
    )
    residuals = responses - np.stack([d @ c for d, c in zip(designs, components, strict=True)])
    adjoint, weighted = design.T, residuals * weights[..., None]
    sums = np.hstack([own.T @ w for own, w in zip(designs, weighted, strict=True)])
    squares = np.einsum("mic,mic->mc", weighted, residuals).ravel()
    # One wild cell must not hide the bends of all the others.
    cap = noise_cap(squares, np.einsum("mi,mic,mic->mc", weights, responses, responses).ravel())
    says = np.divide(cap, squares, out=np.ones(len(squares)), where=squares > cap)
    components, weights = np.hstack(list(components)), weights.ravel() / len(weights)
    masses, noise = adjoint @ weights, float(says @ squares) / count

    def choose(term: BoundTerm, query: Query, part: slice) -> Edges:
        grid, x = query.line, query.values[:, 0]
        mass = (adjoint @ (weights * query.scale) if term.multiplier else masses)[part].clip(0)
        partial = components[part] + sums[part] / np.where(mass > 0, mass, np.inf)[:, None]
        count = query.points // grid.size
        ends = np.repeat([[grid.lower], [grid.upper]], count, axis=1)
        if count > 1 and term.spec.ends_with_data:
            ends = ends[::-1].copy()
            np.minimum.at(ends[0], query.curves, x)
            np.maximum.at(ends[1], query.curves, x)
        means = dates.sum(term.values[:, 0]) / dates.sizes
        edges = Edges.choose(
            grid,
            ends,
            mass.reshape(-1, count).T,
            (partial * np.sqrt(says)).reshape(grid.size, count, -1).swapaxes(0, 1),
            noise,
            samples=len(term.values),
            follows_time=dates.autocorrelation(means - means.mean()) > _FOLLOWS_TIME,
            is_time=isinstance(term.margins[0].scale, TimeScale),
        )
        return replace(edges, by_cell=gappy and term.spec.ends_with_data)

    parts = spans([query.points for query in queries])
    return [
        choose(term, query, part) if term.spec.continues else None
        for term, query, part in zip(model.terms, queries[1:], parts[1:], strict=True)
    ]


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
