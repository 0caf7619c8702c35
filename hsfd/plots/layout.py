"""Finding axes for each group of panels: the user's own, or those of a new figure."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

PANEL = (4.3, 2.6)
"""The inches taken by a panel with its labels and its key."""


def given_axes(ax: Any) -> list[Axes] | None:
    """Flatten the user's axes."""
    if ax is None:
        return None
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if not axes or not all(isinstance(one, Axes) for one in axes):
        raise TypeError(f"ax must be Matplotlib axes or an array of them, not {ax!r}.")
    return axes


def deal(axes: list[Axes], counts: Sequence[int]) -> list[list[Axes]]:
    """Share the user's axes out to groups of `counts` panels."""
    if len(axes) != sum(counts):
        raise ValueError(
            f"This plot has {sum(counts)} panels, but ax holds {len(axes)}. Pass {sum(counts)} "
            "axes, or choose what to draw with a term's name, kind=, at= and sel=."
        )
    remaining = iter(axes)
    return [[next(remaining) for _ in range(count)] for count in counts]


def new_axes(counts: Sequence[int], columns: int, size: tuple[float, float] = PANEL) -> list[Axes]:
    """Open a figure for terms with `counts` panels each.

    A term with several panels has rows to itself, and those with one panel share rows.
    """
    columns = min(columns, max(counts) if max(counts) > 1 else len(counts))
    places: list[int] = []
    shared: list[int] = []
    cursor = 0
    for count in counts:
        if count > 1 or not shared:
            fresh = range(cursor, cursor + count + -count % columns)
            cursor = fresh.stop
        if count > 1:
            places += fresh[:count]
        else:
            shared = shared or list(fresh)
            places.append(shared.pop(0))
    rows = cursor // columns
    inches = (columns * size[0] + 0.8, rows * size[1] + 0.3)
    engine = ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.07, compress=True)
    figure = plt.figure(figsize=inches, layout=engine)
    grid = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(grid[place]) for place in places]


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
