"""What a saved fit calls each of its parts. docs/files.md describes the format.

Kinds and keys belong to the format, and stay when a class or a field is renamed. A key added later
needs a default in its class, which older files then get: it must keep their behaviour.
"""

from inspect import signature
from typing import Any

from hsfd.results.effects import Axis, Effect
from hsfd.results.fit import Fit
from hsfd.results.summary import Training
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.grids import Circle, Levels, Line, TailTransform
from hsfd.spaces import L2, Density, Quantiles, Simplex, Sobolev
from hsfd.terms.categorical import Categorical
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.interaction import Interaction
from hsfd.terms.linear import Linear
from hsfd.terms.periodic import Periodic
from hsfd.terms.scales import LevelScale, NumberScale, PhaseScale, TimeScale
from hsfd.terms.smooth import Smooth
from hsfd.terms.term import Nesting, Tuning

FORMAT_VERSION = 2

VERSION_ATTR = "hsfd_format_version"

DESCRIPTION = "hsfd_description"

# These are saved under their public kind, with the names of their arguments as keys.
TERMS = (Smooth, Periodic, Linear, Categorical, Interaction)

SPACES = (L2, Sobolev, Density, Simplex, Quantiles)


class Record:
    """A class and its keys. ``key="field"`` gives a key whose field has another name."""

    def __init__(self, build: type[Any], /, *keys: str, **renamed: str) -> None:
        self.build, self.fields = build, {key: key for key in keys} | renamed


RECORDS = {
    "fit": Record(
        Fit,
        "coefficients",
        "domain",
        "training",
        terms="effects",
        functional_predictors="projections",
        sample_weights="weights",
        selection="trials",
        convergence="changes",
    ),
    "training": Record(
        Training,
        "align",
        "stamps",
        "samples",
        "gappy_cells",
        "undetermined_cells",
        "cv_rule",
        "cv_error",
        "cv_is_exact",
        "chunked",
        sample_dim="dim",
        samples_used="used",
        block_length="block",
    ),
    "fitted_term": Record(
        Effect, "name", "term", "axes", "multiplier", "tuning", "diagnostics", "rug", "nesting"
    ),
    "nesting": Record(Nesting, "host", "shares"),
    "tuning": Record(Tuning, "bandwidths", "degree"),
    "diagnostics": Record(Diagnostics, "edf", "share", "concurvity"),
    "axis": Record(Axis, "scale", "grid"),
    "number_scale": Record(NumberScale, "name", "attrs"),
    "time_scale": Record(
        TimeScale,
        "name",
        "attrs",
        "calendar",
        "cftime",
        "zoned",
        "resolution",
        "anchor",
        zone="timezone",
    ),
    "phase_scale": Record(
        PhaseScale, "name", "attrs", "cycle", "calendar", "resolution", "anchor", zone="timezone"
    ),
    "level_scale": Record(LevelScale, "name", "attrs", "levels", "zoned"),
    "line_grid": Record(Line, "size", "lower", "upper", tail_transform="tails"),
    "circle_grid": Record(Circle, "size", "lower", "upper"),
    "level_grid": Record(Levels, "size"),
    "tail_transform": Record(TailTransform, "lower", "upper"),
    "principal_components": Record(PrincipalScores, "name", "domain", modes="vectors"),
    **{public.kind: Record(public, *signature(public).parameters) for public in (*TERMS, *SPACES)},
}

KINDS = {record.build: kind for kind, record in RECORDS.items()}
