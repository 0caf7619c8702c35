"""The look that all figures share: colours, wording, legends and the grid of panels."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

SIGNED, UNSIGNED, CYCLIC = "RdBu_r", "viridis", "twilight"
INK, FAINT = "0.15", "0.75"
SMALL, MEDIUM = 8, 9
NO_DATA = "no data"
"""The gid of whatever marks a part with no data behind it."""
DASHED: dict[str, Any] = {"ls": (0, (2, 1.5)), "gid": NO_DATA}
VEIL: dict[str, Any] = {"fc": (1, 1, 1, 0.65), "ec": "0.6", "lw": 0, "hatch": "xxx", "gid": NO_DATA}
_LETTERS_PER_INCH = 13
_LONGEST_WORD = 32

PANEL = (4.3, 2.6)
"""The inches taken by a panel with its labels and its legend."""


# Okabe and Ito's palette, which stays distinct under the common colour-vision deficiencies.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#444444", "#F0E442")


def plain(text: object, width: int = 38) -> str:
    """Wrap a user's text, and keep its dollar signs from starting mathematics."""
    # Lines grow to keep a name whole, unless it is so long that it would squeeze the axes.
    width = max([width, *(len(word) for word in str(text).split() if len(word) <= _LONGEST_WORD)])
    lines = [textwrap.fill(line, width, break_on_hyphens=False) for line in str(text).split("\n")]
    return "\n".join(lines).replace("$", r"\$")


def with_unit(name: object, unit: str | None) -> str:
    """Word a quantity for an axis."""
    return str(name) if unit in (None, "", "1") else f"{name} [{unit}]"


def number(value: float) -> str:
    """Word a number without an exponent where that is short, and with a true minus sign."""
    return f"{value + 0.0:.6g}".replace("-", "\N{MINUS SIGN}")


def colours(count: int, *, ordered: bool) -> list[Any]:
    """Return a colour for each of `count` series."""
    if count == 1 or (count <= len(PALETTE) and not ordered):
        return list(PALETTE[:count])
    return list(colormaps[UNSIGNED](np.linspace(0, 0.88, count)))


def legend(ax: Axes, handles: Sequence[Any], words: Sequence[str], title: str) -> None:
    """Put a legend beside the axes, where it hides no data."""
    ax.legend(
        handles,
        [plain(word, 22) for word in words],
        title=plain(title, 18),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=1 + (len(words) - 1) // 12,
        frameon=False,
        alignment="left",
        handlelength=1.3,
        labelspacing=0.3,
        fontsize=SMALL,
        title_fontsize=SMALL,
    )


def colour_bar(axes: Sequence[Axes], mappable: Any, label: str, *, as_legend: bool) -> Any:
    """Put one colour bar beside all of `axes`, or `as_legend` beside only the last."""
    last = axes[-1]
    rows = len({round(ax.get_position(original=True).y0, 3) for ax in axes})
    # A layout engine would push an ordinary bar out beyond the legends of the rows around it.
    if as_legend and last.figure.figure.get_layout_engine() is not None:
        bar = last.figure.colorbar(mappable, cax=last.inset_axes((1.04, 0, 0.04, 1)))
    else:
        bar = last.figure.colorbar(mappable, ax=list(axes), pad=0.025, shrink=min(1, 1.6 / rows))
    # Ticks that followed the bar's length would change after the layout had made room for them.
    bar.locator = MaxNLocator(6, steps=[1, 2, 5, 10])
    bar.set_label(plain(label, 30 if as_legend or rows > 1 else 18), fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)
    bar.ax.yaxis.get_offset_text().set_fontsize(SMALL)
    return bar


def set_title(ax: Axes, title: str) -> None:
    """Title a panel, breaking lines at commas where it is narrow, and size its type."""
    inches = ax.get_position(original=True).width * ax.figure.bbox.width / ax.figure.dpi
    letters = max(int(inches * _LETTERS_PER_INCH), 24)
    lines = title if len(title) <= letters else title.replace(", ", ",\n")
    ax.set_title(plain(lines, letters), fontsize=MEDIUM, x=0, ha="left")
    ax.tick_params(which="both", labelsize=SMALL)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(MEDIUM)
        axis.get_offset_text().set_fontsize(SMALL)


def given_axes(ax: Any) -> list[Axes] | None:
    """Flatten the user's axes."""
    if ax is None:
        return None
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if not axes or not all(isinstance(one, Axes) for one in axes):
        raise TypeError(f"ax must be Matplotlib axes or an array of them, not {ax!r}.")
    return axes


def share_axes(axes: list[Axes], counts: Sequence[int]) -> list[list[Axes]]:
    """Share axes out to groups of `counts` panels."""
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
