"""Figures 1 to 3."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

import hsfd
from benchmarks.paper import protocol


def figures() -> dict[str, Figure]:
    """Draw the curves, and the components under the paper's settings and by default."""
    electricity = protocol.electricity()
    hours = ("hour", np.linspace(1, 24, electricity.response.hour.size))
    electricity = replace(electricity, response=electricity.response.assign_coords(hour=hours))
    drawn = {"figure1": _curves(electricity)}
    for number, study, kind in ((2, electricity, "heatmap"), (3, protocol.election(), "ternary")):
        everything = slice(None)
        settings = {"": study.paper_options(everything, seed=0), "-default": {}}
        for suffix, options in settings.items():
            fit, _ = study.fit(everything, **options)
            drawn[f"figure{number}{suffix}"] = fit.plot(kind=kind)
    return drawn


def _curves(study: protocol.Study) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = {"Raw": hsfd.datasets.electricity().consumption, "Pre-smoothed": study.response}
    for ax, (title, curves) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        ax.plot(curves.hour, curves.T, color="C0", linewidth=0.6, alpha=0.4)
        ax.set(title=title, xlabel="hour", ylabel="consumption (daily mean 1000)")
        ax.label_outer()
    return figure
