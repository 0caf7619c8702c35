"""Terms at some rows of their predictors: the one place where a fit is evaluated.

The terms that all cells share are summed by one sparse product. A term whose predictor differs from
cell to cell is interpolated in each.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly
from hsfd.messages import counted, warn
from hsfd.results.by_cell import Column, OwnTerm
from hsfd.results.effects import Effect
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.evaluation import OTHERWISE, Evaluation, Extrapolation, Query
from hsfd.streaming.expansion import Finish, map_slabs, product

# Fewer rows of an array with its samples last would waste most of each cache line.
_FEWEST_ROWS = 8


class _Shared(NamedTuple):
    """A term that all cells share, and where its component and any ends stand."""

    query: Query
    rows: slice
    ends: slice


class Block(NamedTuple):
    """What a task has of a design's rows and e elements, from the position `origin` on.

    The `coefficients` are ``(L, e, size)``, the `columns` ``(m, e, 1)``, and any `responses`
    ``(m, *tile)`` as they are stored.
    """

    design: "Design"
    origin: tuple[int, ...]
    coefficients: FloatArray
    columns: Sequence[np.ndarray]
    responses: Any


@dataclass(frozen=True, eq=False)
class Design:
    """The sum of some terms in m rows.

    Attributes
    ----------
    shared, own
        The terms by name. The intercept's is None.
    coefficients, columns
        What the terms index, in memory or in chunks. A task's design has its `Block`'s instead.
    """

    size: int
    extrapolate: Extrapolation
    shared: Mapping[str | None, _Shared]
    own: Mapping[str, OwnTerm]
    element_ndim: int
    coefficients: Any = None
    columns: Sequence[Any] = ()

    @classmethod
    def of(
        cls,
        terms: Sequence[tuple[Effect | None, FloatArray | Sequence[Column], slice, slice]],
        coefficients: Any,
        size: int,
        extrapolate: Extrapolation,
        element_ndim: int = 0,
    ) -> Self:
        """Take each term with its predictors, ``(m, k)`` or by cell, and its rows and ends."""
        shared, own, columns = dict[str | None, _Shared](), {}, list[Any]()
        runs = [term[2] for term in terms] + [term[3] for term in terms]
        kept, coefficients = spans([r.stop - r.start for r in runs]), take(coefficients, runs)
        for (effect, values, *_), rows, ends in zip(terms, kept, kept[len(terms) :], strict=False):
            if effect is None:
                shared[None] = _Shared(Query.intercept(size), rows, ends)
            elif isinstance(values, np.ndarray):
                shared[effect.name] = _Shared(effect.query(values), rows, ends)
            else:
                encoders = {k: column.encode for k, column in enumerate(values, len(columns))}
                own[effect.name] = OwnTerm(effect, encoders, rows, ends)
                columns += [column.data for column in values]
        return cls(size, extrapolate, shared, own, element_ndim, coefficients, columns)

    @property
    def shape(self) -> tuple[int]:
        """The number of rows."""
        return (self.size,)

    def __getitem__(self, rows: slice | IntArray) -> Self:
        """Take some rows, without the arrays. They can refuse to extrapolate, but do not warn."""
        shared = {k: term._replace(query=term.query.take(rows)) for k, term in self.shared.items()}
        size = len(range(self.size)[rows] if isinstance(rows, slice) else rows)
        return replace(self, size=size, shared=shared, coefficients=None, columns=())

    def only(self, names: Collection[str]) -> Self:
        """Keep just some terms."""
        shared = {name: term for name, term in self.shared.items() if name in names}
        return replace(self, shared=shared, own={k: v for k, v in self.own.items() if k in names})

    def over_whole_range(self, coefficients: FloatArray) -> FloatArray:
        """Sum the shared terms ``(m, e, size)`` as if no cell had a shorter range."""
        own = self.of_shared(coefficients)
        return np.reshape(self.evaluation.matrix @ own.reshape(len(own), -1), (-1, *own.shape[1:]))

    def overhanging(self, coefficients: FloatArray, errors: FloatArray) -> IntArray:
        """List the rows in which a cell has an error although the row lies beyond its range."""
        found = np.zeros(self.size, bool)
        for query, _, own in self.shared.values():
            if query.own_ends:
                ends = coefficients[own, :, 0].reshape(query.own_ends // 2, 2, -1)
                common = np.fmax.reduce(ends[:, 0], axis=1), np.fmin.reduce(ends[:, 1], axis=1)
                rows = np.flatnonzero(query.outside(np.array(common)))
                x, (lower, upper) = query.values[rows, :1], ends[query.curves[rows]].swapaxes(0, 1)
                found[rows] |= (((x < lower) | (x > upper)) & ~np.isnan(errors[rows, :, 0])).any(1)
        return np.flatnonzero(found)

    @cached_property
    def evaluation(self) -> Evaluation:
        """The sum of the shared terms, which applies to the coefficients `of_shared`."""
        return Evaluation.of([term.query for term in self.shared.values()], self.extrapolate)

    def of_shared(self, coefficients: Any) -> Any:
        """Take the components of the shared terms, and then their ends."""
        terms = self.shared.values()
        return take(coefficients, [term.rows for term in terms] + [term.ends for term in terms])

    def report(self, effects: Sequence[Effect], *, by_cell: bool, subject: str = "") -> bool:
        """Warn of the rows outside the data or refuse them, and tell whether there were any.

        With `by_cell` the range of any single cell counts, unless the coefficients are lazy.
        """
        if not self.shared:
            return False
        by_cell &= isinstance(self.coefficients, np.ndarray) and any(e.own_ends for e in effects)
        found = self.evaluation.outside(self.of_shared(self.coefficients) if by_cell else None)
        flags = {name: rows for name, rows in zip(self.shared, found, strict=True) if rows.any()}
        if left := [effect for effect in effects if effect.name in flags]:
            count = np.any(found, axis=0).sum()
            subject = subject or f"{count:,} of {counted(self.size, 'row')} lie"
            where = " or ".join(effect.support() for effect in left)
            self._object(f"{subject} outside {where}", left)
        return bool(left)

    def flat(self, finish: Finish | None = None, **options: Any) -> Any:
        """Return the sum ``(m, *shape)`` with each element finished; `options` as for `map`."""
        return self.map(partial(_finished, finish), **options)

    def map(
        self, function: Callable[[Block], FloatArray], responses: Any = None, **options: Any
    ) -> Any:
        """Join the results ``(m, e, size)`` of all blocks. The `options` are `map_slabs`'s."""
        given = [] if responses is None else [responses]
        on_block = partial(_on_block, function, len(given))
        arrays = self.coefficients, *given, *self.columns
        return map_slabs(on_block, self, *arrays, element_ndim=self.element_ndim, **options)

    def total(self, coefficients: FloatArray, columns: Sequence[np.ndarray]) -> FloatArray:
        """Sum the terms in a `Block`, as a new array ``(m, e, size)``."""
        if self.shared:
            total = product(self.evaluation, self.of_shared(coefficients))
        else:
            total = np.zeros((self.size, *coefficients.shape[1:]))
        count, left = 0, {}
        for run in split_evenly(self.size * bool(self.own), budgets.STRIP_VALUES // total.shape[1]):
            strip, flags = total[run], []
            for name, term in self.own.items():
                parts = [column[run] for column in columns]
                matrix, outside = term.stencil(coefficients, parts, self.extrapolate)
                component = coefficients[term.rows]
                strip += (matrix @ component.reshape(-1, strip.shape[2])).reshape(strip.shape)
                if outside.any():
                    left[name] = term.effect
                    flags.append(outside)
            count += int(np.any(flags, axis=0).sum())
        if count and (self.coefficients is not None or self.extrapolate == "raise"):
            names = " or ".join(repr(effect.axes[0].name) for effect in left.values())
            found = f"{count:,} of {counted(total[..., 0].size, 'value')}"
            self._object(f"{found} lie outside their cell's range of {names}", left.values())
        return total

    def matrices(self) -> dict[str, FloatArray]:
        """Return what evaluates each component: ``(m, points)``, or ``(elements, m, points)``."""
        matrices = {
            name: Evaluation.of([query], self.extrapolate).matrix[:, : query.points].toarray()
            for name, (query, *_) in self.shared.items()
            if name is not None
        }
        columns = [np.asarray(column).reshape(self.size, -1, 1) for column in self.columns]
        for name, term in self.own.items():
            count = columns[0].shape[1]
            elements = np.asarray(self.coefficients).reshape(len(self.coefficients), count, -1)
            found = term.stencil(elements, columns, self.extrapolate)[0].tocoo()
            places = found.row % count, found.row // count, found.col // count
            matrices[name] = np.zeros((count, self.size, term.effect.points))
            np.add.at(matrices[name], places, found.data)
        return matrices

    def _object(self, found: str, effects: Collection[Effect]) -> None:
        """Refuse what was `found` outside the data, or warn of it, unless the rule settles it."""
        if self.extrapolate == "raise":
            raise ValueError(f"{found}. {OTHERWISE}")
        fate = "is held at its edge value"
        if self.extrapolate == "auto" and any(effect.edges for effect in effects):
            fate = "continues as far as the data support"
        if self.extrapolate in ("auto", "hold"):
            warn(f"{found}. There the component {fate}; see extrapolate=.")


def _on_block(
    function: Callable[[Block], FloatArray],
    given: int,
    design: Design,
    origin: tuple[int, ...],
    coefficients: FloatArray,
    *arrays: np.ndarray,
) -> FloatArray:
    tile = coefficients.shape[1:]
    size = math.prod(tile[len(tile) - design.element_ndim :])
    count = math.prod(tile) // size
    columns = [array.reshape(design.size, count, 1) for array in arrays[given:]]
    flat = coefficients.reshape(len(coefficients), count, size)
    result = function(Block(design, origin, flat, columns, arrays[0] if given else None))
    return result.reshape(len(result), *tile)


def _finished(finish: Finish | None, block: Block) -> FloatArray:
    total = block.design.total(block.coefficients, block.columns)
    if finish:
        for run in strips(total):
            total[run] = finish(total[run])
    return total


def take(coefficients: Any, runs: Sequence[slice]) -> Any:
    """Return some runs of rows one after another, without a copy if they lie so already."""
    runs = [run for run in runs if run.stop > run.start] or [slice(0, 0)]
    if all(a.stop == b.start for a, b in pairwise(runs)):
        return coefficients[runs[0].start : runs[-1].stop]
    return np.concatenate([coefficients[run] for run in runs])


def strips(values: FloatArray) -> list[slice]:
    """Cut the rows of ``(m, e, size)`` into runs that fit the cache."""
    _, count, size = values.shape
    return split_evenly(len(values), max(budgets.STRIP_VALUES // (count * size), _FEWEST_ROWS))
