"""Single values and containers as JSON, with their types.

What JSON lacks is written as ``{"type": tag, "value": ...}``, and only these tags are ever read.
"""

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

_CLOCK_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def tagged(tag: str, value: Node) -> Node:
    """Mark a node with the type to rebuild from it."""
    return {"type": tag, "value": value}


def encode_value(value: Any) -> Node:
    """Return `value` as JSON, or raise TypeError."""
    import cftime

    match value:
        case np.str_():
            return str(value)
        case np.datetime64() | np.timedelta64():
            return tagged("numpy time", [value.dtype.str, int(value.astype(np.int64))])
        case np.number() | np.bool_():
            return tagged("numpy", [value.dtype.name, encode_value(_plain(value))])
        case float() if not math.isfinite(value):
            return tagged("float", repr(value))
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [encode_value(item) for item in value]
        case list():
            return tagged("list", encode_value(tuple(value)))
        case Mapping():
            return tagged("dict", encode_value(tuple(value.items())))
        case np.ndarray():
            return tagged("array", encode_value((value.dtype.str, value.shape, tuple(value.flat))))
        case bytes():
            return tagged("bytes", value.hex())
        case Decimal() | Fraction() | complex():
            return tagged(type(value).__name__, str(value))
        case _ if value is pd.NA or value is pd.NaT:
            return tagged("missing", str(value))
        case pd.Timestamp():
            zone = None if value.tz is None else zone_name(value.tz)
            return tagged("Timestamp", encode_value((value.to_datetime64(), zone)))
        case pd.Timedelta():
            return tagged("Timedelta", encode_value(value.to_timedelta64()))
        case pd.Period():
            return tagged("Period", [value.ordinal, value.freqstr])
        case pd.Interval():
            return tagged("Interval", encode_value((value.left, value.right, value.closed)))
        case pd.offsets.Tick() | pd.offsets.Day():
            return tagged("offset", value.freqstr)
        case dt.datetime():
            return tagged("datetime", value.isoformat())
        case dt.date():
            return tagged("date", value.isoformat())
        case dt.time():
            return tagged("time", value.isoformat())
        case dt.timedelta():
            return tagged("timedelta", [value.days, value.seconds, value.microseconds])
        case cftime.datetime():
            clock = [getattr(value, field) for field in _CLOCK_FIELDS]
            return tagged("cftime", [clock, value.calendar, value.has_year_zero])
    raise TypeError(
        f"Cannot save {value!r}, of type {type(value).__name__}, in a netCDF file. Use strings, "
        "numbers or times as names, labels and levels."
    )


def decode_value(node: Node) -> Any:
    """Undo `encode_value`."""
    if isinstance(node, list):
        return tuple(map(decode_value, node))
    if isinstance(node, dict):
        return _BUILDERS[node["type"]](decode_value(node["value"]))
    return node


def _plain(number: Any) -> Any:
    return float(number) if isinstance(number, np.floating) else number.item()


def _array(dtype: str, shape: tuple[int, ...], items: tuple[Any, ...]) -> np.ndarray:
    return np.fromiter(items, object).astype(dtype).reshape(shape)


def _timestamp(instant: np.datetime64, zone: str | None) -> pd.Timestamp:
    stamp = pd.Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _cftime(clock: tuple[int, ...], calendar: str, has_year_zero: bool) -> Any:
    import cftime

    # Only num2date gives the subclass of the calendar, by which xarray knows such dates.
    kind: Any = type(cftime.num2date(0, "days since 2000-01-01", calendar))
    return kind(*clock, has_year_zero=has_year_zero)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "numpy time": lambda parts: np.int64(parts[1]).astype(parts[0]),
    "numpy": lambda parts: np.dtype(parts[0]).type(parts[1]),
    "float": float,
    "list": list,
    "dict": dict,
    "array": lambda parts: _array(*parts),
    "bytes": bytes.fromhex,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "complex": complex,
    "missing": {"<NA>": pd.NA, "NaT": pd.NaT}.__getitem__,
    "Timestamp": lambda parts: _timestamp(*parts),
    "Timedelta": pd.Timedelta,
    "Period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    "Interval": lambda parts: pd.Interval(*parts),
    "offset": pd.tseries.frequencies.to_offset,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda parts: dt.timedelta(*parts),
    "cftime": lambda parts: _cftime(*parts),
}
