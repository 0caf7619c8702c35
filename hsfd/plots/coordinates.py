"""Predictors and domain dimensions as plot coordinates: positions, labels and ticks."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis as PlotAxis
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hsfd.arrays import FloatArray
from hsfd.inputs import times
from hsfd.plots import style
from hsfd.results.effects import Axis
from hsfd.sbf.grids import Circle, Line
from hsfd.terms.scales import LevelScale, PhaseScale, TimeScale

_MOST_LABELS = 14
_LETTERS_ACROSS = 30

Ticks = tuple[Callable[[float], str], dict[float, str]]
"""How to format any position, and the tick labels by position."""

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# A name or label, its cycle, that cycle's length, and how many of its numbers make one of those.
_NAMED_CYCLES = (
    (r"hours?(_predictor)?|hour[ _]of[ _](the )?day.*", "day", 24, 1),
    (r"hour of week.*", "week", 7, 24),
    (r"dayofyear(_predictor)?", "year", 366, 1),
)
_MOST_TICKS = 5
_STRIDES = [digit * 10**power for power in range(6) for digit in (1, 2, 5)]

# Frequency, its length in days, and the formats of a tick and of a date in a title.
_UNITS = (
    ("YS", 365, "%Y", "%b %Y"),
    ("MS", 30, "%b\n%Y", "%d %b %Y"),
    ("D", 1, "%d %b\n%Y", "%d %b %Y %H:%M"),
    ("h", 1 / 24, "%H:%M\n%d %b", "%d %b %H:%M"),
    ("min", 1 / 1440, "%H:%M", "%H:%M:%S"),
    ("s", 1 / 86400, "%H:%M:%S", "%H:%M:%S.%f"),
)


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A predictor or a dimension of the domain, ready to draw along.

    Attributes
    ----------
    positions
        Where the values stand: ascending along an axis, or 0, 1, ... if `discrete`.
    word
        Formats one position, for a title or a legend.
    discrete
        Whether it holds labels, such as a factor's levels, and not a continuum.
    downward
        Whether greater values lie lower, as for a pressure or a depth.
    ticks
        Tick labels by position, where plain numbers will not do.
    landmarks
        Evenly spread positions to choose curves and panels from, such as the middles of months.
    rug
        Where the training samples were.
    axis_scale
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
    axis_scale: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_labels(cls, name: str, label: str, labels: Sequence[Any]) -> Self:
        """Place labels at 0, 1, ..."""
        words = [style.number(x) if isinstance(x, float) else str(x) for x in labels]
        codes = np.arange(len(words), dtype=float)
        return cls(name, label, codes, lambda code: words[round(code)], discrete=True)

    @classmethod
    def of_times(cls, name: str, label: str, days: FloatArray, calendar: str) -> Self:
        """Place times at their days since 1970, in any calendar."""
        word, ticks = _date_ticks(days.min(), days.max(), calendar)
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
        coord = cls(name, label, grid.points, unit=scale.unit, rug=rug)
        if isinstance(grid, Circle):
            coord = replace(coord, positions=np.r_[grid.points, grid.upper], cyclic=True)
        if isinstance(scale, PhaseScale) and scale.cycle is not None:
            word, ticks = _cycle_ticks(scale.cycle, scale.calendar)
            label = f"{name} (time of {scale.cycle})"
            landmarks = _mid_months(scale.calendar) if scale.cycle == "year" else ()
            return replace(
                coord, label=label, word=word, ticks=ticks, landmarks=landmarks, unit=None
            )
        if isinstance(grid, Line) and grid.transform is not None and len(rug):
            return replace(coord, axis_scale=_tail_scale(grid, rug))
        return coord.by_the_clock()

    def by_the_clock(self) -> Self:
        """Tick numbers that are named as hours of the day or week, or days of the year, as such."""
        first, last = self.positions[[0, -1]]
        for pattern, cycle, length, step in _NAMED_CYCLES:
            named = any(re.fullmatch(pattern, text.lower()) for text in (self.name, self.label))
            if named and first >= 0 and last <= length * step:
                word, ticks = _cycle_ticks(cycle, "noleap", last - first)
                ticks = {x * step: text for x, text in ticks.items() if first <= x * step <= last}
                label = self.label.removesuffix(f" [{self.unit}]")
                worded = partial(_in_steps, word, step)
                return replace(self, label=label, word=worded, ticks=ticks, unit=None)
        return self

    @property
    def words(self) -> list[str]:
        """The positions in words."""
        return [self.word(position) for position in self.positions]

    @property
    def heading(self) -> str:
        """The label over a legend, whose words may need no unit."""
        return self.label.partition(" (time of")[0]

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

    def holds(self, position: float) -> bool:
        """Tell whether a position lies between the first and the last."""
        return bool(self.positions[0] <= position <= self.positions[-1])

    def at(self, indices: Sequence[int]) -> Self:
        """Keep some of the positions."""
        return replace(self, positions=self.positions[list(indices)])

    def describe(self, position: float) -> str:
        """Format one position with its name and unit, such as ``depth = 5 m``."""
        word = self.word(position)
        return f"{self.name} = {style.amount(word, self.unit)}" if word else self.name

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
        spread = np.geomspace if self.axis_scale.get("value") == "log" else np.linspace
        picks = spread(upper, lower, count)[::-1]
        gaps = np.gradient(picks) if count > 1 else (upper - lower) / 4
        precision = 10 ** np.floor(np.log10(gaps / (20 if self.ticks else 2)))
        rounded = np.round(picks / precision) * precision
        rounded += precision * ((rounded < x[0]).astype(int) - (rounded > x[-1]))
        return np.asarray(rounded.clip(x[0], x[-1]))

    def family(self, count: int) -> FloatArray:
        """Pick about `count` curves: every level, or the data's ends and round steps between."""
        if self.discrete:
            return self.positions
        if self.cyclic:
            return self.typical(count - count % 4)
        x = self.rug if len(self.rug) else self.positions
        lower, upper = np.clip([x[0], x[-1]], *self.positions[[0, -1]])
        if self.ticks:
            picks = np.linspace(lower, upper, count)
            return np.r_[lower, picks[1:-1].round(0 if upper - lower > 2 * count else 3), upper]
        if self.axis_scale:
            return np.unique([lower, *self.typical(count)[1:-1], upper])
        steps = np.asarray(
            MaxNLocator(count + 1, steps=[1, 2, 2.5, 4, 5, 10]).tick_values(lower, upper)
        )
        margin = 0.4 * (steps[1] - steps[0])
        inside = steps[(steps > lower + margin) & (steps < upper - margin)]
        digits = 2 - int(np.floor(np.log10(upper - lower or 1)))
        ends = np.array([np.ceil(lower * 10.0**digits), np.floor(upper * 10.0**digits)])
        return np.asarray(np.unique([*ends / 10.0**digits, *inside]).clip(lower, upper))

    def lay_along_x(self, ax: Axes, rug_colour: str = style.INK) -> None:
        """Make this the horizontal axis, with its rug."""
        if self.axis_scale:
            ax.set_xscale(**self.axis_scale)
        self.label_axis(ax.xaxis)
        ax.set_xlim(*self.edges[[0, -1]])
        if self.discrete and sum(len(word) + 1 for word in self.words) > _LETTERS_ACROSS:
            for text in ax.get_xticklabels():
                text.set(rotation=40, ha="right", rotation_mode="anchor")
        if len(self.rug):
            foot = ax.get_xaxis_transform()
            ax.vlines(self.rug, 0, 0.03, rug_colour, lw=0.5, alpha=0.6, transform=foot, gid="rug")

    def lay_along_y(self, ax: Axes) -> None:
        """Make this the vertical axis. Labels, depths and pressures run downwards."""
        if self.axis_scale:
            ax.set_yscale(**self.axis_scale)
        self.label_axis(ax.yaxis)
        ax.set_ylim(*self.edges[[-1, 0] if self.discrete or self.downward else [0, -1]])

    def label_axis(self, axis: PlotAxis) -> None:
        """Give an axis this coordinate's label and ticks."""
        note = f", {self.axis_scale['value']} scale" if self.axis_scale else ""
        axis.set_label_text(style.plain(self.label + note))
        ticks = self.ticks
        if self.discrete:
            shown = self.positions[:: -(-len(self.positions) // _MOST_LABELS)]
            ticks = {code: style.plain(self.word(code), 20) for code in shown}
        if ticks:
            axis.set_ticks(list(ticks), list(ticks.values()))
        elif axis.get_scale() == "linear":
            whole = bool(np.ptp(self.positions) >= 5)
            bins = 6 if np.abs(self.positions).max() < 1000 else 4
            axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10], integer=whole))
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


