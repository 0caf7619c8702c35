"""The description in a file of hsfd 0.1.0, converted to the current format."""

import json
from typing import Any

import pandas as pd

from hsfd.inputs.times import zone_name
from hsfd.io.values import Node

# Format 1 used the names of the classes and fields of hsfd 0.1.0. These give those of format 2.
_KINDS = {
    "Effect": "fitted_term",
    "Projection": "principal_components",
    "NumberScale": "number_scale",
    "TimeScale": "time_scale",
    "PhaseScale": "phase_scale",
    "LevelScale": "level_scale",
    "Line": "line_grid",
    "Circle": "circle_grid",
    "Levels": "level_grid",
    "Stretch": "tail_transform",
    "DataArray": "labelled_array",
    "DataFrame": "table",
}  # any other is its class's name in lower case

_KEYS = {
    "Fit": {
        "effects": "terms",
        "projections": "functional_predictors",
        "weights": "sample_weights",
        "trials": "selection",
        "changes": "convergence",
    },
    "Training": {"dim": "sample_dim", "used": "samples_used", "block": "block_length"},
    "Projection": {"vectors": "modes"},
    "PhaseScale": {"timezone": "zone"},
    "Line": {"stretch": "tail_transform"},
}


def from_format_1(text: str) -> Node:
    """Return the description that format 2 would have. The file's variables serve as they are."""
    fit = _migrated_record("Fit", json.loads(text, object_hook=_migrate))
    return {"fit": fit, "checksums": {"whole": {}, "by_cell": []}}


def _migrate(node: Node) -> Node:
    """Convert one JSON object, whose parts are converted already."""
    match node:
        case {"class": "TimeScale", "fields": {"cftime": False} as parts}:
            return _migrated_record("TimeScale", parts | {"calendar": "proleptic_gregorian"})
        case {"class": "Training", "fields": {"cv_rule": str(rule)} as parts}:
            # Errors are means now. The old totals cannot be converted without the old measure.
            return _migrated_record(
                "Training", parts | {"cv_rule": f"{rule}, summed over the domain"}
            )
        case {"class": name, "fields": parts}:
            return _migrated_record(name, parts)
        case {"type": "Domain" | "DataArray" | "DataFrame" as name, "value": parts}:
            return _migrated_record(name, parts)
        case {"type": "variable", "value": name}:
            return {"kind": "numbers", "variable": name}
        case {"type": "numpy", "value": [_, plain]}:
            return plain
        case {"variables": _, "stacks": _}:
            return node | {"points": []}
        case {"type": name, "value": value}:
            return dict(zip(("type", "value"), _migrated_value(name, value), strict=True))
    return {key: _zone(part) if key in ("zone", "timezone") else part for key, part in node.items()}


def _migrated_record(name: str, parts: Node) -> Node:
    keys = _KEYS.get(name, {})
    renamed = {keys.get(field, field): part for field, part in parts.items()}
    return {"kind": _KINDS.get(name, name.lower()), **renamed}


def _migrated_value(name: str, value: Node) -> tuple[str, Node]:
    match name:
        case "array" | "list" | "cftime" | "Period" | "Interval":
            return name.lower(), value
        case "dict":
            return "mapping", value
        case "numpy time":
            return "array", [value[0], [], [value[1]]]
        case "Timestamp":
            return "time", [value[0], _zone(value[1])]
        case "missing":
            return ("time", [None, None]) if value == "NaT" else ("text", ["NAType", value])
        case "Timedelta":
            return "duration", [value]
        case "timedelta":
            return "duration", [(value[0] * 86400 + value[1]) * 10**6 + value[2], "us"]
        case "offset":
            offset: Any = pd.tseries.frequencies.to_offset(value)
            return "duration", [offset.nanos, "ns"]
    return "text", [name, value]


def _zone(name: str | None) -> str | None:
    """Name a dateutil zone, which was saved as the path of its file."""
    return name and zone_name(name)
