"""Joint effects of two predictors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Self, cast

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import Basis, Indicators
from hsfd.sbf.estimating_equation import MOST_COEFFICIENTS
from hsfd.sbf.grids import Circle, Continuum, Grid, Levels
from hsfd.sbf.kernels import Debiased, Local
from hsfd.sbf.two_way import TwoWay
from hsfd.terms.kernel_term import (
    DEFAULT_PENALTY,
    check_grid,
    check_kernel,
    frozen,
    kernel_grid,
    reach_of,
    read_bandwidth,
    starting_place,
)
from hsfd.terms.series import LevelModes, Modes, TermSeries, kernel_modes
from hsfd.terms.smooth import Smooth
from hsfd.terms.support import CANDIDATE_RATIO, DEBIASED_REACH, HALF_CYCLE, Resolution, Support
from hsfd.terms.term import BoundTerm, Candidates, Key, Margin, Term, Tuning

# Coefficients, beyond which a candidate takes too long to try.
_MOST_SEARCHED = 1800
# With more levels, that limit leaves each one's curve too few coefficients.
_MOST_LEVELS = 100

# Along each axis of the series for inference.
_MOST_MODES = 14

# A window in two dimensions holds few samples, against which the usual penalty would flatten a
# plane. Against a known truth the error falls down to here.
_PENALTY_OF_PLANES = 0.01

# Coarser than a main effect's, as the number of points is squared.
_SHOWN, _DRAFT = Resolution(2.5, 16), Resolution(1.5, 3)
# The grid of the local planes that a debiased interaction averages, at each of those two.
_LINES = {_SHOWN: Resolution(1.5, 2), _DRAFT: Resolution(1.2, 2)}

# Bandwidths as fractions of the range, by whether they are debiased. Those skip the next widest,
# which are all but planes too.
_FRACTIONS = {
    False: [CANDIDATE_RATIO**step for step in range(3, -9, -1)],
    True: [CANDIDATE_RATIO**step for step in (3, *range(-1, -9, -1))],
}


@dataclass(frozen=True, repr=False)
class Interaction(Term):
    """The joint effect of two predictors beyond their main effects, under a key ``(a, b)``.

    Each axis is smooth, periodic or categorical as that predictor's own term is. The component's
    weighted mean along either axis is zero.

    Parameters
    ----------
    bandwidth
        A pair, in each predictor's units and with None for a factor; one number for both; or
        None to choose. Unless it is debiased, both are then the same fraction of their ranges.
    penalty, kernel
        As for `Smooth`.
    grid
        A number of points for each continuous axis, or a pair.
    debias
        Whether it is a mean of local planes, which has far less bias than a local constant and
        leaves those means only nearly zero. None decides as for `Smooth`.

    Examples
    --------
    >>> terms = {("hour", "season"): Interaction()}
    """

    bandwidth: Any = None
    _: KW_ONLY
    penalty: float | None = None
    kernel: str = "epanechnikov"
    grid: Any = None
    debias: bool | None = None

    kind = "interaction"
    takes_several = True

    def __post_init__(self) -> None:
        """Check the options."""
        check_kernel(self.kernel, self.penalty)
        if self.debias not in (None, True, False):
            raise ValueError(f"debias must be True, False or None, not {self.debias!r}.")
        for name in ("bandwidth", "grid"):
            value = frozen(getattr(self, name))
            if isinstance(value, tuple) and len(value) != 2:
                raise ValueError(f"An Interaction's {name} is one value or a pair, not {value!r}.")
            object.__setattr__(self, name, value)
        for points in _both(self.grid):
            if points is not None:
                check_grid(points)

    def needs(self, key: Key) -> tuple[str, ...]:
        """Return the two predictors."""
        if isinstance(key, str) or len(key) != 2 or key[0] == key[1]:
            raise TypeError(
                f"An Interaction goes under a pair of different predictors, such as "
                f"('hour', 'season'), not under {key!r}."
            )
        return key

    def tuned(self, tuning: Tuning) -> Self:
        """Return the specification with the chosen bandwidths."""
        chosen = tuning.bandwidths
        bandwidth = chosen[0] if len(chosen) == 1 else chosen or None
        return replace(self, bandwidth=bandwidth, debias=tuning.debias or self.debias)

    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, Term]
    ) -> BoundTerm:
        """Meet the training samples."""
        name = ":".join(key)
        if key[::-1] in model:
            raise ValueError(f"terms has both {key!r} and {key[::-1]!r}, the same pair. Drop one.")
        margins = tuple(model.get(axis, Smooth()).margin(predictors[axis]) for axis in key)
        candidates = draft = self._candidates(margins, debias=bool(self.debias))
        if (points := candidates.basis_at(0).points) > MOST_COEFFICIENTS:
            raise ValueError(
                f"{name!r} would have {points:,} grid points, and the limit is "
                f"{MOST_COEFFICIENTS:,}. Use a coarser grid, or fewer levels."
            )
        is_chosen = self.bandwidth is None and bool(candidates.tunings[0].bandwidths)
        if is_chosen:
            _check_levels(margins)
        if self.penalty != 0:
            if is_chosen and self.debias is not False:
                draft = self._candidates(margins, debias=True, apart=True)
            draft = replace(draft, basis=partial(self._basis, margins, _DRAFT))
        return BoundTerm(
            name,
            self,
            margins,
            candidates,
            draft,
            None,
            may_pool=self.grid is None and self.penalty != 0,
            empty_window=partial(_empty_window, name) if self.penalty == 0 else None,
        )

    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return the products of a short series along each axis."""
        bandwidths = iter(tuning.bandwidths)

        def modes(grid: Grid, x: FloatArray) -> Modes:
            if not isinstance(grid, Continuum):
                return LevelModes(grid, grid.size)
            windows = grid.span / next(bandwidths) * reach_of(tuning.debias)
            wanted = max(1.5 * len(x) ** 0.2, windows + 2)
            return kernel_modes(grid, x, min(wanted, _MOST_MODES))

        return TermSeries(tuple(map(modes, grids, values.T)), is_joint=True)

    def _candidates(
        self, margins: tuple[Margin, ...], *, debias: bool, apart: bool = False
    ) -> Candidates:
        """Give both axes the same fraction of their ranges or, if `apart`, each its own."""
        basis = partial(self._basis, margins, _SHOWN)
        (first, first_sizes), (second, second_sizes) = (
            self._ladder(margins, axis, debias) for axis in (0, 1)
        )

        def tuning(i: int, j: int) -> Tuning:
            bandwidths = tuple(h for h in (first[i], second[j]) if h is not None)
            return Tuning(bandwidths, int(debias) if bandwidths else None, debias=debias)

        if len(first) == len(second) == 1:
            return Candidates([tuning(0, 0)], basis)
        places = list(product(range(len(first)), range(len(second))))
        if len(first) == len(second) and not apart:
            places = [(i, j) for i, j in places if i == j]
        most = max(_MOST_SEARCHED, first_sizes[0] * second_sizes[0])
        places = [(i, j) for i, j in places if first_sizes[i] * second_sizes[j] <= most]
        tunings = [tuning(*place) for place in places]
        fractions = [_FRACTIONS[debias][max(place)] for place in places]
        start = 0 if self.penalty == 0 else starting_place(fractions, 1.0)
        if len(first) == len(second) and apart:
            return _Lattice(tunings, basis, start, fractions, places)
        return Candidates(tunings, basis, start, fractions)

    def _ladder(
        self, margins: tuple[Margin, ...], axis: int, debias: bool
    ) -> tuple[Sequence[float | None], list[float]]:
        """List an axis's bandwidths, and the number of its coefficients at each."""
        margin, given = margins[axis], _both(self.bandwidth)[axis]
        if not isinstance(support := margin.support, Support):
            return [None], [support.size]

        def size(bandwidth: float) -> float:
            try:
                return self._side(margin, axis, bandwidth, debias, _SHOWN).size
            except ValueError:  # too narrow for the given grid
                return math.inf

        finest, width = support.fractions(len(margin.values))[-1], support.width * reach_of(debias)
        bandwidths = [width * max(fraction, finest) for fraction in _FRACTIONS[debias]]
        if given is not None:
            bandwidths = [read_bandwidth(margin.scale, given)]
        return bandwidths, list(map(size, bandwidths))

    def _basis(self, margins: tuple[Margin, ...], resolution: Resolution, tuning: Tuning) -> Basis:
        bandwidths = iter(tuning.bandwidths)
        first, second = (
            self._side(margin, axis, next(bandwidths), tuning.debias, resolution)
            if isinstance(margin.support, Support)
            else Indicators(Levels(margin.support.size))
            for axis, margin in enumerate(margins)
        )
        return TwoWay(first, second)

    def _side(
        self, margin: Margin, axis: int, bandwidth: float, debias: bool, resolution: Resolution
    ) -> Local:
        penalty = DEFAULT_PENALTY if self.penalty is None else self.penalty
        support, points = cast(Support, margin.support), _both(self.grid)[axis]
        grid = partial(kernel_grid, margin.scale.name, support, bandwidth, points)
        if not debias:
            return Local(grid(resolution), bandwidth, 0, penalty, self.kernel)
        lines = support.grid(bandwidth, _LINES[resolution])
        shown = grid(replace(_SHOWN, per_bandwidth=_SHOWN.per_bandwidth * DEBIASED_REACH))
        degree = int(not isinstance(lines, Circle) or bandwidth < HALF_CYCLE * lines.span)
        options = degree, penalty * _PENALTY_OF_PLANES, self.kernel
        return Debiased(lines, bandwidth, *options, shown=shown).widened(1)


