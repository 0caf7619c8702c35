"""The errors for invalid values and flags, with their places named by label."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hsfd.arrays import BoolArray
from hsfd.inputs.alignment import Samples
from hsfd.inputs.faults import Extremes
from hsfd.inputs.labels import index_of, name_position
from hsfd.inputs.predictors import Predictor
from hsfd.spaces.domain import Domain
from hsfd.streaming.first_pass import Summary


def sample_labels(samples: Samples) -> dict[Hashable, pd.Index]:
    """The labels of the sample dimension, if it has any, for naming a place."""
    index = index_of(samples.coords, samples.dim)
    return {} if index is None else {samples.dim: index}


def require_valid(
    found: Summary, domain: Domain, name: str, dim: Hashable, indexes: Mapping[Any, pd.Index]
) -> None:
    """Raise for what the first pass found in the array `name`, whose samples `indexes` label."""
    # A flag comes first: -999 among shares is not a negative share, to be clipped.
    if found.flag is not None:
        sample, cell = found.flag.place
        place = [name_position({dim: sample}, indexes), domain.locate(cell)]
        raise ValueError(found.flag.explain(name, ", ".join(place[: 1 + bool(domain.dims)])))
    if found.fault is not None:
        raise domain.fault_error(found.fault, name, dim, indexes)


def refuse_flags(
    predictor: Predictor,
    samples: Samples | None = None,
    *,
    used: BoolArray | bool = True,
    trained_on: Sequence[float] = (),
) -> None:
    """Raise for a flag among the `used` rows, judged beside the values seen in training."""
    if predictor.kind != "number":
        return
    storage = predictor.storage
    own = Extremes.of(np.where(used, predictor.values, np.nan), storage)
    seen = Extremes(min(trained_on, default=np.inf), max(trained_on, default=-np.inf))
    if flag := Extremes.merged([own, seen]).flag(storage):
        (row,) = flag.place
        place = f"position {row}"
        if samples is not None:
            place = name_position({samples.dim: row}, sample_labels(samples))
        raise ValueError(flag.explain(repr(predictor.name), place))