def _date_ticks(first: float, last: float, calendar: str) -> Ticks:
    """Tick a range of days since 1970. Matplotlib's dates know only the standard calendar."""
    frequency, length, on_tick, in_title = next(
        (unit for unit in _UNITS if last - first >= 2.5 * unit[1]), _UNITS[-1]
    )
    whole = min(length, 1)
    start, end = _date(np.floor(first / whole) * whole, calendar), _date(last, calendar)
    dates = xr.date_range(start, end, freq=frequency, calendar=calendar, use_cftime=True).values
    days = times.to_days(dates, calendar)
    year, month, _ = times.date_parts(dates)
    counts = {"YS": year, "MS": 12 * year + month - 1}.get(frequency, np.round(days / length))
    strides = (1, 2, 3, 6, 12, 15, 30) if frequency not in ("YS", "D") else _STRIDES
    stride = next(step for step in strides if (last - first) / length <= step * _MOST_TICKS + 1)
    shown = (counts % stride == 0) & (days >= first)
    ticks = {day: _date(day, calendar).strftime(on_tick) for day in days[shown]}
    return lambda day: _date(day, calendar).strftime(in_title), ticks


def _cycle_ticks(cycle: str, calendar: str, hours: float = 24) -> Ticks:
    """Tick a day in hours, a week in days from Monday, or a year in days from 1."""
    if cycle == "day":
        stride = next((stride for stride in (1, 2, 3) if hours <= 4 * stride), 6)
        return _clock, {float(hour): _clock(hour) for hour in range(0, 25, stride)}
    if cycle == "week":
        ticks = dict(zip(np.arange(7.0), _WEEKDAYS, strict=True))
        return lambda day: f"{_WEEKDAYS[int(day) % 7]} {_clock(day % 1 * 24)}", ticks
    ticks = {day: _date(day - 1, calendar).strftime("%b") for day in _month_starts(calendar)[::2]}
    return lambda day: _date(day - 1, calendar).strftime("%d %b").lstrip("0"), ticks


def _in_steps(word: Callable[[float], str], step: float, position: float) -> str:
    return word(position / step)


def _mid_months(calendar: str) -> list[float]:
    """Return the 15th of each month, in days of the year from 1."""
    return [day + 14 for day in _month_starts(calendar)]


def _month_starts(calendar: str) -> list[float]:
    months = xr.date_range("1970", periods=12, freq="MS", calendar=calendar, use_cftime=True)
    return list(times.to_days(months.values, calendar) + 1)


def _date(day: float, calendar: str) -> Any:
    return times.from_days([day], calendar, cftime=True)[0]


def _clock(hour: float) -> str:
    return "{:02d}:{:02d}".format(*divmod(round(hour * 60), 60))
