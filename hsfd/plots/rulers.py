"""Rulers: one dimension as numbers to draw at, and the words and ticks that go with them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as PlotAxis
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hsfd.core.arrays import FloatArray
from hsfd.core.grids import Circle, Line
from hsfd.model.effects import Axis
from hsfd.plots import calendars, style
from hsfd.terms.scales import LevelScale, PhaseScale, TimeScale

_MOST_LABELS = 14
_LETTERS_ACROSS = 36


@dataclass(frozen=True, eq=False)
class Ruler:
    """A predictor or a dimension of the domain, ready to draw along.

    Attributes
    ----------
    positions
        Where the values stand: ascending along an axis, and codes if the ruler is `discrete`.
    word
        Words one position, for a title or a key.
    ticks
        Tick labels by position, where plain numbers will not do.
    landmarks
        Evenly spread positions to choose curves and panels from, such as the middles of months.
    rug
        Where the training samples were.
    scale
        Arguments for ``set_xscale``, if a long tail would squeeze the samples into a corner.
    """

    name: str
    label: str
    positions: FloatArray
    word: Callable[[float], str] = style.number
    unit: str | None = None
    discrete: bool = False
    cyclic: bool = False
    downward: bool = False
    ticks: Mapping[float, str] = field(default_factory=dict)
    landmarks: Sequence[float] = ()
    rug: Sequence[float] = ()
    scale: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_labels(cls, name: str, label: str, labels: Sequence[Any]) -> Self:
        """Stand labels at 0, 1, ..."""
        words = [style.number(x) if isinstance(x, float) else str(x) for x in labels]
        codes = np.arange(len(words), dtype=float)
        return cls(name, label, codes, lambda code: words[round(code)], discrete=True)

    @classmethod
    def of_times(cls, name: str, label: str, days: FloatArray, calendar: str) -> Self:
        """Stand times at their days since 1970, in any calendar."""
        word, ticks = calendars.date_marks(days.min(), days.max(), calendar)
        return cls(name, label, days, word, ticks=ticks)

    @classmethod
    def of_axis(cls, axis: Axis, rug: Sequence[float]) -> Self:
        """Describe a component's axis. A cycle gets its first point again at its end."""
        scale, grid, name = axis.scale, axis.grid, axis.name
        label = scale.attrs.get("long_name", name)
        if isinstance(scale, LevelScale):
            return cls.of_labels(name, style.with_unit(label, scale.unit), scale.levels)
        if isinstance(scale, TimeScale):
            return replace(cls.of_times(name, name, grid.points, scale.calendar), rug=rug)
        label = style.with_unit(label, scale.unit)
        ruler = cls(name, label, grid.points, unit=scale.unit, rug=rug)
        if isinstance(grid, Circle):
            ruler = replace(ruler, positions=np.r_[grid.points, grid.upper], cyclic=True)
        if isinstance(scale, PhaseScale) and scale.cycle is not None:
            word, ticks = calendars.cycle_marks(scale.cycle, scale.calendar)
            label = f"{name} (time of {scale.cycle})"
            landmarks = calendars.mid_months(scale.calendar) if scale.cycle == "year" else ()
            return replace(
                ruler, label=label, word=word, ticks=ticks, landmarks=landmarks, unit=None
            )
        if isinstance(grid, Line) and grid.stretch is not None and len(rug):
            return replace(ruler, scale=_tail_scale(grid, rug))
        return ruler

    @property
    def words(self) -> list[str]:
        """The positions in words."""
        return [self.word(position) for position in self.positions]

    @property
    def heading(self) -> str:
        """The label over a key, whose words may need no unit."""
        return self.name if self.ticks else self.label

    @property
    def edges(self) -> FloatArray:
        """The bounds of each position's cell. A continuum ends at its first and last points."""
        x = self.positions
        if self.discrete or len(x) == 1:
            return np.r_[x - 0.5, x[-1] + 0.5]
        return np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]

    @property
    def centres(self) -> FloatArray:
        """The positions, with the first and last moved off the frame and into their cells."""
        x, edges = self.positions.copy(), self.edges
        x[[0, -1]] = edges[:2].mean(), edges[-2:].mean()
        return x

    def at(self, indices: Sequence[int]) -> Self:
        """Keep some of the positions."""
        return replace(self, positions=self.positions[list(indices)])

    def describe(self, position: float) -> str:
        """Word one position with its name and unit."""
        unit = "" if self.unit in (None, "1") else f" {self.unit}"
        return f"{self.name} = {self.word(position)}{unit}"

    def typical(self, count: int) -> FloatArray:
        """Pick `count` round positions that span the samples, or the cycle."""
        x = self.positions
        if self.discrete:
            return x[np.linspace(len(x) - 1, 0, min(count, len(x))).round().astype(int)[::-1]]
        if count <= len(self.landmarks):
            return np.take(self.landmarks, np.arange(count) * len(self.landmarks) // count)
        if self.cyclic:
            return x[0] + np.arange(count) * np.ptp(x) / count
        lower, upper = np.quantile(self.rug if len(self.rug) else x, [0.02, 0.98])
        if lower == upper:
            lower, upper = x[0], x[-1]
        spread = np.geomspace if self.scale.get("value") == "log" else np.linspace
        picks = spread(upper, lower, count)[::-1]
        gaps = np.gradient(picks) if count > 1 else (upper - lower) / 4
        precision = 10 ** np.floor(np.log10(gaps / (20 if self.ticks else 2)))
        rounded = np.round(picks / precision) * precision
        rounded += precision * ((rounded < x[0]).astype(int) - (rounded > x[-1]))
        return np.asarray(rounded.clip(x[0], x[-1]))

    def family(self, count: int) -> FloatArray:
        """Pick about `count` positions for a family of curves: every level, or even round steps."""
        if self.discrete:
            return self.positions
        if self.cyclic or self.ticks or self.scale:
            return self.typical(count - count % 4 if self.cyclic else count)
        lower, upper = np.quantile(self.rug if len(self.rug) else self.positions, [0.003, 0.997])
        locator = MaxNLocator(count + 2, steps=[1, 2, 2.5, 4, 5, 10])
        steps = np.asarray(locator.tick_values(lower, upper))
        inside = steps[(steps >= lower) & (steps <= upper)]
        return inside if len(inside) > 2 else self.typical(count)

    def lay_along_x(self, ax: Axes, rug_colour: str = style.INK) -> None:
        """Make this the horizontal axis, with its rug."""
        if self.scale:
            ax.set_xscale(**self.scale)
        self.mark(ax.xaxis)
        ax.set_xlim(*self.edges[[0, -1]])
        if self.discrete and sum(len(word) + 1 for word in self.words) > _LETTERS_ACROSS:
            for text in ax.get_xticklabels():
                text.set(rotation=40, ha="right", rotation_mode="anchor")
        if len(self.rug):
            foot = ax.get_xaxis_transform()
            ax.vlines(self.rug, 0, 0.03, rug_colour, lw=0.5, alpha=0.6, transform=foot, gid="rug")

    def lay_along_y(self, ax: Axes) -> None:
        """Make this the vertical axis. Labels, depths and pressures run downwards."""
        if self.scale:
            ax.set_yscale(**self.scale)
        self.mark(ax.yaxis)
        ax.set_ylim(*self.edges[[-1, 0] if self.discrete or self.downward else [0, -1]])

    def mark(self, axis: PlotAxis) -> None:
        """Give an axis this ruler's label and ticks."""
        note = f", {self.scale['value']} scale" if self.scale else ""
        axis.set_label_text(style.plain(self.label + note))
        ticks = self.ticks
        if self.discrete:
            shown = self.positions[:: -(-len(self.positions) // _MOST_LABELS)]
            ticks = {code: style.plain(self.word(code), 20) for code in shown}
        if ticks:
            axis.set_ticks(list(ticks), list(ticks.values()))
        elif axis.get_scale() == "linear":
            whole = bool(np.ptp(self.positions) >= 5)
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=whole))
            if np.abs(self.positions).max() > 2e5:  # Such as metres, whose digits would collide.
                axis.set_major_formatter(EngFormatter(sep=""))
        else:
            label_as_numbers(axis, self.positions)


def label_as_numbers(axis: PlotAxis, positions: FloatArray) -> None:
    """Put a few plain numbers on a logarithmic axis, in place of powers of ten."""
    if axis.get_scale() == "log":
        ratio = positions.max() / positions.min()
        subs = (1,) if ratio > 300 else (1, 3) if ratio > 30 else (1, 2, 5)
        axis.set_major_locator(LogLocator(subs=subs) if ratio > 6 else MaxNLocator(4))
    axis.set_major_formatter(FuncFormatter(lambda value, _: style.number(value)))
    axis.set_minor_locator(NullLocator())


def _tail_scale(grid: Line, rug: Sequence[float]) -> dict[str, Any]:
    """Choose a scale that opens out the bulk of the samples, if it fills little of the range."""
    bulk = np.quantile(rug, [0.1, 0.9])
    reach = float(np.abs(bulk).max())
    if not 0 < reach < 0.25 * (grid.upper - grid.lower):
        return {}
    return {"value": "log"} if grid.lower > 0 else {"value": "asinh", "linear_width": reach / 2}
