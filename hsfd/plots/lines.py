"""Lines with their bands, and ridgelines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hsfd.arrays import BoolArray, FloatArray
from hsfd.plots import style
from hsfd.plots.panels import Panel, PanelGroup

_RIDGE_HEIGHT = 2.2  # of the tallest ridge, in gaps between baselines


def draw_lines(axes: Sequence[Axes], group: PanelGroup) -> None:
    """Draw a line along x for each position of y, or dots where x holds labels.

    A profile over depth or pressure stands upright, with x running down the page.
    """
    series = group.series
    ordered = not (series.discrete or series.cyclic)
    colours = style.colours(len(series.positions), ordered=ordered, cmap=group.cmap)
    lower, upper = group.limits
    if group.signed:
        lower, upper = min(lower, 0), max(upper, 0)
    margin = 0.07 * (upper - lower) or 1.0
    for ax, panel in zip(axes, group.panels, strict=True):
        handles = [_draw_line(ax, group, panel, row, colour) for row, colour in enumerate(colours)]
        limits, label = (lower - margin, upper + margin), style.plain(group.quantity)
        if group.signed:
            zero_line = ax.axvline if group.x.downward else ax.axhline
            zero_line(0, color=style.FAINT, lw=0.7, zorder=0)
        if group.x.downward:
            group.x.lay_along_y(ax)
            ax.set(xlim=limits, xlabel=label)
        else:
            group.x.lay_along_x(ax)
            ax.set(ylim=limits, ylabel=label)
        ax.spines[["top", "right"]].set_visible(False)
    if any(series.words):
        style.legend(axes[-1], handles, series.words, series.heading)


def _draw_line(ax: Axes, group: PanelGroup, panel: Panel, row: int, colour: Any) -> Any:
    x, values, count = group.x.positions, panel.values[row], len(panel.values)
    no_data = panel.no_data[row]
    band = None if panel.lower is None or panel.upper is None else (panel.lower, panel.upper)
    if not group.x.discrete:
        if band:
            fill = ax.fill_betweenx if group.x.downward else ax.fill_between
            fill(x, band[0][row], band[1][row], color=colour, alpha=0.22, lw=0)
        return _plot(ax, x, values, no_data, upright=group.x.downward, color=colour, lw=1.5)
    x = x + (row - (count - 1) / 2) * min(0.6 / count, 0.15)
    if band:
        ax.vlines(x, band[0][row], band[1][row], color=colour, lw=1.2)
    size = 5 if x.size * count < 30 else 3
    if no_data.any():
        ax.plot(x[no_data], values[no_data], "x", color=colour, ms=size, mew=0.7, gid=style.NO_DATA)
    return ax.plot(x, np.where(no_data, np.nan, values), "o", color=colour, ms=size)[0]


def _plot(
    ax: Axes,
    x: FloatArray,
    y: FloatArray,
    no_data: BoolArray,
    *,
    upright: bool = False,
    **look: Any,
) -> Any:
    """Draw a line, dashed where it has no data behind it, and return its solid part."""
    turn = -1 if upright else 1
    if no_data.any():
        ax.plot(*(x, y)[::turn], **look, **style.DASHED)
    return ax.plot(*(x, np.where(no_data, np.nan, y))[::turn], **look)[0]


def draw_ridges(axes: Sequence[Axes], group: PanelGroup) -> None:
    """Draw a density for each position of y, one above another and all on one scale."""
    series, x = group.series, group.x.positions
    count = len(series.positions)
    colours = style.colours(count, ordered=not series.discrete, cmap=group.cmap)
    peak = group.limits[1] or 1.0
    # Peaks may overlap the ridge above, but a density that is high throughout must not bury it.
    bulk = np.quantile(np.nan_to_num([panel.values for panel in group.panels]), 0.6)
    gap = max(peak / _RIDGE_HEIGHT, 1.15 * bulk)
    for ax, panel in zip(axes, group.panels, strict=True):
        for row, (values, colour) in enumerate(zip(panel.values, colours, strict=True)):
            base, depth = row * gap, 2 - row / count
            ax.fill_between(x, base, base + values, color=colour, alpha=0.75, lw=0, zorder=depth)
            if (no_data := panel.no_data[row]).any():
                ax.fill_between(x, base, base + values, no_data, zorder=depth, **style.VEIL)
            _plot(ax, x, base + values, no_data, color=style.INK, lw=0.7, zorder=depth)
        group.x.lay_along_x(ax)
        every = -(-count // 14)
        words = [style.plain(word, 20) for word in series.words]
        ax.set_yticks(np.arange(count)[::every] * gap, words[::every])
        ax.set(ylim=(0, (count - 1) * gap + 1.05 * peak), ylabel=style.plain(series.heading, 28))
        ax.spines[["top", "right"]].set_visible(False)
        # The lowest ridge stands on zero, so a short scale beside it serves for all of them.
        scale = ax.secondary_yaxis("right")
        top = float(f"{peak:.1g}")
        scale.set_yticks([0, top], ["0", style.number(top)], fontsize=style.SMALL)
        scale.spines["right"].set_bounds(0, top)
        scale.set_ylabel(style.plain(group.quantity, 28), fontsize=style.SMALL, loc="bottom")
