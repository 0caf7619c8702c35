"""What every kind of term provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, Self, cast

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples
from hsfd.sbf.basis import Basis
from hsfd.sbf.grids import Grid
from hsfd.terms.scales import Scale
from hsfd.terms.series import TermSeries
from hsfd.terms.support import Support

STORED = "direction"
"""The dimension along which a `Term.view` weighs the values that a fit holds."""


@dataclass(frozen=True)
class Tuning:
    """One candidate: a bandwidth for each kernel, and how it smooths.

    Its `penalty` is None unless that was chosen too.
    """

    bandwidths: tuple[float, ...] = ()
    degree: int | None = None
    adaptive: bool = False
    penalty: float | None = None
    debias: bool = False


@dataclass(frozen=True, eq=False)
class Candidates:
    """A term's candidates, smoothest first within each degree.

    Attributes
    ----------
    basis
        Builds the basis of a candidate.
    start
        The candidate to begin with.
    fractions
        For default candidates, each bandwidth as a fraction of the predictor's range. They form
        ladders of ever narrower ones, along which a search may take strides.
    lighter
        Ever lighter penalties, which the default rule may take in place of the term's own.
    """

    tunings: Sequence[Tuning]
    basis: Callable[[Tuning], Basis]
    start: int = 0
    fractions: Sequence[float] | None = None
    lighter: Sequence[float] = field(default=(), kw_only=True)

    @cached_property
    def _ladders(self) -> list[range]:
        starts = np.flatnonzero(np.diff(self.fractions or []) >= 0) + 1
        return [range(*ends) for ends in pairwise([0, *starts, len(self.tunings)])]

    def scans(self, stride: int, present: int) -> list[list[int]]:
        """For each ladder, list the candidates from whose best a search should walk."""
        return [
            [*ladder[::stride], present] if present in ladder else [*ladder[::stride]]
            for ladder in self._ladders
        ]

    def neighbours(self, index: int) -> list[int]:
        """Return the candidates one step from another, the smoother first."""
        ladder = next(ladder for ladder in self._ladders if index in ladder)
        return [other for other in (index - 1, index + 1) if other in ladder]

    def lightened(self) -> Self:
        """Return the same bandwidths under the next lighter penalty."""
        penalty, *rest = self.lighter
        tunings = [replace(tuning, penalty=penalty) for tuning in self.tunings]
        return replace(self, tunings=tunings, lighter=rest)

    def basis_at(self, index: int) -> Basis:
        """Build the basis of the candidate at a position."""
        return self.basis(self.tunings[index])


Key = str | tuple[str, ...]
"""A predictor's name, or a pair of them for an interaction."""


@dataclass(frozen=True, eq=False)
class Margin:
    """One predictor, encoded: its values ``(n,)`` or vectors ``(n, k)``, and where they lie."""

    scale: Scale
    values: FloatArray
    support: Support | Grid

    @property
    def outline(self) -> Grid:
        """A grid over the support."""
        return self.support.outline if isinstance(self.support, Support) else self.support

    @cached_property
    def adapted(self) -> "Margin":
        """The same on the scale of an adaptive kernel."""
        return replace(self, support=cast(Support, self.support).adapted(self.values))


@dataclass(frozen=True)
class Nesting:
    """The finer factor whose term holds the effects of a ``by`` factor's levels.

    `shares` has a row for each of those levels: how its weight is spread over the host's.
    """

    host: str
    shares: tuple[tuple[float, ...], ...]


@dataclass(frozen=True, eq=False)
class BoundTerm:
    """A term together with its training samples.

    Attributes
    ----------
    margins
        One for each axis of the component, and then any numeric ``by``.
    candidates, draft
        The candidates for the user's folds, and the default rule's on coarser grids.
    null_space
        The part that no kernel or penalty ties down, so that the samples alone must.
    may_pool
        Whether the grids are ours to choose, so that a very long record may be binned.
    multiplier
        The name of a numeric ``by``.
    empty_window
        For a kernel without a penalty, words the error of a candidate that fails Condition S on
        the given sets of samples.
    nesting
        For a ``by`` factor without a term of its own.
    """

    name: str
    spec: "Term"
    margins: tuple[Margin, ...]
    candidates: Candidates
    draft: Candidates
    null_space: Basis | None
    may_pool: bool = False
    multiplier: str | None = None
    empty_window: Callable[[Tuning, list[BoolArray]], str] | None = None
    nesting: Nesting | None = None

    def refuse(self, tuning: Tuning, subsets: list[BoolArray]) -> None:
        """Raise the error of a candidate that leaves a kernel window empty."""
        if self.empty_window is not None:
            raise ValueError(self.empty_window(tuning, subsets))

    @cached_property
    def values(self) -> FloatArray:
        """``(n, k)``: the margins' values."""
        return np.column_stack([margin.values for margin in self.margins])

    def coarse_values(self, bins: int, *, adaptive: bool = False) -> FloatArray:
        """Return `values` binned to about `bins` distinct rows for each level of a factor."""
        continuous = sum(isinstance(margin.support, Support) for margin in self.margins)
        each = bins if continuous < 2 else round(3 * bins**0.5)
        first, *others = self.margins
        margins = first.adapted if adaptive else first, *others
        return np.column_stack([m.outline.coarsened(m.values, each) for m in margins])


