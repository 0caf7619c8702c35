"""What a saved fit or inference calls each of its parts. docs/files.md describes the format.

Kinds and keys belong to the format, and a test holds them to that page: a field that is renamed
keeps its old key here. A field added later needs a default, which older files then get, so it must
keep their behaviour.
"""

from collections.abc import Collection
from dataclasses import fields
from typing import Any

from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.forecasting.training_errors import TrainingErrors
from hsfd.inference.area import AreaErrors
from hsfd.inference.autoregression import Autoregression
from hsfd.inference.blocks import Blocks, Columns
from hsfd.inference.errors import Binned, Errors
from hsfd.inference.series import Gaps, SeriesEstimator
from hsfd.inference.series_fit import CellDesigns, SeriesFit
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

ARRAYS = "hsfd_arrays"

# These are saved under their public kind.
TERMS = (Smooth, Periodic, Linear, Categorical, Interaction, LinearFunctional, Metric)

SPACES = (L2, Positive, Sobolev, Density, Simplex, Quantiles)


class Record:
    """A dataclass, with a key for each field. ``key="field"`` gives a field another key.

    The `unsaved` fields always have their default when it is saved.
    """

    def __init__(
        self, build: type[Any], /, *, unsaved: Collection[str] = (), **renamed: str
    ) -> None:
        keys = {field: key for key, field in renamed.items()}
        saved = [field.name for field in fields(build) if field.init and field.name not in unsaved]
        self.build, self.fields = build, {keys.get(field, field): field for field in saved}


_FIT = {
    "fit": Record(
        Fit,
        terms="effects",
        functional_predictors="projections",
        sample_weights="weights",
        sample_groups="groups",
        selection="trials",
        convergence="changes",
    ),
    "training": Record(
        Training,
        sample_dim="dim",
        stamps_without_bounds="unbounded",
        samples_used="used",
        units_of_dependence="units",
        block_length="block",
    ),
    "fitted_term": Record(Effect, predictors_by_cell="by_cell", empty_points="empty"),
    "edges": Record(Edges),
    "nesting": Record(Nesting),
    "tuning": Record(Tuning),
    "diagnostics": Record(Diagnostics),
    "axis": Record(Axis),
    "number_scale": Record(NumberScale),
    "time_scale": Record(TimeScale, zone="timezone"),
    "phase_scale": Record(PhaseScale, zone="timezone"),
    "level_scale": Record(LevelScale),
    "latitude_scale": Record(LatitudeScale),
    "distance_scale": Record(DistanceScale, principal_components="principal"),
    "integral_scale": Record(IntegralScale, principal_components="principal"),
    "vector_scale": Record(VectorScale),
    "direction_grid": Record(Directions),
    "landmark_grid": Record(Landmarks),
    "line_grid": Record(Line, tail_transform="transform"),
    "circle_grid": Record(Circle),
    "level_grid": Record(Levels),
    "adaptive_scale": Record(AdaptiveScale),
    "tail_transform": Record(TailTransform),
    "principal_components": Record(PrincipalScores, modes="vectors", spare_modes="spare"),
    **{public.kind: Record(public) for public in (*TERMS, *SPACES)},
}

_INFERENCE = {
    "series_fit": Record(SeriesFit, unsaved=("penalty", "prior")),
    "cell_designs": Record(CellDesigns),
    "columns": Record(Columns),
    "blocks": Record(Blocks),
    "binned": Record(Binned),
    "series": Record(SeriesEstimator),
    "term_series": Record(TermSeries),
    "level_modes": Record(LevelModes),
    "fourier_modes": Record(FourierModes),
    "cosine_modes": Record(CosineModes),
    "landmark_modes": Record(LandmarkModes),
    "direction_modes": Record(DirectionModes),
    "gaps": Record(Gaps),
    "errors": Record(Errors),
    "units": Record(Units, unit="kind"),
    "autoregression": Record(Autoregression),
    "area_errors": Record(AreaErrors),
    "training_errors": Record(TrainingErrors, unsaved=("pending",)),
    "bins": Record(Bins),
    "time_axis": Record(TimeAxis),
    "time_steps": Record(TimeSteps),
}

RECORDS = _FIT | _INFERENCE

KINDS = {record.build: kind for kind, record in RECORDS.items()}
