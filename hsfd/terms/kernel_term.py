"""What smooth and periodic terms share: candidates, grids and Condition S."""

import math
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.messages import is_whole
from hsfd.sbf.basis import Basis
from hsfd.sbf.grids import Continuum, Grid
from hsfd.sbf.kernels import KERNELS, Debiased, Local
from hsfd.terms.continuous import ContinuousTerm
from hsfd.terms.scales import Scale
from hsfd.terms.series import Modes, kernel_modes, series_length
from hsfd.terms.support import (
    CANDIDATE_RATIO,
    DEBIASED_REACH,
    DRAFT,
    LINES,
    SHOWN,
    Resolution,
    Support,
    smallest_bandwidth,
)
from hsfd.terms.term import BoundTerm, Candidates, Margin, Tuning

DEFAULT_PENALTY = 1.0

# A sample's weight straightens a bend that rests on few samples, however precise those are.
_LIGHTER_PENALTIES = 0.1, 0.01

MOST_GRID_POINTS = 2000

MOST_CANDIDATES = 2000


@dataclass(frozen=True, repr=False)
class KernelTerm(ContinuousTerm):
    """A component estimated by kernel smoothing. Subclasses declare ``bandwidth``."""

    _: KW_ONLY
    bandwidth: Any = None
    degree: int | None = None
    penalty: float | None = None
    kernel: str = "epanechnikov"
    grid: int | None = None
    debias: bool | None = None

    def __post_init__(self) -> None:
        """Check the options, and freeze a sequence of candidates."""
        object.__setattr__(self, "bandwidth", frozen(self.bandwidth))
        if self.bandwidth is not None:
            check_bandwidths(self._given)
        if self.degree not in (None, 0, 1):
            raise ValueError(f"degree must be 0, 1 or None (to choose), not {self.degree!r}.")
        if self.debias not in (None, True, False) or (self.debias and self.degree == 0):
            raise ValueError("debias must be True, False or None, and True needs degree 1.")
        check_kernel(self.kernel, self.penalty)
        if self.grid is not None:
            check_grid(self.grid)

    @property
    def _given(self) -> tuple[Any, ...]:
        return self.bandwidth if isinstance(self.bandwidth, tuple) else (self.bandwidth,)

    @abstractmethod
    def _null_space(self, margin: Margin, *, centred: bool) -> Basis | None:
        """Return the part of the term that the penalty leaves free."""

    @abstractmethod
    def _ladder(self, fractions: list[float], degree: int) -> tuple[list[float], float]:
        """Return the default candidates for a degree, and the one to begin with."""

    def tuned(self, tuning: Tuning) -> Self:
        """Return the specification with the chosen bandwidth, degree and penalty."""
        return replace(
            self,
            bandwidth=tuning.bandwidths[0],
            degree=tuning.degree,
            penalty=tuning.penalty or self.penalty,
            debias=tuning.debias or self.debias,
        )

    @property
    def scales_with_range(self) -> bool:
        """Whether its bandwidth is chosen, or given as a share of the range."""
        return self.bandwidth is None or all(map(_is_share, self._given))

    def as_share(self, width: float) -> Self:
        """Return a tuned term with its bandwidth as a share of a range so wide."""
        return replace(self, bandwidth=f"{100 * self.bandwidth / width:.12g}%")

    def bind_alone(self, predictor: Predictor, *, centred: bool) -> BoundTerm:
        """Meet the training samples."""
        margin = self.margin(predictor)
        degrees = [0, 1] if self.degree is None else [int(self.degree)]
        if self.debias:
            degrees = [1]
        scales = self._scales(margin)
        candidates = draft = self._candidates(margin, centred, degrees, scales[:1], self.debias)
        if self.bandwidth is None:
            debias = self.debias
            if debias is None:
                debias = self.degree != 0 and self.penalty != 0
            # Lines only, since a wide local constant would erase a slope that few cells have.
            draft = self._candidates(margin, centred, degrees[-1:], scales, debias)
            if debias and self.penalty is None:
                draft = replace(draft, lighter=_LIGHTER_PENALTIES)
        # Without a penalty, whether a window is empty depends on the very grid.
        if self.penalty != 0 and len(self._given) == 1:
            draft = replace(draft, basis=partial(self._basis, margin, centred, DRAFT))
        return BoundTerm(
            predictor.name,
            self,
            (margin,),
            candidates,
            draft,
            self._null_space(margin, centred=centred),
            may_pool=self.grid is None and self.penalty != 0,
            empty_window=partial(self._empty_window, margin) if self.penalty == 0 else None,
        )

    def modes(self, grid: Grid, x: FloatArray, tuning: Tuning) -> Modes:
        """Return a series that is longer for long records and for narrow bandwidths."""
        grid = cast(Continuum, grid)
        windows = grid.span / tuning.bandwidths[0] * reach_of(tuning.debias)
        return kernel_modes(grid, x, series_length(x, windows))

    def _scales(self, margin: Margin) -> tuple[bool, ...]:
        """Return the values of `Tuning.adaptive` to try; the user's folds try only the first."""
        return (False,)

    def _candidates(
        self,
        margin: Margin,
        centred: bool,
        degrees: Sequence[int],
        scales: Sequence[bool],
        debias: bool | None,
    ) -> Candidates:
        """List the given bandwidths, or else a ladder of them for each scale and degree."""
        basis = partial(self._basis, margin, centred, SHOWN)
        tuning = partial(Tuning, debias=bool(debias))
        if self.bandwidth is not None:
            given = sorted({_read_given(margin, h) for h in self._given}, reverse=True)
            tunings = [tuning((h,), degree, scales[0]) for degree in degrees for h in given]
            basis(tunings[-1])  # refuses a bandwidth that is too narrow for its grid
            return Candidates(tunings, basis)
        tunings, fractions, start, reach = [], [], 0, reach_of(debias)
        for adaptive, degree in product(scales, degrees):
            support = cast(Support, (margin.adapted if adaptive else margin).support)
            down = self._down_to_edge(margin, self._fractions(support, len(margin.values)), degree)
            if debias:  # the next widest are all but straight too
                down[1:] = [each for each in down[1:] if each < 1]
            ladder, aim = self._ladder([each * reach for each in down], degree)
            # Without a penalty only the widest is sure to have a sample in every window.
            if self.penalty != 0 and adaptive == scales[0]:
                start = len(tunings) + starting_place(ladder, aim * reach)
            tunings += [tuning((each * support.width,), degree, adaptive) for each in ladder]
            fractions += [each / reach for each in ladder]
        return Candidates(tunings, basis, start, fractions)

    def _fractions(self, support: Support, samples: int) -> list[float]:
        """Return the default bandwidths, as fractions of the range, that the grid allows."""
        fractions = support.fractions(samples)
        if self.grid is None:
            return fractions
        step = support.outline.resized(self.grid).step
        return [f for f in fractions if f * support.width > step] or [2 * step / support.width]

    def _down_to_edge(self, margin: Margin, fractions: list[float], degree: int) -> list[float]:
        """Without a penalty, end in small steps at Condition S, where the best often lies."""
        if self.penalty != 0:
            return fractions
        support = cast(Support, margin.support)
        grid = support.outline.resized(self.grid or 2)
        edge = smallest_bandwidth(grid, margin.values, degree + 1, anywhere=self.grid is None)
        edge /= support.width
        # Training folds have wider gaps than the whole sample, so the small steps begin well above.
        steps = [1.01 * edge * CANDIDATE_RATIO ** (step / 4) for step in reversed(range(20))]
        steps = [step for step in steps if fractions[-1] <= step < fractions[0]]
        return [fraction for fraction in fractions if not steps or fraction > steps[0]] + steps

    def _grid(self, margin: Margin, bandwidth: float, resolution: Resolution) -> Continuum:
        support = cast(Support, margin.support)
        return kernel_grid(margin.scale.name, support, bandwidth, self.grid, resolution)

    def _basis(
        self, margin: Margin, centred: bool, resolution: Resolution, tuning: Tuning
    ) -> Basis:
        (bandwidth,) = tuning.bandwidths
        penalty = tuning.penalty or (DEFAULT_PENALTY if self.penalty is None else self.penalty)
        grid = partial(self._grid, margin.adapted if tuning.adaptive else margin, bandwidth)
        if not tuning.debias:
            options = tuning.degree or 0, penalty, self.kernel, centred
            return Local(grid(resolution), bandwidth, *options).widened(1)
        lines = grid(LINES if resolution is SHOWN else resolution)
        # Both the penalty on a bend and the detail shown are those of the like plain kernel.
        options = 1, penalty / DEBIASED_REACH**3, self.kernel, centred
        shown = grid(replace(SHOWN, per_bandwidth=SHOWN.per_bandwidth * DEBIASED_REACH))
        return Debiased(lines, bandwidth, *options, shown=shown).widened(1)

    def _empty_window(self, margin: Margin, tuning: Tuning, subsets: list[BoolArray]) -> str:
        (bandwidth,), needed = tuning.bandwidths, (tuning.degree or 0) + 1
        grid = self._grid(margin, bandwidth, SHOWN)
        smallest = max(
            smallest_bandwidth(grid, margin.values[rows], needed, anywhere=self.grid is None)
            for rows in subsets
        )
        remedy = "a wider bandwidth"
        if bandwidth * (1 - 1e-6) <= smallest < math.inf:
            remedy = f"a bandwidth of at least {rounded_up(smallest)}"
        fault = "is empty or holds one value" if needed > 1 else "is empty"
        if len(subsets) > 1:
            fault += " in a training fold"
        return (
            f"With bandwidth {bandwidth:.4g} and penalty=0, a kernel window of "
            f"{margin.scale.name!r} {fault}. Use {remedy}, or leave the penalty on."
        )


