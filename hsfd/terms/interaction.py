"""Joint effects of two predictors."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

from hsfd.core.arrays import FloatArray
from hsfd.core.bases import Basis, Indicators, Local, TwoWay
from hsfd.core.grids import Continuum, Grid
from hsfd.core.search import Menu, Tuning
from hsfd.core.supports import RUNG, Resolution, Support
from hsfd.inputs import Predictor
from hsfd.terms import options
from hsfd.terms.kernel_term import kernel_grid, starting_place
from hsfd.terms.series import (
    LevelModes,
    Modes,
    TermSeries,
    kernel_modes,
)
from hsfd.terms.smooth import Smooth
from hsfd.terms.term import BoundTerm, Key, Margin, Term

# Coarser than a main effect's, as the number of points is squared.
_SHOWN, _DRAFT = Resolution(2.5, 16), Resolution(1.5, 3)
_RUNGS = [2 * RUNG / RUNG**rung for rung in range(11)]
_MOST_SEARCHED_POINTS = 1600
_MOST_MODES = 14


@dataclass(frozen=True, repr=False)
class Interaction(Term):
    """The joint effect of two predictors beyond their main effects, under a key ``(a, b)``.

    Each axis is smooth, periodic or categorical as that predictor's own term is. The component is
    a local constant whose weighted mean along either axis is zero.

    Parameters
    ----------
    bandwidth
        A pair, in each predictor's units and with None for a factor; one number for both; or
        None to search over a common fraction of their ranges.
    penalty, kernel
        As for `Smooth`.
    grid
        A number of points for each continuous axis, or a pair.

    Examples
    --------
    >>> terms = {("hour", "season"): Interaction()}
    """

    bandwidth: Any = None
    _: KW_ONLY
    penalty: float | None = None
    kernel: str = "epanechnikov"
    grid: Any = None

    kind = "interaction"

    def __post_init__(self) -> None:
        """Check the options."""
        options.check_kernel(self.kernel, self.penalty)
        for name in ("bandwidth", "grid"):
            value = options.frozen(getattr(self, name))
            if isinstance(value, tuple) and len(value) != 2:
                raise ValueError(f"An Interaction's {name} is one value or a pair, not {value!r}.")
            object.__setattr__(self, name, value)
        for points in _both(self.grid):
            if points is not None:
                options.check_grid(points)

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
        return replace(self, bandwidth=chosen[0] if len(chosen) == 1 else chosen or None)

    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, Term]
    ) -> BoundTerm:
        """Meet the training samples."""
        name = ":".join(key)
        if key[::-1] in model:
            raise ValueError(f"terms has both {key!r} and {key[::-1]!r}, the same pair. Drop one.")
        margins = tuple(model.get(axis, Smooth()).margin(predictors[axis]) for axis in key)
        menu = self._menu(margins)
        return BoundTerm(
            name,
            self,
            margins,
            menu,
            menu
            if self.penalty == 0
            else replace(menu, basis=partial(self._basis, margins, _DRAFT)),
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
            wanted = max(1.5 * len(x) ** 0.2, grid.span / next(bandwidths) + 2)
            return kernel_modes(grid, x, min(wanted, _MOST_MODES))

        return TermSeries(tuple(map(modes, grids, values.T)), is_joint=True)

    def _menu(self, margins: tuple[Margin, ...]) -> Menu:
        basis = partial(self._basis, margins, _SHOWN)
        smoothed = [
            (margin.scale, margin.support, given)
            for margin, given in zip(margins, _both(self.bandwidth), strict=True)
            if isinstance(margin.support, Support)
        ]

        def tuning(rung: float) -> Tuning:
            bandwidths = [
                support.width * max(rung, support.rungs(len(margins[0].values))[-1])
                if given is None
                else options.read_bandwidth(scale, given)
                for scale, support, given in smoothed
            ]
            return Tuning(tuple(bandwidths), 0 if smoothed else None)

        if all(given is not None for *_, given in smoothed):
            return Menu([tuning(1.0)], basis)
        rungs = _RUNGS[:1] + [rung for rung in _RUNGS[1:] if self._usable(margins, tuning(rung))]
        start = 0 if self.penalty == 0 else starting_place([(0, rung) for rung in rungs], 0, 1.0)
        return Menu([tuning(rung) for rung in rungs], basis, start, rungs)

    def _usable(self, margins: tuple[Margin, ...], tuning: Tuning) -> bool:
        try:
            return self._basis(margins, _SHOWN, tuning).points <= _MOST_SEARCHED_POINTS
        except ValueError:  # too narrow for the given grid
            return False

    def _basis(self, margins: tuple[Margin, ...], resolution: Resolution, tuning: Tuning) -> Basis:
        penalty = options.DEFAULT_PENALTY if self.penalty is None else self.penalty
        bandwidths = iter(tuning.bandwidths)

        def axis(margin: Margin, points: int | None) -> Local | Indicators:
            if not isinstance(margin.support, Support):
                return Indicators(margin.support)
            bandwidth = next(bandwidths)
            grid = kernel_grid(margin.scale.name, margin.support, bandwidth, points, resolution)
            return Local(grid, bandwidth, 0, penalty, self.kernel)

        return TwoWay(*map(axis, margins, _both(self.grid)))


def _both(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value, value)


def _empty_window(name: str, *_: object) -> str:
    return (
        f"With penalty=0, a kernel window of {name!r} is empty. Use wider bandwidths, or leave the "
        "penalty on."
    )
