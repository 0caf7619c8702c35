"""The cross-validation error against each term's bandwidth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsfd.plots import page, style
from hsfd.plots.coordinates import label_as_numbers
from hsfd.results.effects import Effect
from hsfd.sbf.grids import Levels

_COLUMNS = ["bandwidth", "degree", "cv_error"]


def plot_cross_validation(
    effects: Sequence[Effect], selection: pd.DataFrame, axes: list[Axes] | None
) -> Figure:
    """Draw a panel for each term whose bandwidth was searched."""
    trials = selection[np.isfinite(selection["cv_error"])]
    found = [(effect, tried) for effect in effects if (tried := _tried(effect, trials))]
    if not found:
        raise ValueError(
            f"No bandwidth was searched for {[effect.name for effect in effects]}, so there is no "
            "curve. Name a Smooth or Periodic term whose bandwidth was left to be chosen."
        )
    axes = page.find_axes(axes, [1] * len(found))
    for ax, (effect, tried) in zip(axes, found, strict=True):
        _draw(ax, effect, *tried)
    return page.figure_of(axes[0])


def _tried(effect: Effect, trials: pd.DataFrame) -> tuple[str, pd.DataFrame, pd.DataFrame] | None:
    """Return what was tuned in words, and the `_COLUMNS` of the candidates, if there were several.

    The first table is the term's longest sweep with the other terms held still. The second has the
    least error of each candidate that did better, or was only tried, with them set otherwise.
    """
    smoothed = [axis for axis in effect.axes if not isinstance(axis.grid, Levels)]
    what = "bandwidth" if effect.tuning.bandwidths else "penalty"
    stem, degree = f"{what}_{effect.name}", f"degree_{effect.name}"
    trials = trials if degree in trials else trials.assign(**{degree: -1})
    widths = [c for c in (stem, *(f"{stem}[{a.name}]" for a in smoothed)) if c in trials]
    if not widths or len(trials[[*widths, degree]].drop_duplicates()) < 2:
        return None
    settings = trials.filter(regex="^(bandwidth|degree|penalty)_").drop(columns=[*widths, degree])
    table = trials[[widths[0], degree, "cv_error"]].set_axis(_COLUMNS, axis=1)
    sweep = np.unique(settings.to_numpy(), axis=0, return_inverse=True)[1].ravel()
    sweeps = table.groupby(sweep)["cv_error"].agg(["size", "min"])
    longest = sweeps.sort_values(["size", "min"], ascending=[False, True]).index[0]
    along = table[sweep == longest].sort_values("bandwidth")
    least = table.sort_values("cv_error").drop_duplicates(_COLUMNS[:2])
    name = smoothed[0].name if len(smoothed) > 1 else effect.name
    label = style.with_unit(f"{what} of {name}", smoothed[0].scale.unit)
    return label, along, least.drop(along.index, errors="ignore")


def _draw(ax: Axes, effect: Effect, label: str, sweep: pd.DataFrame, others: pd.DataFrame) -> None:
    """Draw a line for each degree, and mark the bandwidth in use."""
    for degree, trials in sweep.groupby("degree"):
        colour, marks = (style.PALETTE[0], "o-") if degree == 0 else (style.PALETTE[1], "s-")
        words = "tried" if degree == -1 else f"degree {degree}"
        ax.plot(trials.bandwidth, trials.cv_error, marks, ms=3.5, color=colour, label=words)
    if len(others):
        faint: Any = {"ms": 3.5, "color": "0.6", "zorder": 1}
        ax.plot(others.bandwidth, others.cv_error, "x", label="other sweeps", **faint)
    chosen = effect.tuning.bandwidths[0] if effect.tuning.bandwidths else effect.tuning.penalty or 0
    ax.axvline(chosen, color=style.INK, ls=":", lw=1, label="chosen")
    ax.set(xscale="log", xlabel=style.plain(label), ylabel="mean squared CV error")
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))
    label_as_numbers(ax.xaxis, np.array(ax.get_xlim()))
    ax.spines[["top", "right"]].set_visible(False)
    style.legend(ax, *ax.get_legend_handles_labels(), "")
    style.set_title(ax, effect.name)
