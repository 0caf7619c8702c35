"""A fitted term without its coefficients: its axes, and how to evaluate it at new predictors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, Self, get_args

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.inputs.attributes import require_same_units
from hsfd.inputs.predictors import Predictor
from hsfd.messages import counted, warn
from hsfd.sbf.basis import Basis
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.grids import Continuum, Grid, Line, stencil
from hsfd.spaces.validity import refuse_flags
from hsfd.terms.scales import Scale
from hsfd.terms.term import BoundTerm, Key, Nesting, Term, Tuning

Extrapolation = Literal["hold", "linear", "nan", "raise"]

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

    def held(self, x: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Move values onto the support, and flag those that lay outside by more than rounding."""
        if not isinstance(self.grid, Line):
            return x, np.zeros(x.shape, bool)
        inside = x.clip(self.grid.lower, self.grid.upper)
        return inside, np.abs(x - inside) > 1e-7 * (self.grid.upper - self.grid.lower)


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
    """

    name: str
    term: Term
    axes: tuple[Axis, ...]
    multiplier: Scale | None
    tuning: Tuning
    diagnostics: Diagnostics
    rug: tuple[float, ...]
    nesting: Nesting | None = None

    @classmethod
    def of(cls, bound: BoundTerm, basis: Basis, tuning: Tuning, diagnostics: Diagnostics) -> Self:
        """Keep what outlives the training samples."""
        scales = [margin.scale for margin in bound.margins]
        axes = tuple(map(Axis, scales, basis.grids))
        multiplier = None if bound.multiplier is None else scales[-1]
        ordered = np.sort(bound.margins[0].values)
        picks = np.linspace(0, len(ordered) - 1, min(len(ordered), _RUG_MARKS)).astype(int)
        term, rug = bound.spec.tuned(tuning), tuple(ordered[picks].tolist())
        return cls(bound.name, term, axes, multiplier, tuning, diagnostics, rug, bound.nesting)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the component's own dimensions."""
        return tuple(axis.grid.size for axis in self.axes)

    @property
    def points(self) -> int:
        """The number of values of the component."""
        return prod(self.shape)

    @property
    def scales(self) -> list[Scale]:
        """The scales of its axes, and then of any multiplier."""
        return [axis.scale for axis in self.axes] + [s for s in [self.multiplier] if s]

    @property
    def predictors(self) -> list[str]:
        """The names of the predictors that it reads."""
        return [scale.name for scale in self.scales]

    @property
    def key(self) -> Key:
        """Its key in ``terms=``."""
        return self.name if self.name == self.axes[0].name else tuple(self.predictors)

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
        return np.stack([scale.encode(predictors[scale.name]) for scale in self.scales], axis=-1)

    def stencil(
        self, predictors: Mapping[str, Predictor], *, hold: bool
    ) -> tuple[IntArray, FloatArray, BoolArray]:
        """Return the points ``(m, s)`` that each row takes, their weights, and the rows outside."""
        values, multiplier = np.hsplit(self.encode(predictors), [len(self.axes)])
        missing = np.isnan(values).any(axis=1)
        values[missing] = [axis.grid.points[0] for axis in self.axes]
        outside = np.zeros(len(values), bool)
        for column, axis in enumerate(self.axes if self.term.holds_at_edge else ()):
            inside, beyond = axis.held(values[:, column])
            outside |= beyond
            if hold:
                values[:, column] = inside
        index, weight = stencil([axis.grid for axis in self.axes], values)
        if self.multiplier is not None:
            weight *= multiplier
        weight[missing] = np.nan
        return index, weight, outside

    def contrast(self, a: Any, b: Any) -> tuple[FloatArray, tuple[Axis, ...]]:
        """Return the matrix ``(k, points)`` of the component at `a` minus at `b`, and its axes.

        Single values fix the first axis and leave any other; tuples fix one axis each.
        """
        ends = [end if isinstance(end, tuple) else (end,) for end in (a, b)]
        count = len(ends[0])
        if len(ends[1]) != count or not 0 < count <= len(self.axes):
            raise ValueError(
                f"Give two values of {self.axes[0].name!r}, or two tuples with a value for each of "
                f"{[axis.name for axis in self.axes]}, not {a!r} and {b!r}."
            )
        values = np.empty((2, count))
        for column, axis in enumerate(self.axes[:count]):
            values[:, column] = [axis.scale.locate(end[column]) for end in ends]
            inside, beyond = axis.held(values[:, column])
            if self.term.holds_at_edge and beyond.any():
                warn(f"The contrast reaches outside {self.support()}; it is held at the edge.")
                values[:, column] = inside
        index, weight = stencil([axis.grid for axis in self.axes[:count]], values)
        row = np.bincount(index.ravel(), (weight * [[1], [-1]]).ravel(), prod(self.shape[:count]))
        return np.kron(row, np.eye(prod(self.shape[count:]))), self.axes[count:]

    def level_contrast(self, a: Any, b: Any) -> tuple[str, FloatArray] | None:
        """Return the factor's term and its row in a contrast between two levels' curves."""
        if not self.modifiers or self.multiplier or not (isinstance(a, tuple) and len(a) == 2):
            return None
        factor = self.axes[1]
        first, second = (int(factor.scale.locate(end[1])) for end in (a, b))
        shares = np.array(self.nesting.shares) if self.nesting else np.eye(factor.grid.size)
        return self.nesting.host if self.nesting else factor.name, shares[[first]] - shares[second]

    def derivative(self) -> tuple[FloatArray, Axis]:
        """Return the matrix that differentiates along the first continuous axis, and that axis."""
        for place, axis in enumerate(self.axes):
            if isinstance(axis.grid, Continuum):
                slopes = axis.grid.slopes(np.eye(axis.grid.size))
                before, after = prod(self.shape[:place]), prod(self.shape[place + 1 :])
                return np.kron(np.eye(before), np.kron(slopes, np.eye(after))), axis
        raise ValueError(f"{self.name!r} is categorical and has no slope. Use contrast() instead.")

    def support(self) -> str:
        """Word the range seen in training."""
        ranges = [
            "{!r} ({} to {})".format(axis.name, *map(_brief, axis.coordinate.values[[0, -1]]))
            for axis in self.axes
            if isinstance(axis.grid, Line)
        ]
        return f"the support of {' and '.join(ranges)}"


