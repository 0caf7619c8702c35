"""Joint effects of two predictors."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import THIN, Basis
from hsfd.sbf.factored import Factored, Factors, kron_times, sparse_kron
from hsfd.sbf.forms import EMPTY, Bordered, Diagonals, Form
from hsfd.sbf.grids import Continuum, Grid, Levels, row_products, stencil
from hsfd.sbf.kernels import Local
from hsfd.terms.categorical import Indicators
from hsfd.terms.kernel_term import (
    DEFAULT_PENALTY,
    check_grid,
    check_kernel,
    frozen,
    kernel_grid,
    read_bandwidth,
    starting_place,
)
from hsfd.terms.series import LevelModes, Modes, TermSeries, kernel_modes
from hsfd.terms.smooth import Smooth
from hsfd.terms.support import CANDIDATE_RATIO, Resolution, Support
from hsfd.terms.term import BoundTerm, Candidates, Key, Margin, Term, Tuning

_MOST_SEARCHED_POINTS = 1800

_MOST_MODES = 14

# With more points the penalty is held sparsely.
_DENSE_POINTS = 400

# Gives empty cells a say in the margins, so that rows without data stay determined. It is
# a fraction of the average cell's weight.
_PRIOR_WEIGHT = 1e-8

# Coarser than a main effect's, as the number of points is squared.
_SHOWN, _DRAFT = Resolution(2.5, 16), Resolution(1.5, 3)

_FRACTIONS = [2 * CANDIDATE_RATIO / CANDIDATE_RATIO**fraction for fraction in range(12)]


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
    debias
        Whether to add back what one more smoothing would take away (twicing), which removes most
        of the bias and leaves those means only nearly zero. None decides as for `Smooth`.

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
        candidates = draft = self._candidates(margins)
        if self.penalty != 0:
            draft = replace(draft, basis=partial(self._basis, margins, _DRAFT))
            if self.debias is None and len(draft.tunings) > 1 and self.bandwidth is None:
                draft = replace(draft, tunings=[replace(t, debias=True) for t in draft.tunings])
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
            wanted = max(1.5 * len(x) ** 0.2, grid.span / next(bandwidths) + 2)
            return kernel_modes(grid, x, min(wanted, _MOST_MODES))

        return TermSeries(tuple(map(modes, grids, values.T)), is_joint=True)

    def _candidates(self, margins: tuple[Margin, ...]) -> Candidates:
        basis = partial(self._basis, margins, _SHOWN)
        smoothed = [
            (margin.scale, margin.support, given)
            for margin, given in zip(margins, _both(self.bandwidth), strict=True)
            if isinstance(margin.support, Support)
        ]

        def tuning(fraction: float) -> Tuning:
            bandwidths = [
                support.width * max(fraction, support.fractions(len(margins[0].values))[-1])
                if given is None
                else read_bandwidth(scale, given)
                for scale, support, given in smoothed
            ]
            return Tuning(tuple(bandwidths), 0 if smoothed else None, debias=bool(self.debias))

        if all(given is not None for *_, given in smoothed):
            return Candidates([tuning(1.0)], basis)
        fractions = _FRACTIONS[:1] + [
            fraction for fraction in _FRACTIONS[1:] if self._usable(margins, tuning(fraction))
        ]
        start = 0 if self.penalty == 0 else starting_place(fractions, 1.0)
        return Candidates([tuning(fraction) for fraction in fractions], basis, start, fractions)

    def _usable(self, margins: tuple[Margin, ...], tuning: Tuning) -> bool:
        try:
            return self._basis(margins, _SHOWN, tuning).points <= _MOST_SEARCHED_POINTS
        except ValueError:  # too narrow for the given grid
            return False

    def _basis(self, margins: tuple[Margin, ...], resolution: Resolution, tuning: Tuning) -> Basis:
        penalty = DEFAULT_PENALTY if self.penalty is None else self.penalty
        bandwidths = iter(tuning.bandwidths)

        def axis(margin: Margin, points: int | None) -> Local | Indicators:
            if not isinstance(margin.support, Support):
                return Indicators(Levels(margin.support.size))
            bandwidth = next(bandwidths)
            grid = kernel_grid(margin.scale.name, margin.support, bandwidth, points, resolution)
            return Local(grid, bandwidth, 0, penalty, self.kernel)

        first, second = map(axis, margins, _both(self.grid))
        return TwoWay(first, second, tuning.debias)


def _both(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value, value)


def _empty_window(name: str, *_: object) -> str:
    return (
        f"With penalty=0, a kernel window of {name!r} is empty. Use wider bandwidths, or leave the "
        "penalty on."
    )


@dataclass(frozen=True, eq=False)
class TwoWay(Basis):
    """Products of two local constant kernels or factors, with both margins held at zero.

    Unlike (2.5) these constraints change the fit, so they need Lagrange multipliers. Those are
    the trailing coefficients, and their columns are zero.
    """

    first: Local | Indicators
    second: Local | Indicators
    debias: bool = False

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The two axes."""
        return (self.first.grid, self.second.grid)

    @property
    def size(self) -> int:
        """The grid's points, and a multiplier for each margin but one, which is implied."""
        return self.points + self.first.size + self.second.size - 1

    @property
    def definite(self) -> bool:
        """The multipliers make the block indefinite."""
        return False

    @cached_property
    def _margins(self) -> FloatArray:
        rows, columns = self.first.size, self.second.size
        by_row = np.repeat(np.eye(rows), columns, axis=1)
        return np.vstack([by_row, np.tile(np.eye(columns), rows)[1:]])

    @cached_property
    def _roughness(self) -> Any:
        first, second = self.first, self.second
        kron: Any = np.kron if self.points <= _DENSE_POINTS else sparse_kron
        along_first = kron(first.roughness, np.eye(second.size) * _cell_size(second))
        return along_first + kron(np.eye(first.size) * _cell_size(first), second.roughness)

    @cached_property
    def _sharpening(self) -> tuple[FloatArray, ...]:
        """For each axis, the map from heights to the component: ``2 I - K`` if debiased."""
        return tuple(
            2 * np.eye(axis.size) - axis.tabulate(axis.grid.points[:, None])[0]
            if self.debias
            else np.eye(axis.size)
            for axis in (self.first, self.second)
        )

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Interpolate the component along each axis."""
        first, second = self._sharpening
        along_first = self.first.evaluation(values[..., :1]) @ first
        return row_products(along_first, self.second.evaluation(values[..., 1:]) @ second)

    def readout(self, heights: FloatArray) -> FloatArray:
        """Return the component on its grid."""
        return kron_times(self._sharpening, heights) if self.debias else heights

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the product kernel, with zero columns for the multipliers."""
        kernel = row_products(
            self.first.tabulate(values[..., :1])[0], self.second.tabulate(values[..., 1:])[0]
        )
        padding = np.zeros((*kernel.shape[:-1], self.size - self.points))
        return np.concatenate([kernel, padding], axis=-1), kernel

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold the two axes apart."""
        first = self.first.factorise(values[:, :1], weights)
        second = self.second.factorise(values[:, 1:], weights)
        kernel = first.columns.times(second.columns)
        evaluation = Factored(*stencil(self.grids, values), self._sharpening)
        return Factors(kernel, evaluation, kernel.sums(weights.T).T)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the diagonal block bordered by the constraints."""
        masses = sums + _PRIOR_WEIGHT * sums.mean(axis=1, keepdims=True)
        return Bordered(Diagonals(masses[:, None], (unit, self._roughness)), self._margins, masses)

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check Condition S, unless there is a penalty or no kernel."""
        margins = (self.first, self.second)
        if not any(isinstance(margin, Local) and margin.penalty == 0 for margin in margins):
            return super().supported(sums, unit)
        return np.min(sums, axis=1) > EMPTY * unit

    def well_supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Two factors have no penalty, so only the prior weight holds an empty combination."""
        if isinstance(self.first, Local) or isinstance(self.second, Local):
            return super().well_supported(sums, unit)
        return np.min(sums, axis=1) > THIN * unit


def _cell_size(margin: Local | Indicators) -> float:
    """Return a grid step in bandwidths, which keeps the penalty independent of the grid."""
    return margin.grid.step / margin.bandwidth if isinstance(margin, Local) else 1.0
