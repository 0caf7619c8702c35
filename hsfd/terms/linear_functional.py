"""The functional linear model: the integral of a curve or field against a smooth coefficient."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, reduce
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs import units
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples
from hsfd.sbf.basis import Basis
from hsfd.sbf.forms import EMPTY, Constrained, Dense, Form, PairProducts
from hsfd.sbf.grids import Grid, Line, VectorGrid, row_products
from hsfd.spaces.domain import Domain
from hsfd.spaces.l2 import L2
from hsfd.spaces.measure import positions
from hsfd.spaces.space import Space
from hsfd.streaming.principal import Projection
from hsfd.terms.functional import Functional, PrincipalScores
from hsfd.terms.scales import Scale
from hsfd.terms.series import CosineModes, Modes, TermSeries
from hsfd.terms.term import STORED, BoundTerm, Candidates, Key, Margin, Term, Tuning
from hsfd.terms.vectors import Coordinates, CurveScale, CurveTerm, VectorScale

# The coefficient is sought among the smoothest functions, in the directions best determined.
_MOST_FUNCTIONS, _MOST_DIRECTIONS = 256, 64

# Default penalties, over the number of samples: from leaving nothing to taking nothing.
_PENALTIES = np.geomspace(1e3, 1e-12, 31)

# White noise of this relative size puts the directions in which no curve varies last, smoothest
# first. They add nothing to the fit, but the bands must allow for them.
_TIE_BREAK = 1e-6


@dataclass(frozen=True, repr=False)
class LinearFunctional(CurveTerm):
    """The integral of a curve or field against a smooth coefficient, which is its component.

    Along a dimension called ``lag`` the integral is a plain sum, so that the coefficient is a
    distributed lag. Gaps in the predictor are treated as by `Functional`.

    Parameters
    ----------
    space
        The predictor's own space, whose inner product is the integral.
    penalty
        The weight of the coefficient's roughness, or None to search. At 1 it is as heavy as one
        sample in the direction that the curves determine best.

    Examples
    --------
    >>> x = xr.DataArray(np.random.default_rng(0).normal(size=(99, 4)), dims=("time", "lag"))
    >>> y = (x * [4, 3, 2, 1]).sum("lag")
    >>> y.hsbf.fit({"x": x}, terms={"x": LinearFunctional()}).components["x"].values.round(2)
    array([4., 3., 2., 1.])
    """

    space: Space | str = "l2"
    _: KW_ONLY
    penalty: float | None = None

    kind = "linear_functional"

    def __post_init__(self) -> None:
        """Check the penalty."""
        penalty = self.penalty
        if penalty is not None and not (isinstance(penalty, Real) and 0 < penalty < math.inf):
            raise ValueError(f"penalty must be None, or positive and finite, not {penalty!r}.")

    def takes_curves(self, key: Key, X: Any, dim: Any) -> bool:
        """It takes nothing else."""
        return not isinstance(key, tuple)

    def tuned(self, tuning: Tuning) -> Self:
        """Return the specification with the chosen penalty."""
        return replace(self, penalty=tuning.penalty)

    def scale(self, name: str, samples: Samples, weights: FloatArray) -> CurveScale:
        """Find the directions of the coefficient that the curves show most of for their roughness.

        They are orthogonal both over the samples and in the penalty (Demmler and Reinsch 1975).
        """
        space, lags = self.space, samples.curves[name].sizes.get("lag")
        if space in ("l2", L2()) and lags and "lag" not in samples.dims:
            space = L2("lag", weights=xr.DataArray(np.ones(lags), dims="lag", attrs={"units": "1"}))
        principal, _ = PrincipalScores.train(name, Functional(space=space), samples, weights)
        domain = principal.domain
        functions = _smooth_functions(name, domain) * ~np.isnan(principal.vectors[0])
        seen, missing = principal.project(samples, functions)
        used = (weights > 0) & ~missing
        shares = weights[used] / weights[used].sum()
        spread = (seen.products[used] - shares @ seen.products[used]) * np.sqrt(shares)[:, None]
        spread = np.linalg.qr(spread, mode="r")
        squares, vectors = np.linalg.eigh(domain.gram(functions))
        noise = (vectors * np.sqrt(squares.clip(0) / squares[-1])).T * np.linalg.norm(spread)
        _, lengths, rotation = np.linalg.svd(np.vstack([spread, _TIE_BREAK * noise]))
        count = min(int(np.sum(squares > 1e-15 * squares[-1])), _MOST_DIRECTIONS)
        rotation = rotation[:count] * (np.sqrt(_roughness(count)) / lengths[0])[:, None]
        functions = np.tensordot(rotation, functions, 1)
        basis = domain.label(functions, {STORED: None}, name=None, attrs={})
        return IntegralScale(name, principal, basis)

    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, Term]
    ) -> BoundTerm:
        """Meet the training samples."""
        curves = cast(Coordinates, predictors[str(key)])
        grid = Directions(curves.values.shape[1])
        margin = Margin(VectorScale(f"{key}_direction", (curves.scale,)), curves.values, grid)

        def basis(tuning: Tuning) -> Basis:
            return Ridge(grid, cast(float, tuning.penalty))

        candidates = Candidates([Tuning(penalty=self.penalty)], basis)
        if self.penalty is None:
            count = len(curves.values)
            signal = curves.values[:, :-1].var(axis=0) / _roughness(grid.size - 1)
            df = np.sum(signal / (signal + _PENALTIES[:, None]), axis=1)
            # Past the last direction nothing changes, and past half the samples noise is fitted.
            ladder = _PENALTIES[(df <= count / 2) & (signal.min() < 1e5 * _PENALTIES)]
            tunings = [Tuning(penalty=float(count * penalty)) for penalty in ladder]
            # The equivalent kernel's width is the fourth root of the penalty (Silverman 1984).
            start = min(int(np.sum(ladder > 1e-3)), len(ladder) - 1)
            candidates = Candidates(tunings, basis, start, (ladder**0.25).tolist())
        return BoundTerm(str(key), self, (margin,), candidates, candidates, None)

    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return the leading directions."""
        return TermSeries((DirectionModes(grids[0], min(grids[0].size, len(values) // 4 + 2)),))

    def view(self, scale: Scale, grid: Grid) -> xr.DataArray:
        """Return the coefficient on the predictor's own grid; NaN where that was never observed."""
        curves = cast(IntegralScale, scale.parts[0])
        domain = curves.principal.domain
        observed = domain.label(~np.isnan(curves.principal.vectors[0]), {}, name=None, attrs={})
        table = curves.basis.pad({STORED: (0, 1)}, constant_values=0).where(observed)
        per = "1" if domain.geometry.transform else domain.units
        table.attrs = {"per": units.product(per, domain.measure_units)}
        return table


def _roughness(count: int) -> FloatArray:
    """Return the penalty on each direction. They are scaled to have that of a cosine series."""
    return np.arange(1.0, count + 1) ** 4


def _smooth_functions(name: str, domain: Domain) -> FloatArray:
    """Return the smoothest products of each dimension's modes, each of unit roughness."""
    if not domain.dims:
        raise ValueError(
            f"{name!r} has one number a sample, and LinearFunctional needs a curve or a field. "
            "Use Linear(), or give it a further dimension such as 'lag'."
        )
    tables, by_dim = zip(*(_modes_along(domain, dim) for dim in domain.dims), strict=True)
    if (labels := math.prod(len(f) for f in by_dim if not f.any())) > _MOST_FUNCTIONS:
        raise ValueError(
            f"{name!r} has {labels:,} labels without an order, along which no coefficient can be "
            f"smooth, and the limit is {_MOST_FUNCTIONS}. Put it on a grid, or use Functional()."
        )
    frequencies = reduce(np.hypot.outer, by_dim)
    kept = np.argsort(frequencies, axis=None, kind="stable")[:_MOST_FUNCTIONS]
    functions: FloatArray = np.ones((len(kept), 1))
    for table, modes in zip(tables, np.unravel_index(kept, frequencies.shape), strict=True):
        functions = row_products(functions, table.T[modes])
    geometry = domain.geometry  # of log-ratios, for one, only those that sum to 0 are elements
    functions = geometry.flatten(geometry.decode(functions.reshape(len(kept), -1, geometry.size)))
    functions = functions / frequencies.ravel()[kept, None, None].clip(0.5) ** 2
    return np.asarray(functions.reshape(-1, *domain.shape))


def _modes_along(domain: Domain, dim: Hashable) -> tuple[FloatArray, FloatArray]:
    """Return a dimension's modes ``(size, count)`` and frequencies; for labels, indicators."""
    size = domain.shape[domain.dims.index(dim)]
    x = np.arange(float(size))
    if dim in domain.coords:
        located = positions(domain.coords[dim], dim)
        is_counted = domain.describe_measure()[str(dim)] == "counting"
        x = 0 * x if located is None or is_counted else located[0]
    if not np.ptp(x) > 0:
        return np.eye(size, min(size, _MOST_FUNCTIONS)), np.zeros(size)
    modes = CosineModes(Line(2, x.min(), x.max()), min(size + 2, _MOST_FUNCTIONS // 2))
    return modes.at(x), modes.frequencies


@dataclass(frozen=True, eq=False)
class IntegralScale(CurveScale):
    """A curve as its integrals against the functions in `basis`, followed by 1."""

    basis: xr.DataArray

    @property
    def directions(self) -> FloatArray:
        """The functions, in flat order."""
        return self.basis.transpose(STORED, *self.principal.domain.dims).to_numpy()

    def numbers(self, seen: Projection) -> FloatArray:
        """Append the 1, whose coefficient centres the effect."""
        return np.pad(seen.products, [(0, 0), (0, 1)], constant_values=1)


@dataclass(frozen=True)
class Directions(VectorGrid):
    """The unit vectors. A linear function's values there are its slopes."""

    @cached_property
    def points(self) -> FloatArray:
        """The unit vectors."""
        return np.eye(self.size)

    def neighbours(self, x: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return all points, weighted by the coordinates of `x`."""
        return np.broadcast_to(np.arange(self.size), x.shape), x


@dataclass(frozen=True, eq=False)
class Ridge(Basis):
    """Penalised least squares on the integrals, with a constant that centres them."""

    grid: Directions
    penalty: float

    is_symmetric = True

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The directions."""
        return (self.grid,)

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the values, and their products."""
        return values, cast(FloatArray, PairProducts(values))

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the least-squares block, with the penalty and the centring."""
        gram = sums.reshape(-1, self.size, self.size)
        penalty = np.diag(np.append(self.penalty * _roughness(self.size - 1), 0))
        centring = gram[:, -1:] / np.sqrt(np.maximum(gram[:, -1:, -1:], EMPTY))
        return Constrained(Dense(gram + unit[:, None, None] * penalty), centring)

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the values."""
        return values


class DirectionModes(Modes):
    """The constant, and then the integrals."""

    @property
    def frequencies(self) -> FloatArray:
        """Those of the fit's penalty, but the first two directions go unshrunk, as a line does."""
        order = np.arange(float(self.count))
        return order * (order > 2)

    def at(self, x: FloatArray) -> FloatArray:
        """Put the constant first."""
        return np.roll(x, 1, axis=1)[:, : self.count]
