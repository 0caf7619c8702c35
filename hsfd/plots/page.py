"""The page: the user's axes, or a new grid of panels that fits one, and the notes under it."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from hsfd.plots import style

# In inches. A page leaves room for a caption on A4 or Letter; a panel has its labels and legend.
PAGE, PANEL = (7.5, 9.5), (3.75, 2.3)
_LEAST_HEIGHT, _NOTE_HEIGHT = 1.35, 0.17
# For a map's colour bar and latitudes, its title and longitudes, and a bar below it.
_BESIDE_MAP, _ABOUT_MAP, _BAR = 1.3, 0.45, 0.75
_MOST_SQUEEZE = 1.35

Grid = tuple[int, tuple[float, float]]
"""The most columns, and the size of a panel."""


def given_axes(ax: Any) -> list[Axes] | None:
    """Flatten the user's axes."""
    if ax is None:
        return None
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if not axes or not all(isinstance(one, Axes) for one in axes):
        raise TypeError(f"ax must be Matplotlib axes or an array of them, not {ax!r}.")
    return axes


def find_axes(
    given: list[Axes] | None, counts: Sequence[int], grid: Grid = (2, PANEL), projection: Any = None
) -> list[Axes]:
    """Return axes for terms with `counts` panels each: those given, or a new figure's."""
    if given is not None:
        if len(given) != (needed := sum(counts)):
            raise ValueError(
                f"This plot has {needed} panels, but ax holds {len(given)}. Pass {needed} "
                "axes, or choose what to draw with a term's name, kind=, at= and sel=."
            )
        return given
    (places, rows, columns), size = _arrange(counts, grid[0]), grid[1]
    width = min(columns * size[0] + 0.8, PAGE[0])
    height = min(rows * size[1] + 0.1, max(PAGE[1], rows * min(size[1], _LEAST_HEIGHT)))
    engine = ConstrainedLayoutEngine(w_pad=0.05, h_pad=0.05, compress=True)
    figure = plt.figure(figsize=(width, height), layout=engine)
    cells = figure.add_gridspec(rows, columns, left=0.05, right=0.95, bottom=0.05, top=0.95)
    return [figure.add_subplot(cells[place], projection=projection) for place in places]


def grid_of_plots(counts: Sequence[int], *, has_legends: bool) -> Grid:
    """Choose two columns, or three if the panels are small or would overflow the page."""
    if not has_legends:
        return 2 if len(counts) == 4 else 3, (2.6, 2.1)
    crowded = _arrange(counts, 2)[1] * _LEAST_HEIGHT > PAGE[1]
    return 3 if crowded or min(counts) > 4 else 2, PANEL


def grid_of_maps(counts: Sequence[int], shape: float) -> Grid:
    """Choose the fewest columns with which maps of this height over width fit a page."""
    for wanted in range(2 if shape < 0.7 or max(counts) == 1 else 4, 5):
        _, rows, columns = _arrange(counts, wanted)
        lone = counts.count(1) if len(counts) > 1 else 0
        beside = 0.5 * columns if lone == len(counts) else _BESIDE_MAP * -(-columns // max(counts))
        width = min((PAGE[0] - beside) / columns, 3.2 / shape)
        height = width * shape + _ABOUT_MAP + _BAR * -(-lone // columns) / rows
        size = width + (beside - 0.8) / columns, height
        if rows * height <= _MOST_SQUEEZE * PAGE[1]:
            return columns, (size[0], min(height, (PAGE[1] - 0.1) / rows))
    return columns, size


def _arrange(counts: Sequence[int], columns: int) -> tuple[list[int], int, int]:
    """Return the places of terms with `counts` panels each in a grid, and its rows and columns.

    Each term takes the first row that has room for it, or else rows of its own.
    """
    most = min(max(counts), columns)
    columns = min(columns - columns % most, sum(counts))
    places: list[int] = []
    rooms: list[list[int]] = []
    size = 0
    for count in counts:
        if not any(len(room) >= count for room in rooms):
            fresh = list(range(size, size + count + -count % columns))
            size = fresh[-1] + 1
            rooms.append(fresh[:count] if count > columns else fresh)
        room = next(room for room in rooms if len(room) >= count)
        places += room[:count]
        del room[:count]
    return places, size // columns, columns


def drop_inner_labels(axes: Sequence[Axes]) -> None:
    """Label a group of like panels of a new figure only along its left side and its foot."""
    top = axes[0].get_position(original=True).y0
    columns = sum(ax.get_position(original=True).y0 == top for ax in axes)
    for place, ax in enumerate(axes):
        if place % columns:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
        if place + columns < len(axes):
            ax.set_xlabel("")
            ax.tick_params(labelbottom=False)


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure, even for axes in a subfigure."""
    return ax.figure.figure


def captioned(figure: Figure, notes: list[str]) -> Figure:
    """Write the notes under a figure, with one on any part that has no data."""
    if figure.findobj(lambda artist: artist.get_gid() == style.NO_DATA):
        notes = [*notes, "Dashed lines and pale, crossed areas have no data behind them."]
    if notes:
        figure.supxlabel("\n".join(notes), fontsize=style.SMALL)
        # Maps cannot shrink to make room, and would push their titles off the page.
        figure.set_figheight(figure.get_figheight() + _NOTE_HEIGHT * len(notes))
    return figure
