"""The errors for invalid values and flags, with their places named by label."""

from collections.abc import Sequence

import numpy as np

from hsfd.arrays import BoolArray
from hsfd.inputs.alignment import Samples
from hsfd.inputs.faults import Extremes
from hsfd.inputs.layout import Layout
from hsfd.inputs.predictors import Predictor
from hsfd.spaces.domain import Domain
from hsfd.streaming.first_pass import Summary


def require_valid(found: Summary, domain: Domain, name: str, layout: Layout) -> None:
    """Raise for what the first pass found in the array `name`."""
    # A flag comes first: -999 among shares is not a negative share, to be clipped.
    if found.flag is not None:
        sample, cell = found.flag.place
        place = [layout.locate(sample), domain.locate(cell)]
        raise ValueError(found.flag.explain(name, ", ".join(place[: 1 + bool(domain.dims)])))
    if found.fault is not None:
        raise domain.fault_error(found.fault, name, layout)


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
        place = f"position {row}" if samples is None else samples.locate(row)
        raise ValueError(flag.explain(repr(predictor.name), place))
