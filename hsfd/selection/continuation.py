"""The choice of how each smooth component goes on beyond its data, from the Gram factor."""

from dataclasses import replace

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.dependence import Units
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
    solution: FloatArray,
    factor: FloatArray,
    dates: Units,
    *,
    gappy: bool,
) -> list[Edges | None]:
    """Return the edges of each term that continues. `dates` are those of the model's samples."""
    if not any(term.spec.continues for term in model.terms):
        return [None] * len(model.terms)
    weights, pairs = model.weights, zip(model.terms, system.bases[1:], strict=True)
    queries = [Query.intercept(len(weights)), *(Query.of(b.grids, t.values) for t, b in pairs)]
    design = Evaluation.of(queries).matrix
    components = system.readout(solution[system.heights] @ system.moments(factor))
    residuals = factor - design @ components
    adjoint, weighted = design.T, residuals * weights[:, None]
    masses, sums = adjoint @ weights, adjoint @ weighted
    squares = np.einsum("ic,ic->c", weighted, residuals)
    # One wild cell must not hide the bends of all the others.
    cap = noise_cap(squares, np.einsum("i,ic,ic->c", weights, factor, factor))
    says = np.divide(cap, squares, out=np.ones(len(squares)), where=squares > cap)
    noise = float(says @ squares) / len(weights)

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
        means = dates.sum(x) / dates.sizes
        edges = Edges.choose(
            grid,
            ends,
            mass.reshape(-1, count).T,
            (partial * np.sqrt(says)).reshape(grid.size, count, -1).swapaxes(0, 1),
            noise,
            samples=len(x),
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
