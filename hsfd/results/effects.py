"""A fitted term without its coefficients: its axes, and how to evaluate it at new predictors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Self, cast

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import Basis
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.edges import Edges
from hsfd.sbf.evaluation import Query
from hsfd.sbf.grids import Circle, Continuum, Grid, Line
from hsfd.terms.scales import Scale
from hsfd.terms.term import BoundTerm, Key, Nesting, Term, Tuning

_RUG_MARKS = 200


@dataclass(frozen=True)
class Axis:
    """One dimension of a component."""

    scale: Scale
    grid: Grid

    @property
    def name(self) -> str:
        """The predictor's name."""
        return self.scale.name

    @property
    def coordinate(self) -> xr.Variable:
        """The grid in the predictor's own units."""
        return self.scale.coordinate(self.grid.points)


@dataclass(frozen=True)
class Effect:
    """A fitted term.

    Attributes
    ----------
    term
        Its specification, with the chosen bandwidth and degree filled in.
    multiplier
        The scale of a numeric ``by``, of which the component is the coefficient.
    rug
        Evenly spaced order statistics of the first axis's training values, on its numeric scale.
    nesting
        For a ``by`` factor without a term of its own.
    edges
        How a smooth component goes on beyond its data. Without them it is held.
    empty
        The component's points that have no sample within the kernel's reach.
    by_cell, own_range
        The names of its predictors by cell, and whether each cell has its own range of the first.
        The first grid is then a typical cell's, onto which every other range maps.
    """

    name: str
    term: Term
    axes: tuple[Axis, ...]
    multiplier: Scale | None
    tuning: Tuning
    diagnostics: Diagnostics
    rug: tuple[float, ...]
    nesting: Nesting | None = None
    edges: Edges | None = field(default=None, compare=False)
    empty: tuple[int, ...] = ()
    by_cell: tuple[str, ...] = ()
    own_range: bool = False

    @classmethod
    def of(
        cls,
        bound: BoundTerm,
        basis: Basis,
        tuning: Tuning,
        diagnostics: Diagnostics,
        edges: Edges | None,
        column_sums: FloatArray,
    ) -> Self:
        """Keep what outlives the training samples."""
        scales = [margin.scale for margin in bound.margins]
        axes = tuple(map(Axis, scales, basis.grids))
        multiplier = None if bound.multiplier is None else scales[-1]
        ordered = np.sort(bound.values[:, 0])
        picks = np.linspace(0, len(ordered) - 1, min(len(ordered), _RUG_MARKS)).astype(int)
        term, rug = bound.spec.tuned(tuning), tuple(ordered[picks].tolist())
        empty = np.flatnonzero(basis.unreached(column_sums)) if tuning.bandwidths else ()
        described = tuning, diagnostics, rug, bound.nesting, edges, tuple(map(int, empty))
        return cls(bound.name, term, axes, multiplier, *described)

    def in_cells(self, names: tuple[str, ...], *, as_share: bool, own_range: bool) -> Self:
        """Mark its predictors by cell, and give a bandwidth that follows each range `as_share`."""
        term, grid = self.term, self.axes[0].grid
        if own_range and as_share and isinstance(grid, Line):
            term = term.as_share(grid.upper - grid.lower)
        return replace(self, term=term, by_cell=names, own_range=own_range)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the component's own dimensions."""
        return tuple(axis.grid.size for axis in self.axes)

    @property
    def points(self) -> int:
        """The number of values of the component."""
        return prod(self.shape)

    @property
    def own_ends(self) -> int:
        """The number of rows that its cells' own ranges take among the coefficients."""
        return 2 * self.own_range + (self.edges.own_ends if self.edges else 0)

    @property
    def scales(self) -> list[Scale]:
        """The scales of the predictors along its axes, and then of any multiplier."""
        along = [part for axis in self.axes for part in axis.scale.parts]
        return along + [scale for scale in [self.multiplier] if scale]

    @property
    def predictors(self) -> list[str]:
        """The names of the predictors that it reads."""
        return [scale.name for scale in self.scales]

    @property
    def key(self) -> Key:
        """Its key in ``terms=``."""
        return self.name if self.name == self.predictors[0] else tuple(self.predictors)

    @property
    def modifiers(self) -> list[str]:
        """The name of its ``by`` predictor, if it has one."""
        return self.predictors[1:] if self.key == self.name else []

    @property
    def bandwidth(self) -> float | tuple[float, ...] | None:
        """A number, a pair for an interaction of two kernels, or None without a kernel."""
        bandwidths = self.tuning.bandwidths
        return bandwidths[0] if len(bandwidths) == 1 else bandwidths or None

    def encode(self, predictors: Mapping[str, Predictor]) -> FloatArray:
        """Return its predictors as numbers ``(n, k)``, as in training: any numeric ``by`` last."""
        return np.column_stack([scale.encode(predictors[scale.name]) for scale in self.scales])

    def query(self, values: FloatArray) -> Query:
        """Ask for the component at `values`: a column for each axis, and then any multiplier."""
        grids = [axis.grid for axis in self.axes]
        return Query.of(grids, values, self.term.holds_at_edge, self.edges)

    def read_ends(self, a: Any, b: Any) -> list[tuple[Any, ...]]:
        """Return the two ends of a contrast, each with a value for as many axes."""
        is_point = len(self.axes[0].scale.parts) > 1
        ends = [end if isinstance(end, tuple) and not is_point else (end,) for end in (a, b)]
        count = len(ends[0])
        if len(ends[1]) != count or not 0 < count <= len(self.axes):
            raise ValueError(
                f"Give two values of {self.predictors[0]!r}, or two tuples with a value for each "
                f"of {self.predictors[: len(self.axes)]}, not {a!r} and {b!r}."
            )
        return ends

    def derivative(self) -> tuple[FloatArray, Axis]:
        """Return the matrix that differentiates along the first continuous axis, and that axis."""
        for place, axis in enumerate(self.axes):
            if isinstance(axis.grid, Continuum):
                slopes = axis.grid.slopes(np.eye(axis.grid.size))
                before, after = prod(self.shape[:place]), prod(self.shape[place + 1 :])
                return np.kron(np.eye(before), np.kron(slopes, np.eye(after))), axis
        raise ValueError(
            f"{self.name!r} is categorical, or more than one number, and has no slope. "
            "Use contrast() instead."
        )

    def stretch(self, ends: Any) -> Any:
        """Return how many units of its grid one unit of the predictor is, given cells' `ends`."""
        line, (lower, upper) = cast(Line, self.axes[0].grid), ends
        return (line.upper - line.lower) / np.where(upper > lower, upper - lower, np.inf)

    def support(self) -> str:
        """Word the range seen in training."""
        ranges = [
            "{!r} ({} to {})".format(axis.name, *map(_brief, axis.coordinate.values[[0, -1]]))
            for axis in self.axes
            if isinstance(axis.grid, Line)
        ]
        narrower = []
        if self.edges and self.term.ends_with_data:
            narrower = ["a level"] * (len(self.axes) > 1) + ["a cell"] * self.edges.by_cell
        own = f", or its part in {' or '.join(narrower)}" if narrower else ""
        return f"the support of {' and '.join(ranges) or repr(self.name)}{own}"


def in_words(value: Any) -> str:
    """Word one end of a contrast, which may be a whole curve."""
    is_curve = isinstance(value, xr.DataArray) and value.ndim
    return f"a given {value.name or 'curve'}" if is_curve else str(value)


def _brief(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:19]


def encode_on_grid(effect: Effect, predictors: dict[str, Predictor]) -> FloatArray:
    """Return a term's predictors as numbers ``(n, k)``, each within its grid."""
    return within_grid(effect, effect.encode(predictors))


def within_grid(effect: Effect, values: FloatArray) -> FloatArray:
    """Wrap or clip a term's `values` ``(n, k)`` onto its grids, in place."""
    for x, axis in zip(values.T, effect.axes, strict=False):
        if isinstance(cycle := axis.grid, Circle):
            x[:] = cycle.lower + (x - cycle.lower) % cycle.span
        elif isinstance(line := axis.grid, Line):
            x.clip(line.lower, line.upper, out=x)
    return values
