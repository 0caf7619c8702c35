"""Additive regression for curves, fields, densities and compositions, on xarray.

Importing hsfd registers the ``hsbf`` accessor on DataArrays: ``da.hsbf.fit(X)``.
"""

from hsfd import accessor as accessor
from hsfd import datasets
from hsfd.core.backfitting import Backfitting
from hsfd.files import open_fit
from hsfd.inference import Inference
from hsfd.model.fit import Fit
from hsfd.model.folding import Blocks
from hsfd.spaces import L2, Density, Quantiles, Simplex, Sobolev, Space
from hsfd.terms import Categorical, Functional, Interaction, Linear, Periodic, Smooth

__version__ = "0.1.0"

__all__ = [
    "L2",
    "Backfitting",
    "Blocks",
    "Categorical",
    "Density",
    "Fit",
    "Functional",
    "Inference",
    "Interaction",
    "Linear",
    "Periodic",
    "Quantiles",
    "Simplex",
    "Smooth",
    "Sobolev",
    "Space",
    "datasets",
    "open_fit",
]
