"""What smooth, periodic and linear terms share: a continuous axis, and ``by=``."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.bases import Basis, PerLevel, Varying
from hsfd.core.grids import Grid, Levels, Line
from hsfd.core.search import Menu, Tuning
from hsfd.core.supports import Support
from hsfd.inputs import Predictor
from hsfd.terms.categorical import Categorical
from hsfd.terms.scales import NumberScale
from hsfd.terms.series import LevelModes, Modes, TermSeries
from hsfd.terms.term import BoundTerm, Key, Margin, Term, varied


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
        if isinstance(its_term, Categorical):
            margin = its_term.margin(by)
            factor = Levels(margin.ruler.size)
            bound = self.bind_alone(predictor, centred=True)
            flat = _single_valued(bound.margins[0].values, margin)
            return _modified(bound, margin, lambda basis: PerLevel(basis, factor, flat))
        margin = _multiplier(by)
        scale = _typical_size(margin.values)
        bound = self.bind_alone(predictor, centred=_holds_mean(its_term))
        bound = _modified(bound, margin, lambda basis: Varying(basis, scale))
        return replace(bound, may_pool=False, multiplier=self.by)

    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return the modes, for each level of a factor or times a number."""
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
    example = np.empty(factor.ruler.size)
    example[codes] = x
    return tuple(np.flatnonzero(np.bincount(codes, x != example[codes]) == 0).tolist())


def _multiplier(predictor: Predictor) -> Margin:
    scale = NumberScale(predictor.name, attrs=predictor.attrs)
    values = varied(scale.name, scale.encode(predictor))
    lower, upper = float(values.min()), float(values.max())
    return Margin(scale, values, Support(Line(2, lower, upper), lower, upper, 0.0))


def _modified(bound: BoundTerm, by: Margin, wrap: Callable[[Basis], Basis]) -> BoundTerm:
    def wrapped(menu: Menu) -> Menu:
        return replace(menu, basis=lambda tuning: wrap(menu.basis(tuning)))

    return replace(
        bound,
        margins=(*bound.margins, by),
        menu=wrapped(bound.menu),
        draft=wrapped(bound.draft),
        skeleton=None if bound.skeleton is None else wrap(bound.skeleton),
    )