class Specification:
    """What ``terms=`` holds: a `Term`, or what replaces a predictor by several others."""

    is_factor: ClassVar[bool] = False
    """Whether it reads its predictor as labels."""
    takes_several: ClassVar[bool] = False
    """Whether its key may be a tuple of predictors."""

    def takes_curves(self, key: Key, X: Any, dim: Any) -> bool:
        """Tell whether each value of its predictor in `X` is a whole curve or field."""
        return False

    def reduce(
        self, name: str, samples: Samples, weights: FloatArray
    ) -> tuple[tuple[Any, ...], Mapping[str, Predictor]]:
        """Return any principal components to keep, and the predictors that stand in for curves."""
        return (), {}


@dataclass(frozen=True)
class Term(Specification, ABC):
    """A specification of how one predictor, or a pair, enters the model."""

    kind: ClassVar[str]
    """Its name in summaries and saved files."""
    is_parametric: ClassVar[bool] = False
    """Whether least squares determines it, with nothing smoothed."""
    holds_at_edge: ClassVar[bool] = True
    """Whether ``extrapolate=`` applies; if not, the component always continues."""
    continues: ClassVar[bool] = False
    """Whether ``extrapolate="auto"`` looks for a slope at its edges; if not, it is held."""

    def __repr__(self) -> str:
        """Show the call, without the options left at their defaults."""
        options = ((option, getattr(self, option.name)) for option in fields(self))
        shown = [f"{o.name}={value!r}" for o, value in options if not _is(value, o.default)]
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def modifier(self) -> str | None:
        """The name of its ``by`` predictor, if it has one."""
        return None

    @property
    def spans_lines(self) -> bool:
        """Whether it can be a straight line in its predictor."""
        return False

    @property
    def ends_with_data(self) -> bool:
        """Whether its range is that of its samples, in each level and each cell."""
        return True

    @property
    def scales_with_range(self) -> bool:
        """Whether any bandwidth follows each cell's range, not being in the predictor's units."""
        return True

    def as_share(self, width: float) -> Self:
        """Return a tuned term with its bandwidth as a share of a range so wide."""
        return self

    def needs(self, key: Key) -> tuple[str, ...]:
        """Return the names of the predictors that the term reads."""
        if not isinstance(key, str):
            raise TypeError(f"The key {key!r} names several predictors; give it an Interaction().")
        return (key,)

    def absorbs(self, key: Key) -> tuple[str, ...]:
        """Return the predictors that it stands for, so that they get no term by default."""
        return ()

    def margin(self, predictor: Predictor) -> Margin:
        """Encode the term's own predictor."""
        raise TypeError(f"{self!r} is not a term of one predictor such as {predictor.name!r}.")

    @abstractmethod
    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, "Term"]
    ) -> BoundTerm:
        """Meet the training samples, as the term under `key` in `model`."""

    @abstractmethod
    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return its basis for inference, given its fitted grids and predictors ``(n, k)``."""

    def tuned(self, tuning: Tuning) -> Self:
        """Return the specification that has nothing left to choose."""
        return self

    def view(self, scale: Scale, grid: Grid) -> xr.DataArray | None:
        """Say how to show the component, given its first axis; None for its values on its grids.

        The result has the dimensions and coordinates to show. Along `STORED`, if it has that, it
        weighs the values held. An attribute ``per`` makes it a coefficient, per that unit.
        """
        return None

    def picture(self, scale: Scale, grid: Grid) -> xr.DataArray | None:
        """Return a `view` with weights, whose dimensions can be a figure's axes."""
        return self.view(scale, grid)


def _is(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def no_choice(basis: Basis) -> Candidates:
    """Return the candidates of a term with nothing to choose."""
    return Candidates([Tuning()], partial(_always, basis))


def _always(basis: Basis, tuning: Tuning) -> Basis:
    return basis


def varied(name: str, values: FloatArray) -> FloatArray:
    """Return an encoded training predictor, which must take more than one value."""
    if np.ptp(values) <= 4 * np.spacing(np.abs(values[0])):
        raise ValueError(
            f"The predictor {name!r} is constant over the samples in use, so its effect "
            "cannot be told from the intercept. Drop it from X."
        )
    return values
