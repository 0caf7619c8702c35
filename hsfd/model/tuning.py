"""Choosing bandwidths and degrees, on the user's folds or by the default rule."""

import math

from hsfd.core import factor as factors
from hsfd.core.arrays import FloatArray
from hsfd.core.search import MOST_COMBINATIONS
from hsfd.inputs import Samples
from hsfd.model.binding import Model
from hsfd.model.default_rule import by_default_rule
from hsfd.model.folding import Rule, make_folds
from hsfd.model.selection import Selection
from hsfd.model.timeline import Timeline
from hsfd.model.tuner import Tuner

_DEFAULT_WIDTH = 16


def check_search(model: Model, search: str) -> None:
    """Refuse an unknown search, or a full one that would not end."""
    if search not in ("cbs", "grid"):
        raise ValueError(f"search must be 'cbs' or 'grid', not {search!r}.")
    combinations = math.prod(len(term.menu.tunings) for term in model.terms)
    if search == "grid" and combinations > MOST_COMBINATIONS:
        raise ValueError(
            f"search='grid' would try {combinations:,} combinations, and the limit is "
            f"{MOST_COMBINATIONS:,}. Give fewer candidates, or use search='cbs'."
        )


def select(
    model: Model, samples: Samples, factor: FloatArray, *, rule: Rule | None, search: str, seed: int
) -> Selection:
    """Choose by cross-validation, given a Gram factor ``(samples in use, r)``."""
    width = _DEFAULT_WIDTH if rule is None else None
    factor = factors.narrow(factors.centre(factor, model.weights), width)
    tuner = Tuner(model, factor, search, exact=rule is not None)
    if rule is None:
        return by_default_rule(tuner, Timeline.of(samples, model.rows), seed)
    given = make_folds(rule, samples, model.rows, seed)
    return tuner.selection(*tuner.search(given.labels), given.rule)
