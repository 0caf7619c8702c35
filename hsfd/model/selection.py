"""The outcome of tuning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hsfd.core.search import Choice, Tuning
from hsfd.model.binding import Model


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen candidate of each term, and how it was found.

    Attributes
    ----------
    trials
        A row for each combination tried.
    block
        The length of the default rule's blocks, if it used any.
    is_exact
        False if the errors come from draft grids or coarsely binned predictors.
    """

    tunings: Sequence[Tuning]
    trials: pd.DataFrame
    rule: str | None = None
    error: float | None = None
    block: int | None = None
    is_exact: bool = True

    @classmethod
    def given(cls, model: Model) -> "Selection":
        """Describe a model with nothing to choose."""
        return cls([term.menu.tunings[0] for term in model.terms], trial_table(model, {}))


def trial_table(model: Model, trials: dict[Choice, float]) -> pd.DataFrame:
    """Return a row for each combination tried: its bandwidths, degrees and CV error."""
    choices = np.array(list(trials), dtype=int).reshape(len(trials), len(model.terms) + 1)
    columns: dict[str, np.ndarray] = {}
    for term, chosen in zip(model.terms, choices.T[1:], strict=True):
        tunings = term.menu.tunings
        bandwidths = np.array([tuning.bandwidths for tuning in tunings])[chosen]
        for axis, values in enumerate(bandwidths.T):
            suffix = f"[{term.margins[axis].scale.name}]" if bandwidths.shape[1] > 1 else ""
            columns[f"bandwidth_{term.name}{suffix}"] = values
        if tunings[0].degree is not None:
            columns[f"degree_{term.name}"] = np.array([t.degree for t in tunings])[chosen]
    columns["cv_error"] = np.array(list(trials.values()), dtype=float)
    return pd.DataFrame(columns)
