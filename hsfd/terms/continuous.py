"""What smooth, periodic and linear terms share: a continuous axis, and ``by=``."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import Basis
from hsfd.sbf.factored import Factored, Factors
from hsfd.sbf.forms import EMPTY, Diagonals, Form, Interleaved
from hsfd.sbf.grids import Grid, Levels, Line, interpolation, row_products
from hsfd.sbf.tabulation import summation
from hsfd.terms.scales import NumberScale
from hsfd.terms.series import LevelModes, Modes, TermSeries
from hsfd.terms.support import Support
from hsfd.terms.term import BoundTerm, Candidates, Key, Margin, Term, Tuning, varied

# The length of a series follows the samples of so many of the largest levels.
_TELLING_LEVELS = 8


@dataclass(frozen=True, repr=False)
class ContinuousTerm(Term):
    """A function of one continuous predictor, which another may modify."""

    by: str | None = field(default=None, kw_only=True)

    def needs(self, key: Key) -> tuple[str, ...]:
        """Return the term's own predictor, and its ``by``."""
        if self.by == key:
            raise ValueError(f"The term for {key!r} has by={key!r}. Name another predictor.")
        return super().needs(key) + (() if self.by is None else (self.by,))

    @abstractmethod
    def bind_alone(self, predictor: Predictor, *, centred: bool) -> BoundTerm:
        """Meet the training samples, ignoring ``by``."""

    @abstractmethod
    def modes(self, grid: Grid, x: FloatArray, tuning: Tuning) -> Modes:
        """Return the basis for inference, ignoring ``by``."""

    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, Term]
    ) -> BoundTerm:
        """Meet the training samples."""
        predictor = predictors[str(key)]
        if self.by is None:
            return self.bind_alone(predictor, centred=True)
        by, its_term = predictors[self.by], model.get(self.by)
        if its_term is not None and its_term.is_factor:
            margin = its_term.margin(by)
            factor = Levels(margin.outline.size)
            bound = self.bind_alone(predictor, centred=True)
            flat = _single_valued(bound.margins[0].values, margin)
            return _modified(bound, margin, partial(PerLevel, factor=factor, flat=flat))
        margin = _multiplier(by)
        scale = _typical_size(margin.values)
        bound = self.bind_alone(predictor, centred=_holds_mean(its_term))
        bound = _modified(bound, margin, partial(Varying, scale=scale))
        return replace(bound, may_pool=False, multiplier=self.by)

    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return the modes, for each level of a factor or times a number."""
        if len(grids) > 1:
            # Each level has a series of its own, which further levels do nothing to determine.
            level = values[:, 1].astype(np.intp)
            values = values[np.isin(level, np.argsort(-np.bincount(level))[:_TELLING_LEVELS])]
        own = self.modes(grids[0], values[:, 0], tuning)
        if self.by is None or len(grids) > 1:
            return TermSeries((own, *(LevelModes(factor, factor.size) for factor in grids[1:])))
        scale = _typical_size(values[:, 1])
        return TermSeries((own,), scale=scale, centred=_holds_mean(model.get(self.by)))

    @property
    def modifier(self) -> str | None:
        """The name of its ``by`` predictor, if it has one."""
        return self.by

    @property
    def spans_lines(self) -> bool:
        """Whether the term can be a straight line in its predictor."""
        return self.by is None


def _holds_mean(its_term: Term | None) -> bool:
    """Tell whether a numeric ``by`` has a term that holds the mean of its varying coefficient."""
    return its_term is not None and its_term.spans_lines


def _typical_size(z: FloatArray) -> float:
    return float(np.sqrt(np.mean(np.square(z))))


def _single_valued(x: FloatArray, factor: Margin) -> tuple[int, ...]:
    """Return the levels within which `x` does not vary."""
    codes = factor.values.astype(np.intp)
    example = np.empty(factor.outline.size)
    example[codes] = x
    return tuple(np.flatnonzero(np.bincount(codes, x != example[codes]) == 0).tolist())


def _multiplier(predictor: Predictor) -> Margin:
    scale = NumberScale(predictor.name, attrs=predictor.attrs)
    values = varied(scale.name, scale.encode(predictor))
    lower, upper = float(values.min()), float(values.max())
    return Margin(scale, values, Support(Line(2, lower, upper), lower, upper, 0.0))


def _wrapped(
    wrap: Callable[[Basis], Basis], inner: Callable[[Tuning], Basis], tuning: Tuning
) -> Basis:
    return wrap(inner(tuning))


def _modified(bound: BoundTerm, by: Margin, wrap: Callable[[Basis], Basis]) -> BoundTerm:
    def wrapped(candidates: Candidates) -> Candidates:
        return replace(candidates, basis=partial(_wrapped, wrap, candidates.basis))

    return replace(
        bound,
        margins=(*bound.margins, by),
        candidates=wrapped(bound.candidates),
        draft=wrapped(bound.draft),
        null_space=None if bound.null_space is None else wrap(bound.null_space),
    )


@dataclass(frozen=True, eq=False)
class Modified(Basis):
    """Some `copies` of an `inner` basis, their coefficients taken in turn."""

    inner: Basis

    @property
    def copies(self) -> int:
        """How many."""
        return 1

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The inner axis."""
        return self.inner.grids

    @property
    def heights(self) -> int:
        """The number of coefficients that determine the component."""
        return self.inner.heights * self.copies

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.inner.size * self.copies

    @property
    def is_symmetric(self) -> bool:
        """Whether the inner basis is."""
        return self.inner.is_symmetric

    def widened(self, factor: float) -> Basis:
        """Widen the inner basis."""
        return replace(self, inner=self.inner.widened(factor))

    def readout(self, heights: FloatArray) -> FloatArray:
        """Read out each copy."""
        return self.inner.readout(heights.reshape(self.inner.heights, -1)).reshape(self.points, -1)

    def unreached(self, column_sums: FloatArray) -> BoolArray:
        """Flag the points of each copy."""
        return self.inner.unreached(column_sums.reshape(-1, self.copies)).ravel()


