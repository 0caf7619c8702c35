"""What a fit remembers of its training, and its summary as a table, as text and as HTML."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from html import escape

import numpy as np
import pandas as pd

from hsfd.messages import counted
from hsfd.results.effects import Effect
from hsfd.sbf.grids import Levels
from hsfd.spaces.domain import Domain


@dataclass(frozen=True, kw_only=True)
class Training:
    """Plain facts about the samples and the tuning.

    Attributes
    ----------
    dim, align
        The sample dimension or a tuple of several, and how their labels are matched.
    stamps
        Which end of its interval an ambiguous time stamp marks, if that was given.
    unbounded
        Whether it was given for a response without bounds, and so holds for such.
    samples, used
        How many samples there were, and how many of them were not left out.
    units
        Their units of dependence in words, such as "730 dates".
    value_range
        The responses' least and greatest value, by which `Fit.infer` knows them again.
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
    loss
        ``"squared"`` or ``"huber"``.
    by_cell
        Whether predictors by cell, weights by cell or the loss gave each cell its own system.
    """

    dim: Hashable
    align: str
    stamps: str | None = "start"  # as fits took it before they could be told
    unbounded: bool = False
    samples: int
    used: int
    units: str | None = None
    value_range: tuple[float, float] | None = None
    gappy_cells: int
    undetermined_cells: int | None
    cv_rule: str | None
    cv_error: float | None
    cv_is_exact: bool
    block: int | None
    chunked: bool
    loss: str = "squared"
    by_cell: bool = False


def term_table(effects: Sequence[Effect]) -> pd.DataFrame:
    """Return a row for each term."""
    rows = [
        {
            "kind": effect.term.kind,
            "bandwidth": np.nan if effect.bandwidth is None else effect.bandwidth,
            "degree": np.nan if effect.tuning.degree is None else effect.tuning.degree,
            **asdict(effect.diagnostics),
        }
        for effect in effects
    ]
    return pd.DataFrame(rows, pd.Index([effect.name for effect in effects], name="term"))


def as_text(domain: Domain, effects: Sequence[Effect], training: Training) -> str:
    """Return the text repr."""
    facts = [f"{label + ':':<10}{text}" for label, text in _facts(domain, training).items()]
    return "\n".join([f"<hsfd.Fit{_title(domain)}>", *facts, _readable(effects).to_string()])


def as_html(domain: Domain, effects: Sequence[Effect], training: Training) -> str:
    """Return the HTML repr."""
    facts = "".join(
        f"<div><b>{label}:</b> {escape(text)}</div>"
        for label, text in _facts(domain, training).items()
    )
    table = _readable(effects).to_html(border=0, escape=True)
    return f"<div><p><b>hsfd.Fit{escape(_title(domain))}</b></p>{facts}{table}</div>"


def _title(domain: Domain) -> str:
    return "" if domain.name is None else f" of {domain.name!r}"


def _facts(domain: Domain, training: Training) -> dict[str, str]:
    sizes = dict(zip(map(str, domain.dims), domain.shape, strict=True))
    measures = [f"{dim} ({sizes[dim]}, {rule})" for dim, rule in domain.describe_measure().items()]
    left_out = training.samples - training.used
    facts = {
        "Space": repr(domain.space),
        "Domain": ", ".join(measures) or "a single value",
        "Samples": f"{training.used:,} used along {training.dim!r}, {left_out:,} left out",
    }
    if training.units is not None:
        facts["Units"] = training.units
    if training.gappy_cells:
        facts["Gaps"] = f"in {counted(training.gappy_cells, 'cell')}"
        if training.undetermined_cells is not None:
            facts["Gaps"] += f"; {training.undetermined_cells:,} NaN, with too few samples"
    if training.loss != "squared":
        facts["Loss"] = training.loss
    facts["CV"] = "none, with nothing to choose"
    if training.cv_rule is not None:
        approximate = "" if training.cv_is_exact else " (approximate)"
        facts["CV"] = f"{training.cv_rule}; error {training.cv_error:.5g}{approximate}"
    return facts


def _readable(effects: Sequence[Effect]) -> pd.DataFrame:
    rows = [
        {
            "kind": effect.term.kind
            + "".join(f" by {by}" for by in effect.modifiers)
            + ", by cell" * bool(effect.by_cell),
            "bandwidth": _bandwidth(effect),
            "degree": ("" if effect.tuning.degree is None else str(effect.tuning.degree))
            + ", debiased" * effect.tuning.debias
            + ", adaptive" * effect.tuning.adaptive,
            "edf": f"{effect.diagnostics.edf:.1f}",
            "share": f"{effect.diagnostics.share:.1%}",
            "concurvity": f"{effect.diagnostics.concurvity:.2f}",
        }
        for effect in effects
    ]
    return pd.DataFrame(rows, [effect.name for effect in effects])


def _bandwidth(effect: Effect) -> str:
    if isinstance(share := getattr(effect.term, "bandwidth", None), str) and effect.own_range:
        return f"{float(share[:-1]):.3g}% of range"
    scales = [axis.scale for axis in effect.axes if not isinstance(axis.grid, Levels)]
    units = ["" if scale.unit in (None, "1") else f" {scale.unit}" for scale in scales]
    return ", ".join(
        f"{h:.4g}{unit}" for h, unit in zip(effect.tuning.bandwidths, units, strict=False)
    )
