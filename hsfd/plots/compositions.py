"""Stacked shares, and the path of three parts through their triangle."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize

from hsfd.arrays import FloatArray
from hsfd.plots import style
from hsfd.plots.panels import PanelGroup

# Where each part is everything: left, right and top.
_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
_GRID_STEPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


def draw_shares(axes: Sequence[Axes], group: PanelGroup) -> None:
    """Stack the parts, as areas along a continuum or as a bar for each level."""
    parts, x = group.series, group.x.positions
    colours = style.colours(len(parts.positions), ordered=False, cmap=group.cmap)
    for ax, panel in zip(axes, group.panels, strict=True):
        tops = panel.values.cumsum(axis=0)
        handles = [
            ax.bar(x, share, 0.75, top - share, fc=colour, lw=0)
            if group.x.discrete
            else ax.fill_between(x, top - share, top, fc=colour, lw=0)
            for share, top, colour in zip(panel.values, tops, colours, strict=True)
        ]
        no_data = panel.no_data.any(axis=0)
        if no_data.any() and group.x.discrete:
            ax.bar(x[no_data], tops[-1, no_data], 0.75, **style.VEIL)
        elif no_data.any():
            ax.fill_between(x, 0, tops[-1], no_data, **style.VEIL)
        group.x.lay_along_x(ax, rug_colour="white")
        ax.set(ylim=(0, np.nan_to_num(tops).max() or 1), ylabel=style.plain(group.quantity, 28))
    style.legend(axes[-1], handles[::-1], parts.words[::-1], parts.label)


def draw_ternary(axes: Sequence[Axes], group: PanelGroup) -> None:
    """Trace the composition as x changes, in the smallest round triangle that holds it."""
    x = group.x
    values = np.stack([panel.values.T for panel in group.panels])
    total = float(np.nan_to_num(values.sum(axis=-1)).max()) or 1.0
    floor, step = _window(values.reshape(-1, 3) / total)
    norm = (LogNorm if x.axis_scale.get("value") == "log" else Normalize)(*x.positions[[0, -1]])
    for ax, panel, shares in zip(axes, group.panels, values / total, strict=True):
        _triangle(ax, group.series.words, floor, step, total)
        points = (shares - floor) / (1 - floor.sum()) @ _CORNERS
        if x.discrete:
            pairs = zip(points, style.colours(len(points), ordered=False), strict=True)
            dots = [ax.plot(*point, "o", color=colour, ms=5)[0] for point, colour in pairs]
            continue
        ax.plot(*points.T, color=style.INK, lw=3.6, solid_capstyle="round", gid="path")
        path = LineCollection(
            list(np.stack([points[:-1], points[1:]], axis=1)),
            array=(x.positions[:-1] + x.positions[1:]) / 2,
            cmap=group.cmap or (style.CYCLIC if x.cyclic else style.UNSIGNED),
            norm=norm,
            linewidths=2.6,
            capstyle="round",
            zorder=3,
        )
        ax.add_collection(path)
        if (no_data := panel.no_data.any(axis=0)).any():
            ax.plot(*np.where(no_data, points.T, np.nan), "w", lw=3.6, zorder=4, **style.DASHED)
    if x.discrete:
        style.legend(axes[-1], dots, x.words, x.label)
    else:
        x.label_axis(style.colour_bar(axes, path, x.label, "legend").ax.yaxis)


def _window(shares: FloatArray) -> tuple[FloatArray, float]:
    """Return the least share of each part in the triangle shown, and its grid's step."""
    least = np.nan_to_num(shares.min(axis=0))
    for step in _GRID_STEPS:
        floor = np.floor(np.maximum(least / step - 0.1, 0)) * step
        if 1 - floor.sum() < 6.5 * step:
            break
    return floor, step


def _triangle(ax: Axes, parts: Sequence[str], floor: FloatArray, step: float, total: float) -> None:
    """Draw the triangle. Each part's scale runs along the side that leads to its corner."""
    count = round((1 - floor.sum()) / step)
    ax.fill(*_CORNERS.T, fc="none", ec=style.INK, lw=0.8)
    for part, name in enumerate(parts):
        corner, start, other = (_CORNERS[(part - k) % 3] for k in range(3))
        # Ticks continue the grid lines outwards, which shows the lines that they belong to.
        outwards = start - other
        for k in range(1, count + 1):
            near, far = (end + (corner - end) * k / count for end in (start, other))
            ax.plot(*np.c_[near + 0.025 * outwards, far], color=style.FAINT, lw=0.5, zorder=0)
            word = style.number(round((floor[part] + k * step) * total, 9))
            x, y = near + (0.1 if part == 2 else 0.085) * outwards
            ax.text(x, y, word, ha="center", va="center", fontsize=style.SMALL - 1)
        middle = (corner + start) / 2
        normal = (middle - other) / np.linalg.norm(middle - other)
        x, y = middle + (0.19 if part == 1 else 0.25) * normal
        words, angle = style.plain(name, 24), (60, 0, -60)[part]
        ax.text(x, y, words, rotation=angle, ha="center", va="center", fontsize=style.MEDIUM)
    ax.set(xlim=(-0.15, 1.15), ylim=(-0.22, 0.95), aspect="equal")
    ax.set_axis_off()