def reach_of(debias: bool | None) -> float:
    """Return how much wider a kernel is than the plain one with its degrees of freedom."""
    return DEBIASED_REACH if debias else 1.0


def starting_place(ladder: Sequence[float], aim: float) -> int:
    """Find the narrowest fraction that is at least `aim`, or else the widest."""
    return max((place for place, each in enumerate(ladder) if each >= aim * 0.99), default=0)


def kernel_grid(
    name: str, support: Support, bandwidth: float, points: int | None, resolution: Resolution
) -> Continuum:
    """Return the given or default grid, refusing one that does not suit the bandwidth."""
    if points is None:
        grid = support.grid(bandwidth, resolution)
        if grid.size > MOST_GRID_POINTS:
            raise ValueError(
                f"The bandwidth {bandwidth:.4g} of {name!r} needs {grid.size:,} grid points over a "
                f"range of {grid.span:.4g}, and the limit is {MOST_GRID_POINTS:,}. "
                "Bandwidths are in the predictor's own units (days for times); use a wider one."
            )
        return grid
    grid = support.outline.resized(points)
    if bandwidth <= grid.step / 2 * (1 + 1e-9):
        raise ValueError(
            f"The bandwidth {bandwidth:.4g} of {name!r} is too narrow for {points} grid points: "
            "the kernel window of a sample between two points would be empty. Use a bandwidth of "
            f"at least {rounded_up(grid.step / 2)}, or a finer grid."
        )
    return grid


