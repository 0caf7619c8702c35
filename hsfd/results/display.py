"""A fit's summary, as a table, as text and as HTML."""

from collections.abc import Sequence
from dataclasses import asdict
from html import escape

import numpy as np
import pandas as pd

from hsfd.messages import counted
from hsfd.results.effects import Effect
from hsfd.results.training import Training
from hsfd.sbf.grids import Continuum
from hsfd.spaces import Domain


def summary(effects: Sequence[Effect]) -> pd.DataFrame:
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
    if training.gappy_cells:
        facts["Gaps"] = f"in {counted(training.gappy_cells, 'cell')}"
        if training.undetermined_cells is not None:
            facts["Gaps"] += f"; {training.undetermined_cells:,} NaN, with too few samples"
    facts["CV"] = "none, with nothing to choose"
    if training.cv_rule is not None:
        approximate = "" if training.cv_is_exact else " (approximate)"
        facts["CV"] = f"{training.cv_rule}; error {training.cv_error:.5g}{approximate}"
    return facts


def _readable(effects: Sequence[Effect]) -> pd.DataFrame:
    rows = [
        {
            "kind": effect.term.kind + "".join(f" by {by}" for by in effect.modifiers),
            "bandwidth": _bandwidth(effect),
            "degree": "" if effect.tuning.degree is None else effect.tuning.degree,
            "edf": f"{effect.diagnostics.edf:.1f}",
            "share": f"{effect.diagnostics.share:.1%}",
            "concurvity": f"{effect.diagnostics.concurvity:.2f}",
        }
        for effect in effects
    ]
    return pd.DataFrame(rows, [effect.name for effect in effects])


def _bandwidth(effect: Effect) -> str:
    scales = [axis.scale for axis in effect.axes if isinstance(axis.grid, Continuum)]
    units = ["" if scale.unit in (None, "1") else f" {scale.unit}" for scale in scales]
    return ", ".join(
        f"{h:.4g}{unit}" for h, unit in zip(effect.tuning.bandwidths, units, strict=False)
    )
