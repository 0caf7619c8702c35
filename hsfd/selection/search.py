"""What all searches share: the walk along a term's candidates, and the record of the choice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hsfd.terms.model import Model
from hsfd.terms.term import Candidates, Tuning

TIE = 1e-10
"""Errors this close, as a fraction of the variance, differ only by rounding."""

SCAN_STRIDE, NARROWEST_SCANNED = 3, 0.04
"""A scan tries every third default bandwidth, down to this fraction of the range."""

MOST_TRIED = 1000
"""A default candidate with more coefficients than this, and than the first tried, is too slow."""

Choice = tuple[int, ...]
"""For each term, the position of a candidate among its own."""


def downhill(
    drafts: Candidates, present: int, score: Callable[[int], float], narrowest: float | None
) -> int:
    """Return the best of given candidates, or else walk from the `present` one to a better.

    With `narrowest`, every ladder is scanned down to that fraction, and walked from its best.
    """

    def lowest(indices: Iterable[int]) -> int:  # a tie goes to the smoother
        return min(sorted(indices), key=score)

    def walk(here: int) -> int:
        while True:
            better = (there for there in drafts.neighbours(here) if lowest([here, there]) == there)
            if (step := next(better, None)) is None:
                return here
            here = step

    if (fractions := drafts.fractions) is None:
        return lowest(range(len(drafts.tunings)))
    if narrowest is None:
        return walk(present)
    ends = []
    for first, *others in drafts.scans(SCAN_STRIDE, present):
        wide_enough = (i for i in others if fractions[i] >= narrowest or i == present)
        ends.append(walk(lowest([first, *wide_enough])))
    return lowest(ends)


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen candidate of each term, and how it was found.

    Attributes
    ----------
    trials
        A row for each combination tried.
    block
        From the default rule: how many consecutive units share their noise.
    is_exact
        Whether the errors are those that refitting would give.
    """

    tunings: Sequence[Tuning]
    trials: pd.DataFrame
    rule: str | None = None
    error: float | None = None
    block: int | None = None
    is_exact: bool = False

    @classmethod
    def given(cls, model: Model) -> "Selection":
        """Describe a model with nothing to choose."""
        return cls([term.candidates.tunings[0] for term in model.terms], trial_table(model, [], []))


def trial_table(
    model: Model, trials: Sequence[Sequence[Tuning]], errors: Sequence[float]
) -> pd.DataFrame:
    """Return a row for each combination tried: its bandwidths, degrees and error."""
    columns: dict[str, np.ndarray] = {}
    for position, term in enumerate(model.terms):
        tunings, first = [trial[position] for trial in trials], term.draft.tunings[0]
        for axis, margin in enumerate(term.margins[: len(first.bandwidths)]):
            suffix = f"[{margin.scale.name}]" if len(first.bandwidths) > 1 else ""
            bandwidths = [tuning.bandwidths[axis] for tuning in tunings]
            columns[f"bandwidth_{term.name}{suffix}"] = np.array(bandwidths, dtype=float)
        if first.penalty is not None:
            columns[f"penalty_{term.name}"] = np.array([t.penalty for t in tunings], dtype=float)
        if first.degree is not None:
            columns[f"degree_{term.name}"] = np.array([t.degree for t in tunings], dtype=int)
        if any(tuning.adaptive for tuning in tunings):
            columns[f"adaptive_{term.name}"] = np.array([tuning.adaptive for tuning in tunings])
    return pd.DataFrame(columns | {"cv_error": np.array(errors, dtype=float)}, copy=False)