@dataclass(frozen=True, eq=False)
class PerLevel(Modified):
    """A copy of `inner` for each level of a factor.

    Averaged over the predictor values of all samples, every level's curve has the same mean. The
    factor's own term then compares levels at equal values, which is direct standardisation.
    The `flat` levels hold one value of the inner predictor, and their curves are zero.
    """

    factor: Levels
    flat: tuple[int, ...] = ()

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The inner axis, then the levels."""
        return (*self.inner.grids, self.factor)

    @property
    def copies(self) -> int:
        """One for each level."""
        return self.factor.size

    def _spread(self, table: FloatArray, values: FloatArray) -> FloatArray:
        indicators = interpolation([self.factor], values[..., 1:])
        indicators[..., list(self.flat)] = 0
        return row_products(table, indicators)

    def _by_level(self, sums: FloatArray, unit: FloatArray) -> tuple[FloatArray, FloatArray]:
        count = self.factor.size
        split = sums.reshape(len(sums), -1, count).swapaxes(1, 2)
        if self.flat:
            # Their columns are zero, so any block that can be inverted gives them a curve of zero.
            split = split.copy()
            everywhere = self.inner.grids[0].points[:, None]
            split[:, list(self.flat)] = self.inner.tabulate(everywhere)[1].sum(axis=0)
        return split.reshape(len(sums) * count, -1), np.repeat(unit, count)

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the inner columns and features, each split by level."""
        columns, features = self.inner.tabulate(values)
        return self._spread(columns, values), self._spread(features, values)

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold the inner basis once, with each sample's level."""
        count, level = self.factor.size, values[:, 1].astype(np.intp)
        varies = 1.0 - np.isin(level, self.flat)
        inner = self.inner.factorise(values[:, :1], summation(level, weights[0] * varies, count))
        levels = Factored(level[:, None], varies[:, None], (count,))
        columns = inner.columns.times(levels)
        evaluation = columns if self.is_symmetric else inner.evaluation.times(levels)
        return Factors(columns, evaluation, inner.sums.T.reshape(1, -1))

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the levels' inner blocks, with equal standardised means and (2.5) overall."""
        inner = cast(Diagonals, self.inner.form(*self._by_level(sums, unit)))
        shape = len(sums), self.factor.size, -1
        columns, weights = (a.reshape(shape) for a in cast(tuple[Any, Any], inner.centring))
        varies = weights > EMPTY
        varies[:, list(self.flat)] = False
        own_mean, roots = columns / np.maximum(weights, EMPTY), np.sqrt(np.maximum(weights, 0))
        shares = weights * varies / np.maximum(np.sum(weights * varies, 1, keepdims=True), EMPTY)
        excess = varies * (np.sum(shares * own_mean, 1, keepdims=True) - own_mean)
        own, common = (own_mean + excess) * roots, shares * excess
        constraints = own.mT, common.mT, (varies * roots)[..., 0]
        return Interleaved(replace(inner, centring=None), *constraints, self.inner.constant)

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check the windows of every level."""
        return np.all(self.inner.supported(*self._by_level(sums, unit)).reshape(len(sums), -1), 1)

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the inner evaluation, split by level."""
        return self._spread(self.inner.evaluation(values), values)


@dataclass(frozen=True, eq=False)
class Varying(Modified):
    """`inner` as the coefficient of a number z, whose typical size is `scale`."""

    scale: float

    def _inner_sums(self, sums: FloatArray, unit: FloatArray) -> tuple[FloatArray, FloatArray]:
        # A sample counts for z squared, and the penalty is in units of one sample.
        mean_square = np.maximum(sums[:, -2], EMPTY) / np.maximum(sums[:, -1], EMPTY)
        return sums[:, :-2], unit * mean_square

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the inner columns times z, and the inner features times z squared."""
        columns, features = self.inner.tabulate(values)
        z = values[..., 1:] / self.scale
        return columns * z, np.concatenate([features * z**2, z**2, np.ones_like(z)], axis=-1)

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold the inner basis, times z."""
        z = values[:, 1] / self.scale
        inner = self.inner.factorise(values[:, :1], weights * z**2)
        sums = np.column_stack([inner.sums, weights @ z**2, weights.sum(axis=1)])
        return Factors(inner.columns.scaled(z), inner.evaluation.scaled(z), sums)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the inner block of the reweighted samples."""
        return self.inner.form(*self._inner_sums(sums, unit))

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check the inner windows."""
        return self.inner.supported(*self._inner_sums(sums, unit))

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the inner evaluation times z."""
        return self.inner.evaluation(values) * (values[..., 1:] / self.scale)

    def readout(self, heights: FloatArray) -> FloatArray:
        """Return the coefficient per unit of z."""
        return self.inner.readout(heights) / self.scale
