"""What a fit remembers of its training."""

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Training:
    """Plain facts about the samples and the tuning.

    Attributes
    ----------
    dim, align
        The sample dimension, and how its labels are matched.
    stamps
        Which end of its interval an ambiguous time stamp marks, if that was given.
    samples, used
        How many samples there were, and how many of them were not left out.
    gappy_cells, undetermined_cells
        How many cells have gaps, and how many of those are NaN for want of samples. The second
        is None for a lazy fit, which does not know yet.
    cv_rule, cv_error
        The folds in words and the chosen tuning's error, or None without cross-validation.
    cv_is_exact
        Whether that error is what refitting would give: the folds are the user's, and the
        responses were neither sketched nor filled in.
    block
        The length of the default rule's blocks, for samples ordered in time.
    chunked
        Whether the responses were read in chunks, so that predictions are lazy.
    """

    dim: Hashable
    align: str
    stamps: str | None = "start"  # as fits took it before they could be told
    samples: int
    used: int
    gappy_cells: int
    undetermined_cells: int | None
    cv_rule: str | None
    cv_error: float | None
    cv_is_exact: bool
    block: int | None
    chunked: bool