def _brief(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:19]


def design_matrix(
    effects: Sequence[Effect], predictors: Mapping[str, Predictor], extrapolate: Extrapolation
) -> Any:
    """Return the CSR matrix that evaluates the intercept and all components, stacked, at each row.

    A row that cannot be predicted holds NaN.
    """
    from scipy.sparse import csr_array

    if extrapolate not in get_args(Extrapolation):
        raise ValueError(
            f"extrapolate must be one of {get_args(Extrapolation)}, not {extrapolate!r}."
        )
    for name, scale in {s.name: s for effect in effects for s in effect.scales}.items():
        stated = predictors[name].attrs.get("units")
        require_same_units(repr(name), scale.attrs.get("units"), stated)
        axes = [axis for effect in effects for axis in effect.axes if axis.name == name]
        if not axes or isinstance(axes[0].grid, Continuum):
            seen = axes[0].coordinate.values[[0, -1]] if axes else np.empty(0)
            refuse_flags(
                predictors[name], trained_on=seen.tolist() if seen.dtype.kind == "f" else ()
            )
    rows = len(next(iter(predictors.values())).missing)
    indices: list[IntArray] = [np.zeros((rows, 1), np.intp)]
    weights: list[FloatArray] = [np.ones((rows, 1))]
    offset, outside, places = 1, np.zeros(rows, bool), []
    for effect in effects:
        index, weight, beyond = effect.stencil(predictors, hold=extrapolate != "linear")
        indices.append(index + offset)
        weights.append(weight)
        offset += effect.points
        if beyond.any():
            outside |= beyond
            places.append(effect.support())
    if places:
        found = f"{outside.sum():,} of {counted(rows, 'row')} lie outside {' or '.join(places)}"
        if extrapolate == "raise":
            raise ValueError(f"{found}. Drop them, or use extrapolate='hold', 'linear' or 'nan'.")
        if extrapolate == "hold":
            warn(f"{found}. There the component is held at its edge value; see extrapolate=.")
        if extrapolate == "nan":
            weights[0][outside] = np.nan
    index, weight = np.hstack(indices), np.hstack(weights)
    starts = np.arange(rows + 1) * index.shape[1]
    return csr_array((weight.ravel(), index.ravel(), starts), shape=(rows, offset))
