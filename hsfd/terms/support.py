"""Default grids and candidate bandwidths, from where a predictor's values lie."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.sbf.grids import AdaptiveScale, Circle, Continuum, Line, TailTransform

CANDIDATE_RATIO = math.sqrt(2.0)
"""The ratio between neighbouring default candidates."""

# How many of the narrowest default bandwidth fit into the bulk, and into the whole support.
_MOST_IN_BULK, _MOST_IN_SPAN = 100, 300

# An adaptive scale: the weight of the ranks beside the gaps, and the number of its knots.
_RANK_SHARE = 0.5
_SAMPLES_A_KNOT, _MOST_KNOTS = 4, 64


@dataclass(frozen=True)
class Resolution:
    """How fine a default grid is."""

    per_bandwidth: float
    least_steps: int


SHOWN = Resolution(3, 40)
"""Of a final fit: fine enough to look smooth."""

DEBIASED_REACH = CANDIDATE_RATIO
"""A debiased kernel has about the degrees of freedom of a plain one this much narrower."""

HALF_CYCLE = 0.51
"""Of a period, with slack. A wider bandwidth laps the circle, so a local line makes no sense."""

LINES = Resolution(1.8, 4)
"""Of the local lines that a debiased fit averages. More gain nothing against a known truth."""

DRAFT = Resolution(1.5, 3)
"""While the default rule compares candidates."""


@dataclass(frozen=True)
class Support:
    """Where a continuous predictor lives.

    Attributes
    ----------
    outline
        A grid of any size over the support.
    lower, upper
        The range of the bulk of the values, which scales the candidates.
    spacing
        The typical distance between clusters of tied values; a narrower kernel sees no more.
    """

    outline: Continuum
    lower: float
    upper: float
    spacing: float

    @classmethod
    def line(cls, x: FloatArray, bounds: tuple[float, float] | None, *, even: bool) -> Self:
        """Describe values on an interval; unless `even`, far tails get a coarser grid."""
        ordered = np.sort(x)
        lower, upper = _bulk(ordered)
        margin = (upper - lower) / 2
        long_tailed = ordered[0] < lower - margin or ordered[-1] > upper + margin
        tails = TailTransform(lower, upper) if long_tailed and not even else None
        first, last = bounds or (float(ordered[0]), float(ordered[-1]))
        return cls(Line(2, first, last, tails), lower, upper, _spacing(x, lower, upper))

    @classmethod
    def cycle(cls, x: FloatArray, start: float, period: float) -> Self:
        """Describe values within one turn of a cycle."""
        end = start + period
        return cls(Circle(2, start, end), start, end, _spacing(x, start, end))

    @property
    def width(self) -> float:
        """The length of the bulk."""
        return self.upper - self.lower

    def adapted(self, x: FloatArray) -> "Support":
        """Return the support on a scale that is stretched where the distinct values crowd.

        A gap between neighbours counts by its power 3/4, so the bandwidth varies with the density
        as a smoothing spline's does (Silverman 1984). Ranks are mixed in, to part doses that
        differ by decades.
        """
        lower, upper = self.outline.lower, self.outline.upper
        distinct = np.unique(np.append(x, [lower, upper]))
        gaps = np.diff(distinct) ** 0.75
        # The void between two far clusters would otherwise leave them no room on the scale.
        gaps = gaps.clip(max=len(gaps) * np.median(gaps))
        share = np.append(0, np.cumsum(gaps + _RANK_SHARE * gaps.mean()))
        # The odd offset keeps regular values off the edge at which rounding would decide.
        targets = np.linspace(0, share[-1], np.clip(len(x) // _SAMPLES_A_KNOT, 2, _MOST_KNOTS))
        knots = np.unique(np.interp(targets, share, np.arange(len(share)) + 0.4142).astype(np.intp))
        places = lower + (upper - lower) * share[knots] / share[-1]
        scale = AdaptiveScale(tuple(distinct[knots].tolist()), tuple(places.tolist()))
        spacing = float(np.diff(scale.compress(distinct)).min())
        return Support(Line(2, lower, upper, scale), lower, upper, spacing)

    def grid(self, bandwidth: float, resolution: Resolution) -> Continuum:
        """Return the default grid for `bandwidth`."""
        steps = max(self.outline.span * resolution.per_bandwidth / bandwidth, 1)
        # The tolerance keeps a whole number whole in any units.
        steps = max(math.ceil(steps - 1e-6), resolution.least_steps)
        return self.outline.resized(steps + self.outline.open_ends)

    def fractions(self, samples: int) -> list[float]:
        """Return the default candidates as fractions of the width, widest first."""
        span = self.outline.span / self.width
        finest = max(1 / _MOST_IN_BULK, 1 / samples, self.spacing / self.width / 2)
        finest = max(finest, span / _MOST_IN_SPAN)
        # The widest is nearly parametric, and wide enough to bridge any gap without a penalty.
        top = max(3, math.ceil(math.log(span, CANDIDATE_RATIO) + 0.01))
        bottom = math.ceil(math.log(finest, CANDIDATE_RATIO) - 1e-6)
        return [CANDIDATE_RATIO**fraction for fraction in range(top, bottom - 1, -1)]


def _bulk(ordered: FloatArray) -> tuple[float, float]:
    """Return the 1-99% range, cut further where the tails dwarf the central 80%."""
    count = len(ordered)
    trim, tenth = (math.ceil(count / 100) if count >= 20 else 0), count // 10
    lower, upper = float(ordered[trim]), float(ordered[-1 - trim])
    central = float(ordered[-1 - tenth] - ordered[tenth])
    if central > 0:
        lower = max(lower, float(ordered[tenth]) - central)
        upper = min(upper, float(ordered[-1 - tenth]) + central)
    return (lower, upper) if upper > lower else (float(ordered[0]), float(ordered[-1]))


def _spacing(x: FloatArray, lower: float, upper: float) -> float:
    # The odd count keeps round values off the bins' edges, where rounding would decide.
    fraction = ((x - lower) / (upper - lower)).clip(0, 1)
    occupied = np.count_nonzero(np.bincount((fraction * 199 + 0.4142).astype(np.intp)))
    return (upper - lower) / occupied


def smallest_bandwidth(grid: Continuum, x: FloatArray, needed: int, *, anywhere: bool) -> float:
    """Return the bandwidth above which every window holds `needed` distinct values.

    That is Condition S of the paper: at the grid's points, or `anywhere` on its support.
    """
    distinct = np.unique(x)
    if len(distinct) < needed:
        return math.inf
    if isinstance(grid, Circle):
        distinct = np.r_[distinct - grid.span, distinct, distinct + grid.span]
    centres = grid.points
    if anywhere:
        middles = (distinct[needed:] + distinct[:-needed]) / 2
        centres = np.r_[grid.lower, grid.upper, np.clip(middles, grid.lower, grid.upper)]
    near = np.searchsorted(distinct, centres)[:, None] + np.arange(2 * needed)
    padded = np.pad(distinct, needed, constant_values=np.inf)
    distances = np.sort(np.abs(padded[near] - centres[:, None]), axis=1)
    return float(distances[:, needed - 1].max())
