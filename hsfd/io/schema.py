"""What a saved fit or inference calls each of its parts. docs/files.md describes the format.

Kinds and keys belong to the format, and stay when a class or a field is renamed. A key added later
needs a default in its class, which older files then get: it must keep their behaviour.
"""

import json
from inspect import signature
from typing import Any

import pandas as pd

from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.forecasting.training_errors import TrainingErrors
from hsfd.inference.area import AreaErrors
from hsfd.inference.autoregression import Autoregression
from hsfd.inference.by_cell import UndersmoothedByCell
from hsfd.inference.errors import Errors
from hsfd.inference.series import Gaps, SeriesEstimator
from hsfd.inference.undersmoothing import UndersmoothedFit
from hsfd.inputs.times import zone_name
from hsfd.io.values import Node
from hsfd.problem.dependence import Units
from hsfd.results.effects import Axis, Effect
from hsfd.results.fit import Fit
from hsfd.results.summary import Training
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.edges import Edges
from hsfd.sbf.grids import AdaptiveScale, Circle, Levels, Line, TailTransform
from hsfd.sbf.landmarks import Landmarks
from hsfd.spaces.density import Density
from hsfd.spaces.l2 import L2
from hsfd.spaces.positive import Positive
from hsfd.spaces.quantiles import Quantiles
from hsfd.spaces.simplex import Simplex
from hsfd.spaces.sobolev import Sobolev
from hsfd.terms.bins import Bins
from hsfd.terms.categorical import Categorical
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.interaction import Interaction
from hsfd.terms.linear import Linear
from hsfd.terms.linear_functional import DirectionModes, Directions, IntegralScale, LinearFunctional
from hsfd.terms.metric import DistanceScale, LandmarkModes, LatitudeScale, Metric
from hsfd.terms.periodic import Periodic
from hsfd.terms.scales import LevelScale, NumberScale, PhaseScale, TimeScale
from hsfd.terms.series import CosineModes, FourierModes, LevelModes, TermSeries
from hsfd.terms.smooth import Smooth
from hsfd.terms.term import Nesting, Tuning
from hsfd.terms.vectors import VectorScale

FORMAT_VERSION = 2

VERSION_ATTR = "hsfd_format_version"

DESCRIPTION = "hsfd_description"

# These are saved under their public kind, with the names of their arguments as keys.
TERMS = (Smooth, Periodic, Linear, Categorical, Interaction, LinearFunctional, Metric)

SPACES = (L2, Positive, Sobolev, Density, Simplex, Quantiles)


class Record:
    """A class and its keys. ``key="field"`` gives a key whose field has another name."""

    def __init__(self, build: type[Any], /, *keys: str, **renamed: str) -> None:
        self.build, self.fields = build, {key: key for key in keys} | renamed
        self.unsaved: tuple[str, ...] = ()

    def without(self, *fields: str) -> "Record":
        """Name the fields that always have their default when it is saved."""
        self.unsaved = fields
        return self


_SERIES_FIT = ("series", "gaps", "errors", "coefficients")

_MODES = {
    "level_modes": LevelModes,
    "fourier_modes": FourierModes,
    "cosine_modes": CosineModes,
    "landmark_modes": LandmarkModes,
    "direction_modes": DirectionModes,
}

_INFERENCE = {
    "series_fit": Record(UndersmoothedFit, *_SERIES_FIT).without("penalty", "prior"),
    "series_fit_by_cell": Record(UndersmoothedByCell, *_SERIES_FIT, "grams", "present").without(
        "penalty", "prior", "each"
    ),
    "series": Record(SeriesEstimator, "terms", "columns"),
    "term_series": Record(TermSeries, "axes", "is_joint", "scale", "centred"),
    **{kind: Record(modes, "grid", "count") for kind, modes in _MODES.items()},
    "gaps": Record(Gaps, "bits", "pattern_of", "rows"),
    "errors": Record(
        Errors,
        *("units", "serial", "block", "span", "residuals", "sampled", "independent_cells", "bins"),
        *("variances", "counts", "overall", "noisy", "observed", "within", "between", "rho"),
        "rho_variance",
    ),
    "units": Record(Units, "of_sample", "steps", "days", unit="kind"),
    "autoregression": Record(Autoregression, "places", "spectrum", "deviations", "absorbed"),
    "area_errors": Record(AreaErrors, "sums", "slots", "block"),
    "training_errors": Record(
        TrainingErrors,
        *("time_axis", "time", "values", "binnings", "cells", "held_out", "folds", "rows"),
        *("errors", "variances", "counts", "edges", "ranks"),
    ).without("pending"),
    "bins": Record(Bins, "knots"),
    "time_axis": Record(TimeAxis, "name", "step", "periods"),
    "time_steps": Record(TimeSteps, "runs", "steps", "periods"),
}

