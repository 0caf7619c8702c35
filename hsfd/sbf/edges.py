"""Where a component's data end, and the slope with which it goes on from there.

No fixed slope serves: load wants the one near the edge, and warming that of the whole record. So a
window widens from each edge until the partial residuals in it bend. Only that window and a
shrinkage are chosen here. The slope itself is a weighted sum of the component's values, so it needs
no read of the data, and every cell has its own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.grids import ROUNDING, Line

# Shares of the range. The narrowest holds three points of the usual grid.
_WINDOWS = 2.0 ** (np.arange(-8, 1) / 2)

# A bend shows only once it is well inside a window, so the slope is judged in one half as wide.
# The component is smooth already, so its slope can be read in half of that again.
_STEPS_BACK = 2

# Squared standard errors. With 2.5, chance finds a bend in one of nine windows a tenth of the time.
# Along time such a slip costs far more, since the slope of a short window is mostly slow noise.
_EVIDENT, _EVIDENT_IN_TIME = 2.5**2, 3.0**2

# A bend with less of the slope's sum of squares costs less than a narrower window would.
_NEGLIGIBLE = 0.01

# The six polynomials beyond the quadratic measure the noise that could pass for a bend, however
# the samples depend on each other, as a series estimator of a long-run variance does.
_HIGHEST_DEGREE = 8

_FEWEST_SAMPLES = 5

# At the end of a window, the squared slope of the orthonormal quadratic over that of the line.
_BEND_AT_EDGE = 15


@dataclass(frozen=True, eq=False)
class Edges:
    """The lower and the upper edge of each curve of a component: one, or one for each level.

    Attributes
    ----------
    mass
        ``(curves, points)``: the weight of the samples around each point of the grid.
    ends
        ``(2, curves)``: the least and the greatest value of the predictor.
    widths
        ``(2, curves)``: how far inwards the window of the slope reaches.
    shrinkage
        ``(2, curves)``: the share of that slope which is continued.
    variances
        ``(2, curves)``: the slope's expected squared error, over the variance of the noise.
    by_cell
        Whether each cell has `ends` of its own, which are stored with the coefficients.
    """

    mass: FloatArray
    ends: FloatArray
    widths: FloatArray
    shrinkage: FloatArray
    variances: FloatArray
    by_cell: bool = False

    @classmethod
    def choose(
        cls,
        grid: Line,
        ends: FloatArray,
        mass: FloatArray,
        partial: FloatArray,
        noise: float,
        *,
        samples: int,
        follows_time: bool,
        is_time: bool,
    ) -> Self:
        """Find each edge's window, given the mean `partial` residuals ``(curves, points, r)``.

        `noise` is the residuals' variance, summed over their r columns.
        """
        windows = _windows(grid, ends)
        weights = windows * mass[:, None]
        polynomials = _orthonormal_polynomials(grid.points, weights)
        squares = np.square(polynomials.mT @ (np.sqrt(mass)[..., None] * partial)[:, None]).sum(-1)
        slope, bend, chance = squares[..., 1], squares[..., 2], squares[..., 3:].mean(axis=-1)
        evident = _EVIDENT_IN_TIME if follows_time else _EVIDENT
        if follows_time:
            # Slow noise can look smooth in one window, but it shows in the others. What is
            # evidently greater there is the shape of the effect.
            chance = chance.mean(axis=(0, 2), keepdims=True).clip(chance, evident * chance)
        chance = np.maximum(chance, noise)

        usable = (weights.sum(-1) >= _FEWEST_SAMPLES * mass.sum() / samples) & (slope > 0)
        bent = usable & (bend > evident * chance) & (bend > _NEGLIGIBLE * slope)
        narrowed = np.maximum(bent.argmax(-1) - _STEPS_BACK, usable.argmax(-1))
        steps = narrowed, np.maximum(narrowed - _STEPS_BACK, 0)
        chosen, read = ((*np.indices(ends.shape), np.where(bent.any(-1), s, -1)) for s in steps)
        slope, bend, chance, weights = (each[chosen] for each in (slope, bend, chance, weights))

        # Time itself causes nothing, so a drift goes on only by as much as is evident.
        drift = np.maximum(slope - _EVIDENT_IN_TIME * chance, 0)
        shrinkage = _ratio(drift, slope) if is_time else _ratio(slope, slope + chance)
        widths = np.max(windows[read] * np.abs(grid.points - ends[..., None]), axis=-1)
        error = chance + _BEND_AT_EDGE * np.maximum(bend - chance, 0)
        spread = np.vecdot(weights, _centred(grid.points, weights) ** 2)
        return cls(mass, ends, widths, shrinkage, _ratio(error, spread * noise))

    @property
    def own_ends(self) -> int:
        """The number of rows that the cells' own ends take among the coefficients."""
        return self.ends.size * self.by_cell

    def variance(self, curves: IntArray | int, beyond: FloatArray) -> FloatArray:
        """Return a continuation's squared error over the noise's, at signed distances `beyond`."""
        return np.asarray(np.where(beyond < 0, *self.variances[:, curves]) * beyond**2)

    def slope_weights(self, grid: Line, curves: IntArray, ends: FloatArray) -> FloatArray:
        """Return the weights ``(2, k, points)`` that give the slopes of k `curves` at `ends`."""
        moments, spread = self._moments(grid, curves, ends)
        return np.asarray(moments * _ratio(self.shrinkage[:, curves], spread)[..., None])

    def narrowing(self, grid: Line, curve: int, ends: FloatArray) -> FloatArray:
        """Return the factors ``(2, k)`` by which a slope's variance is greater within `ends`."""
        _, whole = self._moments(grid, np.array([curve]), self.ends[:, [curve]])
        _, own = self._moments(grid, np.full(ends.shape[1], curve), ends)
        return _ratio(whole, own).clip(min=1)

    def _moments(
        self, grid: Line, curves: IntArray, ends: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the weighted deviations of each window's points, and their sum of squares."""
        lower, upper = ends
        starts = np.stack([lower, np.maximum(upper - self.widths[1, curves], lower)])
        stops = np.stack([np.minimum(lower + self.widths[0, curves], upper), upper])
        # In a window with samples at one point only, the others give the component's own slope.
        weights = _covering(grid, starts, stops) * (self.mass[curves] + ROUNDING * self.mass.max())
        x = _centred(grid.points, weights)
        return weights * x, np.vecdot(weights, x * x)


@dataclass(frozen=True, eq=False)
class Ranking:
    """The samples of one curve, as places among all samples, by increasing predictor `values`."""

    samples: IntArray
    values: FloatArray

    def ends(self, missing_bits: np.ndarray) -> FloatArray:
        """Return the range ``(2, cells)`` of each cell, given its gaps packed along samples."""
        ends = np.full((2, missing_bits.shape[1]), np.nan)
        for end, step in zip(ends, (1, -1), strict=True):
            samples, values = self.samples[::step], self.values[::step]
            cells, start = np.arange(len(end)), 0
            # Most cells have one of the first few samples, so the runs start short and double.
            while len(cells) and len(run := samples[start : 2 * start + 1]):
                bits = missing_bits[np.ix_(run // 8, cells)]
                observed = bits & (128 >> run % 8).astype(np.uint8)[:, None] == 0
                found = observed.any(axis=0)
                end[cells[found]] = values[start + observed.argmax(axis=0)[found]]
                cells, start = cells[~found], start + len(run)
        return ends


def _covering(grid: Line, starts: FloatArray, stops: FloatArray) -> BoolArray:
    """Flag the points ``(..., points)`` from which each interval is interpolated."""
    after, before = np.append(grid.points[1:], np.inf), np.append(-np.inf, grid.points[:-1])
    return (after > starts[..., None] + grid.slack) & (before < stops[..., None] - grid.slack)


def _windows(grid: Line, ends: FloatArray) -> BoolArray:
    """Flag the points in each window from each edge: ``(2, curves, windows, points)``."""
    covered = _covering(grid, *ends)
    rank = _ratio(covered.cumsum(-1) - 1, covered.sum(-1, keepdims=True) - 1)
    depth = np.stack([rank, 1 - rank])[:, :, None]
    return np.asarray(covered[:, None] & (depth <= _WINDOWS[:, None] + ROUNDING))


def _orthonormal_polynomials(points: FloatArray, weights: FloatArray) -> FloatArray:
    """Return them ``(..., points, degrees)``, times the weights' roots; 0 where undetermined."""
    x = _centred(points, weights) * (weights > 0)
    x = _ratio(x, np.abs(x).max(-1, keepdims=True))
    powers = np.polynomial.chebyshev.chebvander(x, _HIGHEST_DEGREE)
    q, r = np.linalg.qr(np.sqrt(weights)[..., None] * powers)
    sizes = np.abs(np.diagonal(r, axis1=-2, axis2=-1))
    polynomials = np.zeros(powers.shape)
    polynomials[..., : q.shape[-1]] = q * (sizes > ROUNDING * sizes[..., :1])[..., None, :]
    return polynomials


def _centred(points: FloatArray, weights: FloatArray) -> FloatArray:
    return points - _ratio(weights @ points, weights.sum(-1))[..., None]


def _ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    """Divide, with 0 where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))
