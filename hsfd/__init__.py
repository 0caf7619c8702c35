"""Additive regression for curves, fields, densities and compositions, on xarray.

Importing hsfd registers the ``hsbf`` accessor on DataArrays: ``da.hsbf.fit(X)``.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hsfd import accessor as accessor

if TYPE_CHECKING:
    from hsfd import datasets
    from hsfd.compare.rolling import Rolling
    from hsfd.inference.inference import Inference
    from hsfd.io.opening import open_fit, open_inference
    from hsfd.results.fit import Fit
    from hsfd.sbf.backfitting import Backfitting
    from hsfd.selection.folds import Blocks
    from hsfd.spaces.density import Density
    from hsfd.spaces.l2 import L2
    from hsfd.spaces.positive import Positive
    from hsfd.spaces.quantiles import Quantiles
    from hsfd.spaces.simplex import Simplex
    from hsfd.spaces.sobolev import Sobolev
    from hsfd.spaces.space import Space
    from hsfd.terms.categorical import Categorical
    from hsfd.terms.functional import Functional
    from hsfd.terms.interaction import Interaction
    from hsfd.terms.linear import Linear
    from hsfd.terms.linear_functional import LinearFunctional
    from hsfd.terms.metric import Metric
    from hsfd.terms.periodic import Periodic
    from hsfd.terms.smooth import Smooth

__version__ = "0.2.0"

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
    "LinearFunctional",
    "Metric",
    "Periodic",
    "Positive",
    "Quantiles",
    "Rolling",
    "Simplex",
    "Smooth",
    "Sobolev",
    "Space",
    "datasets",
    "open_fit",
    "open_inference",
]

# Each name is imported on first use, so that `import hsfd` costs no more than xarray does.
_HOMES = {
    "sbf.backfitting": ["Backfitting"],
    "compare.rolling": ["Rolling"],
    "io": ["open_fit", "open_inference"],
    "inference": ["Inference"],
    "results.fit": ["Fit"],
    "selection.folds": ["Blocks"],
    "spaces": ["L2", "Density", "Positive", "Quantiles", "Simplex", "Sobolev", "Space"],
    "terms": [
        "Categorical",
        "Functional",
        "Interaction",
        "Linear",
        "LinearFunctional",
        "Metric",
        "Periodic",
        "Smooth",
    ],
}


def __getattr__(name: str) -> Any:
    if name in ("datasets", "plots", "prepare"):
        return import_module(f"hsfd.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"hsfd.{module}"), name)
    raise AttributeError(f"module 'hsfd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
