"""The look that all figures share: colours, wording, legends and titles."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator

SIGNED, UNSIGNED, CYCLIC = "RdBu_r", "viridis", "twilight"
INK, FAINT = "0.15", "0.75"
SMALL, MEDIUM = 7, 8
NO_DATA = "no data"
"""The gid of whatever marks a part with no data behind it."""
DASHED: dict[str, Any] = {"ls": (0, (2, 1.5)), "gid": NO_DATA}
VEIL: dict[str, Any] = {"fc": (1, 1, 1, 0.65), "ec": "0.6", "lw": 0, "hatch": "xxx", "gid": NO_DATA}
_LETTERS_PER_INCH = 14
_LONGEST_WORD = 32

# Okabe and Ito's palette for colour-vision deficiencies, with grey for a yellow too faint in lines.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#444444", "#999999")


def plain(text: object, width: int = 38) -> str:
    """Wrap a user's text, and keep its dollar signs from starting mathematics."""
    text = re.sub(r"\[[^]]*]", lambda unit: unit[0].replace(" ", "\0"), str(text))
    # Lines grow to keep a name or unit whole, unless it is so long that it would squeeze the axes.
    width = max([width, *(len(word) for word in str(text).split() if len(word) <= _LONGEST_WORD)])
    lines = [textwrap.fill(line, width, break_on_hyphens=False) for line in str(text).split("\n")]
    return "\n".join(lines).replace("\0", " ").replace("$", r"\$")


def with_unit(name: object, unit: str | None) -> str:
    """Word a quantity for an axis."""
    return str(name) if unit in (None, "", "1") else f"{name} [{unit}]"


def amount(word: str, unit: str | None) -> str:
    """Word a value with its unit."""
    return word if unit in (None, "", "1") else f"{word} {unit}"


def number(value: float) -> str:
    """Word a number without an exponent where that is short, and with a true minus sign."""
    return f"{value + 0.0:.6g}".replace("-", "\N{MINUS SIGN}")


def colours(count: int, *, ordered: bool, cmap: Any = None) -> list[Any]:
    """Return a colour for each of `count` series."""
    if cmap is not None:
        given = colormaps.get_cmap(cmap)
        return list(given(np.arange(count) if count <= given.N <= 20 else np.linspace(0, 1, count)))
    if count == 1 or (count <= len(PALETTE) and not ordered):
        return list(PALETTE[:count])
    return list(colormaps[UNSIGNED](np.linspace(0, 0.88, count)))


def legend(ax: Axes, handles: Sequence[Any], words: Sequence[str], title: str) -> None:
    """Put a legend beside the axes, where it hides no data."""
    ax.legend(
        handles,
        [plain(word, 22) for word in words],
        title=plain(title, 12),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=1 + (len(words) - 1) // 12,
        frameon=False,
        alignment="left",
        handlelength=1.3,
        labelspacing=0.25,
        borderpad=0,
        handletextpad=0.5,
        fontsize=SMALL,
        title_fontsize=SMALL,
    )


def colour_bar(
    axes: Sequence[Axes], mappable: Any, label: str, place: str, extend: str = "neither"
) -> Any:
    """Put one colour bar "beside" or "below" all of `axes`, or as a "legend" of the last."""
    last = axes[-1]
    rows = len({round(ax.get_position(original=True).y0, 3) for ax in axes})
    letters = _letters(last, 1, min(rows, 1.8))
    where: dict[str, Any] = {"ax": list(axes), "pad": 0.025, "shrink": min(1, 1.8 / rows)}
    if place == "below":
        where |= {"location": "bottom", "aspect": 30, "shrink": 0.8}
        letters = _letters(last, 0)
    elif place == "legend" and last.figure.figure.get_layout_engine() is not None:
        # A layout engine would push an ordinary bar out beyond the legends of the rows around it.
        where = {"cax": last.inset_axes((1.04, 0, 0.04, 1))}
    bar = last.figure.colorbar(mappable, extend=extend, **where)
    # Ticks that followed the bar's length would change after the layout had made room for them.
    if (levels := getattr(mappable.norm, "boundaries", None)) is None:
        bar.locator = MaxNLocator(6 if letters > 18 else 4, steps=[1, 2, 5, 10])
    else:
        bar.locator = FixedLocator(levels, nbins=7)
    bar.minorticks_off()
    bar.set_label(plain(label, letters), fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)
    bar.ax.yaxis.get_offset_text().set_fontsize(SMALL)
    return bar


def inches(ax: Axes) -> Any:
    """Return the width and the height of axes, before any layout."""
    return np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi


def _letters(ax: Axes, side: int, panels: float = 1) -> int:
    """Return how many letters fit along the width (0) or the height (1) of some panels."""
    return max(int(panels * inches(ax)[side] * _LETTERS_PER_INCH), 18)


def set_title(ax: Axes, title: str) -> None:
    """Title a panel, breaking lines at commas where it is narrow, and size its type."""
    letters = max(_letters(ax, 0, 1.15), 24)
    ax.set_ylabel(plain(ax.get_ylabel().replace("\n", " ").replace(r"\$", "$"), _letters(ax, 1)))
    lines, *phrases = re.split(r"(?<=,) (?![^(]*\))", title)
    for phrase in phrases:
        fits = len(lines.rpartition("\n")[2] + phrase) < letters
        lines += (" " if fits else "\n") + phrase
    ax.set_title(plain(lines, letters), fontsize=MEDIUM, x=0, ha="left")
    ax.tick_params(which="both", labelsize=SMALL)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(MEDIUM)
        axis.get_offset_text().set_fontsize(SMALL)
