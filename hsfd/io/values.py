"""Single values and containers as JSON. What JSON lacks is ``{"type": ..., "value": ...}``."""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hsfd.inputs.times import zone_name

Node: TypeAlias = Any  # what the json module reads and writes

# The classes whose values are saved as their text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    **{number.__name__: number for number in (float, complex, Decimal, Fraction)},
    **{time.__name__: time.fromisoformat for time in (dt.date, dt.time, dt.datetime)},
    "bytes": bytes.fromhex,
    "NAType": lambda _: pd.NA,
}


def encode_value(value: Any) -> Node:
    """Return `value` as JSON, or raise TypeError."""
    import cftime

    match value:
        case np.ndarray() | np.datetime64() | np.timedelta64():
            items = value.astype(np.int64) if value.dtype.kind in "mM" else value
            dtype = "T" if value.dtype.kind == "T" else value.dtype.str
            return _typed("array", dtype, value.shape, tuple(items.flat))
        case np.generic():
            return encode_value(float(value) if isinstance(value, np.floating) else value.item())
        case float() if not math.isfinite(value):
            return _typed("text", "float", str(value))
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [encode_value(item) for item in value]
        case list():
            return _typed("list", *value)
        case Mapping():
            return _typed("mapping", *value.items())
        case _ if isinstance(value, pd.Timestamp) or value is pd.NaT:
            zone = getattr(value, "tz", None)
            return _typed("time", value.to_datetime64(), zone and zone_name(zone))
        case dt.timedelta():
            return _typed("duration", pd.Timedelta(value).to_timedelta64())
        case pd.offsets.Tick() | pd.offsets.Day():
            return _typed("duration", np.timedelta64(value.nanos, "ns"))
        case pd.Period():
            return _typed("period", value.ordinal, value.freqstr)
        case pd.Interval():
            return _typed("interval", value.left, value.right, value.closed)
        case cftime.datetime():
            clock = (*value.timetuple()[:6], value.microsecond)
            return _typed("cftime", clock, value.calendar, value.has_year_zero)
        case _ if (name := type(value).__name__) in _PARSERS:
            return _typed("text", name, value.hex() if name == "bytes" else str(value))
    raise TypeError(
        f"Cannot save {value!r}, of type {type(value).__name__}, in a netCDF file. Use strings, "
        "numbers or times as names, labels and levels."
    )


def decode_value(node: Node) -> Any:
    """Undo `encode_value`."""
    if isinstance(node, list):
        return tuple(map(decode_value, node))
    if isinstance(node, dict):
        return _TYPES[node["type"]](*decode_value(node["value"]))
    return node


def _typed(name: str, *parts: Any) -> Node:
    return {"type": name, "value": encode_value(parts)}


def _time(instant: np.datetime64, zone: str | None) -> pd.Timestamp:
    stamp = pd.Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _cftime(clock: tuple[int, ...], calendar: str, has_year_zero: bool) -> Any:
    import cftime

    # Only num2date gives the subclass of the calendar, by which xarray knows such dates.
    kind: Any = type(cftime.num2date(0, "days since 2000-01-01", calendar))
    return kind(*clock, has_year_zero=has_year_zero)


def _array(dtype: str, shape: tuple[int, ...], items: tuple[Any, ...]) -> Any:
    return np.fromiter(items, object).astype(dtype).reshape(shape)[()]


_TYPES: dict[str, Callable[..., Any]] = {
    "array": _array,
    "list": lambda *items: list(items),
    "mapping": lambda *items: dict(items),
    "time": _time,
    "cftime": _cftime,
    "duration": pd.Timedelta,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "text": lambda name, text: _PARSERS[name](text),
}
