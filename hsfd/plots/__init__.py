"""Figures of a fit. This package imports Matplotlib, so ``import hsfd`` does not import it.

`figures` has the entry points, which take four steps:

1. `subdomain` picks the part of the response's domain to show.
2. `pictures` says what to show of each term, and `kinds` chooses a kind of plot for that.
3. `panels` evaluates the terms at the points to be drawn.
4. `lines`, `maps` or `compositions` draws them.

`page` finds the axes, `coordinates` and `geography` label them, and `style` sets the look. A figure
of anything but components is one file that needs only those, as `cross_validation` is.
"""

from hsfd.plots.figures import plot_fit, plot_inference
from hsfd.plots.forecasts import plot_forecast, plot_residuals

__all__ = ["plot_fit", "plot_forecast", "plot_inference", "plot_residuals"]
