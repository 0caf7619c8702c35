"""Factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hsfd.core.arrays import FloatArray
from hsfd.core.bases import Indicators
from hsfd.core.grids import Grid, Levels
from hsfd.core.search import Tuning
from hsfd.inputs import Predictor
from hsfd.terms.scales import LevelScale
from hsfd.terms.series import (
    LevelModes,
    TermSeries,
)
from hsfd.terms.term import BoundTerm, Key, Margin, Term, fixed_menu, varied

MOST_LEVELS = 1000


@dataclass(frozen=True, repr=False)
class Categorical(Term):
    """One element of the space for each level of a factor, centred over the samples.

    It is the default for strings, booleans, categoricals and numbers with only two values.

    Examples
    --------
    >>> terms = {"weekday": Categorical()}
    """

    kind = "categorical"
    is_parametric = True

    def margin(self, predictor: Predictor) -> Margin:
        """Encode the levels."""
        scale = LevelScale.of(predictor)
        limit = min(MOST_LEVELS, max(len(predictor.values) - 1, 2))
        if len(scale.levels) > limit:
            raise ValueError(
                f"The factor {scale.name!r} has {len(scale.levels):,} levels among "
                f"{len(predictor.values):,} samples, and the limit is {limit:,}. Group its levels, "
                "drop it if it is an identifier, or convert it to numbers or times."
            )
        return Margin(scale, varied(scale.name, scale.encode(predictor)), Levels(len(scale.levels)))

    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, Term]
    ) -> BoundTerm:
        """Meet the training samples."""
        margin = self.margin(predictors[str(key)])
        basis = Indicators(Levels(margin.ruler.size))
        return BoundTerm(str(key), self, (margin,), fixed_menu(basis), fixed_menu(basis), basis)

    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return the levels' indicators."""
        return TermSeries((LevelModes(grids[0], grids[0].size),))
