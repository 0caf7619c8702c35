"""Figures of a fit. This package imports Matplotlib, so ``import hsfd`` does not import it.

What to draw is decided in `frames` (the part of the domain), `views` (the kind, and the role of
each axis) and `slices` (the numbers). How is in `lines`, `meshes`, `compositions` and `profiles`.
"""

from hsfd.plots.figures import plot_fit, plot_inference

__all__ = ["plot_fit", "plot_inference"]