@dataclass(frozen=True, eq=False)
class _Lattice(Candidates):
    """Candidates at `places` on the ladders of two axes, which a search may walk along."""

    places: Sequence[tuple[int, int]] = ()

    def scans(self, stride: int, present: int) -> list[list[int]]:
        """Stride along the candidates that are alike on both axes, or straight on one."""
        i, j = np.transpose(self.places)
        on_lines = (i == j) | (i == 0) | (j == 0)
        return [[present, *np.flatnonzero(on_lines & (np.maximum(i, j) % stride == 0)).tolist()]]

    def neighbours(self, index: int) -> list[int]:
        """Return those one step away along either axis."""
        steps = np.abs(np.subtract(self.places, self.places[index])).sum(axis=1)
        return np.flatnonzero(steps == 1).tolist()


def _check_levels(margins: tuple[Margin, ...]) -> None:
    for factor, other in (margins, margins[::-1]):
        if isinstance(factor.outline, Levels) and factor.outline.size > _MOST_LEVELS:
            raise ValueError(
                f"{factor.scale.name!r} has {factor.outline.size:,} levels, and an Interaction can "
                f"choose its bandwidth for at most {_MOST_LEVELS}. In its place give the term of "
                f"{other.scale.name!r} the option by={factor.scale.name!r}."
            )


def _both(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value, value)


def _empty_window(name: str, *_: object) -> str:
    return (
        f"With penalty=0, a kernel window of {name!r} is empty. Use wider bandwidths, or leave the "
        "penalty on."
    )