RECORDS = {
    "fit": Record(
        Fit,
        "coefficients",
        "domain",
        "training",
        terms="effects",
        functional_predictors="projections",
        sample_weights="weights",
        sample_groups="groups",
        selection="trials",
        convergence="changes",
    ),
    "training": Record(
        Training,
        "align",
        "stamps",
        "samples",
        "value_range",
        "gappy_cells",
        "undetermined_cells",
        "cv_rule",
        "cv_error",
        "cv_is_exact",
        "chunked",
        "loss",
        "by_cell",
        sample_dim="dim",
        stamps_without_bounds="unbounded",
        samples_used="used",
        units_of_dependence="units",
        block_length="block",
    ),
    "fitted_term": Record(
        Effect,
        "name",
        "term",
        "axes",
        "multiplier",
        "tuning",
        "diagnostics",
        "rug",
        "nesting",
        "edges",
        "own_range",
        predictors_by_cell="by_cell",
        empty_points="empty",
    ),
    "edges": Record(Edges, "mass", "ends", "widths", "shrinkage", "variances", "by_cell"),
    "nesting": Record(Nesting, "host", "shares"),
    "tuning": Record(Tuning, "bandwidths", "degree", "adaptive", "penalty"),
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
    "latitude_scale": Record(LatitudeScale, "name", "attrs"),
    "distance_scale": Record(DistanceScale, "name", "attrs", principal_components="principal"),
    "integral_scale": Record(
        IntegralScale, "name", "attrs", "basis", principal_components="principal"
    ),
    "vector_scale": Record(VectorScale, "name", "attrs", "members"),
    "direction_grid": Record(Directions, "size"),
    "landmark_grid": Record(Landmarks, "size", "places", "radii", "sparsity", "on_sphere"),
    "line_grid": Record(Line, "size", "lower", "upper", tail_transform="transform"),
    "circle_grid": Record(Circle, "size", "lower", "upper"),
    "level_grid": Record(Levels, "size"),
    "adaptive_scale": Record(AdaptiveScale, "knots", "places"),
    "tail_transform": Record(TailTransform, "lower", "upper"),
    "principal_components": Record(
        PrincipalScores, "name", "domain", "noise_ratios", modes="vectors", spare_modes="spare"
    ),
    **{public.kind: Record(public, *signature(public).parameters) for public in (*TERMS, *SPACES)},
    **_INFERENCE,
}

KINDS = {record.build: kind for kind, record in RECORDS.items()}

# Format 1 used the names of the classes and fields of hsfd 0.1.0. These give those of format 2.
_FORMAT_1_KINDS = {
    "Effect": "fitted_term",
    "Projection": "principal_components",
    "NumberScale": "number_scale",
    "TimeScale": "time_scale",
    "PhaseScale": "phase_scale",
    "LevelScale": "level_scale",
    "Line": "line_grid",
    "Circle": "circle_grid",
    "Levels": "level_grid",
    "Stretch": "tail_transform",
    "DataArray": "labelled_array",
    "DataFrame": "table",
}  # any other is its class's name in lower case

_FORMAT_1_KEYS = {
    "Fit": {
        "effects": "terms",
        "projections": "functional_predictors",
        "weights": "sample_weights",
        "trials": "selection",
        "changes": "convergence",
    },
    "Training": {"dim": "sample_dim", "used": "samples_used", "block": "block_length"},
    "Projection": {"vectors": "modes"},
    "PhaseScale": {"timezone": "zone"},
    "Line": {"stretch": "tail_transform"},
}


def from_format_1(text: str) -> Node:
    """Return the description that format 2 would have. The file's variables serve as they are."""
    fit = _migrated_record("Fit", json.loads(text, object_hook=_migrate))
    return {"fit": fit, "checksums": {"whole": {}, "by_cell": []}}


def _migrate(node: Node) -> Node:
    """Convert one JSON object, whose parts are converted already."""
    match node:
        case {"class": "TimeScale", "fields": {"cftime": False} as parts}:
            return _migrated_record("TimeScale", parts | {"calendar": "proleptic_gregorian"})
        case {"class": "Training", "fields": {"cv_rule": str(rule)} as parts}:
            # Errors are means now. The old totals cannot be converted without the old measure.
            return _migrated_record(
                "Training", parts | {"cv_rule": f"{rule}, summed over the domain"}
            )
        case {"class": name, "fields": parts}:
            return _migrated_record(name, parts)
        case {"type": "Domain" | "DataArray" | "DataFrame" as name, "value": parts}:
            return _migrated_record(name, parts)
        case {"type": "variable", "value": name}:
            return {"kind": "numbers", "variable": name}
        case {"type": "numpy", "value": [_, plain]}:
            return plain
        case {"variables": _, "stacks": _}:
            return node | {"points": []}
        case {"type": name, "value": value}:
            return dict(zip(("type", "value"), _migrated_value(name, value), strict=True))
    return {key: _zone(part) if key in ("zone", "timezone") else part for key, part in node.items()}


def _migrated_record(name: str, parts: Node) -> Node:
    keys = _FORMAT_1_KEYS.get(name, {})
    renamed = {keys.get(field, field): part for field, part in parts.items()}
    return {"kind": _FORMAT_1_KINDS.get(name, name.lower()), **renamed}


def _migrated_value(name: str, value: Node) -> tuple[str, Node]:
    match name:
        case "array" | "list" | "cftime" | "Period" | "Interval":
            return name.lower(), value
        case "dict":
            return "mapping", value
        case "numpy time":
            return "array", [value[0], [], [value[1]]]
        case "Timestamp":
            return "time", [value[0], _zone(value[1])]
        case "missing":
            return ("time", [None, None]) if value == "NaT" else ("text", ["NAType", value])
        case "Timedelta":
            return "duration", [value]
        case "timedelta":
            return "duration", [(value[0] * 86400 + value[1]) * 10**6 + value[2], "us"]
        case "offset":
            offset: Any = pd.tseries.frequencies.to_offset(value)
            return "duration", [offset.nanos, "ns"]
    return "text", [name, value]


def _zone(name: str | None) -> str | None:
    """Name a dateutil zone, which was saved as the path of its file."""
    return name and zone_name(name)
