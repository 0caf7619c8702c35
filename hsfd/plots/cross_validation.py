"""The cross-validation error against each term's bandwidth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsfd.plots import style
from hsfd.plots.coordinates import label_as_numbers
from hsfd.results.effects import Effect
from hsfd.sbf.grids import Levels

_COLUMNS = ["bandwidth", "degree", "cv_error"]


@dataclass(frozen=True, eq=False)
class _Curves:
    """One term's candidates, with the columns ``bandwidth``, ``degree`` and ``cv_error``.

    `trials` is its longest sweep with the other terms held still. `others` holds the least error
    of each candidate that did better, or was only tried, with the other terms set otherwise.
    """

    name: str
    label: str
    trials: pd.DataFrame
    others: pd.DataFrame
    chosen: float


def plot_cross_validation(
    effects: Sequence[Effect], selection: pd.DataFrame, axes: list[Axes] | None
) -> Figure:
    """Draw a panel for each term whose bandwidth was searched."""
    found = _curves_of(effects, selection)
    counts = [1] * len(found)
    shared = style.share_axes(axes or style.new_axes(counts, 2), counts)
    for (ax,), curves in zip(shared, found, strict=True):
        _draw(ax, curves)
    return style.figure_of(shared[0][0])


def _curves_of(effects: Sequence[Effect], selection: pd.DataFrame) -> list[_Curves]:
    """Return the error curves of those terms for which several candidates were tried."""
    trials = selection[np.isfinite(selection["cv_error"])]
    found = []
    for effect in effects:
        smoothed = [axis for axis in effect.axes if not isinstance(axis.grid, Levels)]
        tuning = effect.tuning
        what = "bandwidth" if tuning.penalty is None else "penalty"
        stem, degree = f"{what}_{effect.name}", f"degree_{effect.name}"
        trials = trials if degree in trials else trials.assign(**{degree: -1})
        widths = [c for c in (stem, *(f"{stem}[{a.name}]" for a in smoothed)) if c in trials]
        if not widths or len(trials[[*widths, degree]].drop_duplicates()) < 2:
            continue
        settings = trials.filter(regex="^(bandwidth|degree|penalty)_").drop(
            columns=[*widths, degree]
        )
        table = trials[[widths[0], degree, "cv_error"]].set_axis(_COLUMNS, axis=1)
        sweep = np.unique(settings.to_numpy(), axis=0, return_inverse=True)[1].ravel()
        sweeps = table.groupby(sweep)["cv_error"].agg(["size", "min"])
        longest = sweeps.sort_values(["size", "min"], ascending=[False, True]).index[0]
        along = table[sweep == longest].sort_values("bandwidth")
        least = table.sort_values("cv_error").drop_duplicates(_COLUMNS[:2])
        others = least.drop(along.index, errors="ignore")
        name = smoothed[0].name if len(smoothed) > 1 else effect.name
        label = style.with_unit(f"{what} of {name}", smoothed[0].scale.unit)
        found.append(
            _Curves(effect.name, label, along, others, tuning.penalty or tuning.bandwidths[0])
        )
    if not found:
        raise ValueError(
            f"No bandwidth was searched for {[effect.name for effect in effects]}, so there is no "
            "curve. Name a Smooth or Periodic term whose bandwidth was left to be chosen."
        )
    return found


def _draw(ax: Axes, curves: _Curves) -> None:
    """Draw a line for each degree, and mark the bandwidth in use."""
    for degree, trials in curves.trials.groupby("degree"):
        colour, marker = (style.PALETTE[0], "o") if degree == 0 else (style.PALETTE[1], "s")
        x, y = trials["bandwidth"], trials["cv_error"]
        label = "tried" if degree == -1 else f"degree {degree}"
        ax.plot(x, y, marker=marker, ms=3.5, color=colour, label=label)
    if len(curves.others):
        x, y = curves.others["bandwidth"], curves.others["cv_error"]
        ax.plot(x, y, "x", ms=3.5, color="0.6", label="other sweeps", zorder=1)
    ax.axvline(curves.chosen, color=style.INK, ls=":", lw=1, label="chosen")
    ax.set(xscale="log", xlabel=style.plain(curves.label))
    ax.set_ylabel("mean squared CV error")
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))
    label_as_numbers(ax.xaxis, np.array(ax.get_xlim()))
    ax.spines[["top", "right"]].set_visible(False)
    style.legend(ax, *ax.get_legend_handles_labels(), "")
    style.set_title(ax, curves.name)
