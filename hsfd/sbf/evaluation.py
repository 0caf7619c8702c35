"""Components at new values of their predictors, inside the data's range and beyond it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple, Self, cast, get_args

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.edges import Edges
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.grids import Grid, Levels, Line, interpolation, stencil

Extrapolation = Literal["auto", "hold", "linear", "nan", "raise"]

OTHERWISE = "Drop them, or use extrapolate='auto', 'hold', 'linear' or 'nan'."


@dataclass(frozen=True, eq=False)
class Query:
    """The m places at which one component is wanted.

    Attributes
    ----------
    values
        ``(m, axes)``, with no NaN.
    scale
        ``(m,)``: what to multiply by. It is 1, a numeric ``by``, or NaN for a missing predictor.
    is_bounded
        Whether the component ends where its data do, as all but a straight line does.
    edges
        How it goes on from there; without them it is held at the ends of its grids.
    ends
        ``(2, m)``: the range of the data for each row, if it is not that of the `edges`.
    """

    grids: Sequence[Grid]
    values: FloatArray
    scale: FloatArray
    is_bounded: bool = False
    edges: Edges | None = None
    ends: FloatArray | None = None

    @classmethod
    def of(
        cls,
        grids: Sequence[Grid],
        values: FloatArray,
        is_bounded: bool = False,
        edges: Edges | None = None,
        *,
        fill: float = np.nan,
    ) -> Self:
        """Take a column for each axis and then any numeric ``by``; a row with NaN gives `fill`."""
        first = np.concatenate([grid.points[:1].ravel() for grid in grids])
        known, scale = values[:, : len(first)], values[:, len(first) :].prod(axis=1)
        if np.isnan(values).any():
            missing = np.asarray(np.isnan(values).any(axis=1))
            known, scale = np.where(missing[:, None], first, known), np.where(missing, fill, scale)
        return cls(grids, known, scale, is_bounded, edges)

    @classmethod
    def intercept(cls, rows: int) -> Self:
        """Ask for the intercept in every row."""
        return cls([Levels(1)], np.zeros((rows, 1)), np.ones(rows))

    def take(self, rows: IntArray | slice) -> Self:
        """Return the query of some rows."""
        ends = None if self.ends is None else self.ends[:, rows]
        return replace(self, values=self.values[rows], scale=self.scale[rows], ends=ends)

    @property
    def line(self) -> Line:
        """The first grid of a component that has edges."""
        return cast(Line, self.grids[0])

    @property
    def points(self) -> int:
        """The number of values of the component."""
        return prod(grid.size for grid in self.grids)

    @property
    def own_ends(self) -> int:
        """The number of rows that its cells' own ends take among the coefficients."""
        return self.edges.own_ends if self.edges else 0

    @cached_property
    def curves(self) -> IntArray:
        """``(m,)``: each row's level of a ``by`` factor, or 0."""
        return self.values[:, 1:].sum(axis=1).astype(np.intp)

    @cached_property
    def held(self) -> FloatArray:
        """The values, moved onto the range of the data."""
        held = self.grids[0].held(self.values.copy())
        for x, grid in zip(held.T, self.grids, strict=False):
            if self.is_bounded and isinstance(grid, Line):
                lower, upper = self.edges.ends if self.edges else ([grid.lower], [grid.upper])
                curves = self.curves if len(lower) > 1 else 0
                lower, upper = (lower[curves], upper[curves]) if self.ends is None else self.ends
                np.minimum(np.maximum(x, lower), upper, out=x)
        return held

    @cached_property
    def is_inside(self) -> bool:
        """Whether no row lies beyond the range of the data."""
        return bool((self.held == self.values).all())

    @property
    def inflation(self) -> FloatArray:
        """``(m,)``: the share that the distance from the data adds to the errors' variance."""
        if not self.edges:
            return np.zeros(len(self.values))
        beyond = self.values[:, 0] - self.held[:, 0]
        return self.edges.variance(self.curves, beyond) * np.nan_to_num(self.scale) ** 2

    def continuation(self) -> Any:
        """Return the CSR matrix ``(m, points)`` that continues the held component."""
        shape = len(self.values), self.points
        return _continuation(self, cast(Edges, self.edges), slice(0, self.points), shape)

    def outside(self, ends: FloatArray | None = None) -> BoolArray:
        """Flag the rows beyond the range, or beyond the `ends` ``(2, curves)`` if given."""
        if ends is None and self.is_inside:
            return np.zeros(len(self.values), bool)
        held = self.held
        if ends is not None:
            held = np.c_[held[:, 0].clip(*ends[:, self.curves]), held[:, 1:]]
        slack = [grid.slack if isinstance(grid, Line) else 0 for grid in self.grids]
        return np.asarray((np.abs(self.values - held) > slack).any(axis=1) & (abs(self.scale) > 0))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The sum of some components in m rows: ``matrix @ coefficients``, then `amend`.

    The coefficients hold the components of the `queries` in turn, and then the ends
    ``(curves, 2)`` of each one whose cells have their own.
    """

    matrix: Any
    queries: Sequence[Query] = ()
    extrapolate: Extrapolation = "auto"

    @classmethod
    def of(cls, queries: Sequence[Query], extrapolate: Extrapolation = "auto") -> Self:
        """Build the CSR matrix that serves every cell with the whole range."""
        from scipy.sparse import csr_array

        if extrapolate not in get_args(Extrapolation):
            raise ValueError(
                f"extrapolate must be one of {get_args(Extrapolation)}, not {extrapolate!r}."
            )
        indices, weights, slopes = [], [], []
        for query, part in zip(queries, spans([q.points for q in queries]), strict=True):
            values = query.values if extrapolate == "linear" else query.held
            index, weight = stencil(query.grids, values)
            indices.append(index + part.start)
            weights.append(weight * query.scale[:, None])
            if extrapolate == "nan":
                weights[-1][query.outside()] = np.nan
            if extrapolate == "auto" and query.edges and not query.is_inside:
                slopes.append((query, query.edges, part))
        index, weight = np.concatenate(indices, axis=1), np.concatenate(weights, axis=1)
        shape = len(index), sum(query.points + query.own_ends for query in queries)
        starts = np.arange(len(index) + 1) * index.shape[1]
        matrix = csr_array((weight.ravel(), index.ravel(), starts), shape=shape)
        for query, edges, part in slopes:
            matrix += _continuation(query, edges, part, shape)
        return cls(matrix, queries, extrapolate)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of coefficients."""
        return self.matrix.shape  # type: ignore[no-any-return]

    def __getitem__(self, rows: slice) -> Self:
        """Take some rows."""
        return replace(self, matrix=self.matrix[rows], queries=[q.take(rows) for q in self.queries])

    def outside(self, coefficients: FloatArray | None = None) -> list[BoolArray]:
        """Flag each query's rows beyond its range or, with `coefficients`, beyond any cell's."""
        flags = {id(query): query.outside() for query in self.queries}
        if coefficients is not None:
            for query, _, _, ends in self._by_cell(coefficients):
                flags[id(query)] = query.outside(_common(ends))
        return list(flags.values())

    @cached_property
    def inflation(self) -> FloatArray:
        """``(m,)``: by what factor the errors' variance grows with the distance from the data."""
        return sum((query.inflation for query in self.queries), np.ones(self.shape[0]))

    def inflation_by_cell(self) -> "Evaluation":
        """Return what evaluates to `inflation` with each cell's own distance from its data."""
        return _Inflation(type(self.matrix)(self.shape), self.queries)

    def amend(self, result: FloatArray, coefficients: FloatArray) -> None:
        """Correct ``matrix @ coefficients``, ``(m, cells)``, in the cells of a shorter range."""
        if self.extrapolate == "linear":
            return
        for query, edges, points, curve, rows, cells, ends in self._overhangs(coefficients):
            if self.extrapolate == "raise":
                raise ValueError(f"Some rows lie outside the range of a cell. {OTHERWISE}")
            grid, x, heights = query.line, query.values[rows, :1], coefficients[points][:, cells]
            beyond, weights = x - x.clip(*ends), interpolation([grid], ends[..., None])
            values = np.asarray(np.where(beyond < 0, *np.vecdot(weights, heights.T)))
            if self.extrapolate == "auto":
                weights = edges.slope_weights(grid, np.full(len(cells), curve), ends)
                values += beyond * np.where(beyond < 0, *np.vecdot(weights, heights.T))
            if self.extrapolate == "nan":
                values[:] = np.nan
            change = values * query.scale[rows, None] - self.matrix[rows][:, points] @ heights
            result[rows[:, None], cells] += np.where(np.abs(beyond) > grid.slack, change, 0)

    def _overhangs(self, coefficients: FloatArray) -> Iterator["_Overhang"]:
        for query, edges, part, ends in self._by_cell(coefficients):
            outside = query.outside(_common(ends))
            for curve in np.unique(query.curves[outside]):
                rows = np.flatnonzero(outside & (query.curves == curve))
                shorter = np.abs(ends[:, curve] - edges.ends[:, curve, None]) > query.line.slack
                cells = np.flatnonzero(shorter.any(axis=0))
                points = slice(part.start + curve, part.stop, ends.shape[1])
                yield _Overhang(query, edges, points, curve, rows, cells, ends[:, curve, cells])

    def _by_cell(self, coefficients: FloatArray) -> list[tuple[Query, Edges, slice, FloatArray]]:
        """List the queries with ends by cell, their rows, and those ends ``(2, curves, cells)``."""
        count = len(self.queries)
        parts = spans([q.points for q in self.queries] + [q.own_ends for q in self.queries])
        return [
            (q, q.edges, part, coefficients[own].reshape(q.own_ends // 2, 2, -1).swapaxes(0, 1))
            for q, part, own in zip(self.queries, parts[:count], parts[count:], strict=True)
            if q.edges and q.own_ends
        ]


class _Overhang(NamedTuple):
    """The `rows` on one curve that leave the range `ends` ``(2, cells)`` of some of the `cells`."""

    query: Query
    edges: Edges
    points: slice
    curve: int
    rows: IntArray
    cells: IntArray
    ends: FloatArray


class _Inflation(Evaluation):
    def amend(self, result: FloatArray, coefficients: FloatArray) -> None:
        result += self.inflation[:, None]
        for query, edges, _, curve, rows, cells, ends in self._overhangs(coefficients):
            x, scale = query.values[rows, :1], query.scale[rows, None]
            shared, own = (
                edges.variance(curve, x - x.clip(*e)) for e in (edges.ends[:, curve], ends)
            )
            own *= np.where(x < ends[0], *edges.narrowing(query.line, curve, ends))
            result[rows[:, None], cells] += (own - shared) * scale**2


def _common(ends: FloatArray) -> FloatArray:
    """Return the range ``(2, curves)`` that all cells with a fit have in common."""
    lower, upper = ends
    return np.stack([np.fmax.reduce(lower, axis=-1), np.fmin.reduce(upper, axis=-1)])


def _continuation(query: Query, edges: Edges, part: slice, shape: tuple[int, int]) -> Any:
    """Return the CSR matrix of each row's distance beyond its edge, times the slope there."""
    from scipy.sparse import csr_array

    grid, count = query.line, len(edges.mass)
    beyond = (query.values[:, 0] - query.held[:, 0]) * np.nan_to_num(query.scale)
    rows = np.flatnonzero(beyond)
    curves, sides = query.curves[rows], (query.values[rows, 0] > query.held[rows, 0]).astype(int)
    if query.ends is None:
        slopes = edges.slope_weights(grid, np.arange(count), edges.ends)[sides, curves]
    else:
        slopes = edges.slope_weights(grid, curves, query.ends[:, rows])[sides, np.arange(len(rows))]
    columns = part.start + curves[:, None] + count * np.arange(grid.size)
    weights = (beyond[rows, None] * slopes).ravel()
    return csr_array((weights, (rows.repeat(grid.size), columns.ravel())), shape=shape)