def frozen(value: Any) -> Any:
    """Return a sequence as a tuple, and anything else as it is, with plain Python numbers."""
    if isinstance(value, list | tuple):
        return tuple(frozen(item) for item in value)
    if np.ndim(value) > 0:
        return frozen(list(np.asarray(value)))
    if hasattr(value, "__array__"):
        item = np.asarray(value)[()]
        return item if np.asarray(item).dtype.kind in "mMO" else item.item()
    return value


def check_kernel(kernel: str, penalty: float | None) -> None:
    """Refuse an unknown kernel or a negative penalty."""
    if kernel not in KERNELS:
        raise ValueError(f"Unknown kernel {kernel!r}. Use one of {', '.join(map(repr, KERNELS))}.")
    if penalty is not None and not (isinstance(penalty, Real) and 0 <= penalty <= 1e6):
        raise ValueError(f"penalty must be None, or at least 0 and at most 1e6, not {penalty!r}.")


def check_grid(points: Any) -> None:
    """Refuse a number of grid points that is not usable."""
    if not is_whole(points):
        raise TypeError(f"grid must be a whole number of points, such as 41, not {points!r}.")
    if not 2 <= int(points) <= MOST_GRID_POINTS:
        raise ValueError(f"grid must have 2 to {MOST_GRID_POINTS:,} points, not {points:,}.")


def check_bandwidths(values: tuple[Any, ...]) -> None:
    """Refuse what cannot be a bandwidth in any units."""
    if not 1 <= len(values) <= MOST_CANDIDATES:
        raise ValueError(f"Give 1 to {MOST_CANDIDATES:,} bandwidths, not {len(values):,}.")
    for value in values:
        if isinstance(value, int | float) and not 0 < value < math.inf:
            raise ValueError(f"A bandwidth must be positive and finite, not {value!r}.")


def _is_share(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\d*\.?\d+(e[-+]?\d+)? ?%", value) is not None


def _read_given(margin: Margin, value: Any) -> float:
    if _is_share(value):
        outline = cast(Continuum, margin.outline)
        value = float(value[:-1]) / 100 * (outline.upper - outline.lower)
    return read_bandwidth(margin.scale, value)


def read_bandwidth(scale: Scale, value: Any) -> float:
    """Return a bandwidth on the predictor's numeric scale."""
    bandwidth = scale.length(value)
    check_bandwidths((bandwidth,))
    return bandwidth


def rounded_up(value: float) -> str:
    """Return a number just above `value`, to four digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 3)
    return f"{(math.floor(value / step * (1 + 1e-6)) + 1) * step:.4g}"
