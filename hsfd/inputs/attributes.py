"""What the CF attributes of an array say: its packing, its valid range and its units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

_CODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


# CF attributes that state a range of stored values, or name variables that results do not carry.
STALE_ATTRS = frozenset(
    {
        *("valid_min", "valid_max", "valid_range", "actual_range"),
        *("bounds", "climatology", "edges", "formula_terms", "ancillary_variables"),
        *("cell_measures", "coordinates", "geometry", "nodes"),
    }
)

# Spellings of one unit; the first of each row stands for the rest.
_SPELLINGS = (
    "K kelvin kelvins degk degreek degreesk degreekelvin degreeskelvin",
    "degC C degc degreec degreesc celsius degcelsius degreecelsius degreescelsius",
    "degF F degf degreef degreesf fahrenheit degreefahrenheit degreesfahrenheit",
    "m meter meters metre metres",
    "mm millimeter millimeters millimetre millimetres",
    "s sec second seconds",
    "h hr hour hours",
    "d day days",
    "yr year years",
    "hPa hpa mb mbar millibar millibars",
    "Pa pascal pascals",
    "% percent",
    "degree degrees deg",
)


_SYMBOLS = {name: row.split()[0] for row in _SPELLINGS for name in row.split()}

_FACTOR = re.compile(r"(/?)\s*([^\W\d]+|%)(?:\^|\*\*)?([-+]?\d+)?")

# The relative error of a value that has been stored in single precision.
ROUNDING = 2 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Storage:
    """The valid range that an array states, unpacked, and the packing that it came from."""

    low: float = -np.inf
    high: float = np.inf
    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_packed(self) -> bool:
        """Whether the stored numbers differ from the values."""
        return (self.scale, self.offset) != (1, 0)

    @property
    def limits(self) -> tuple[float, float]:
        """The valid range, widened by what rounding may add to a value on its edge."""
        slack = ROUNDING * (np.abs([self.low, self.high]) + abs(self.offset))
        return self.low - slack[0], self.high + slack[1]

    def pack(self, value: float) -> float:
        """Give the number that was stored for a value."""
        return float(np.rint((value - self.offset) / self.scale))


def decode(data: Any, attrs: Mapping[Any, Any]) -> Any:
    """Apply the packing and fill values that are still among `attrs`; lazily to a Dask array.

    Examples
    --------
    >>> decode(np.array([4, -1]), {"scale_factor": 0.5, "_FillValue": -1})
    array([ 2., nan])
    """
    coding = {key: attrs[key] for key in _CODING if key in attrs}
    if not coding or not isinstance(data.dtype, np.dtype) or data.dtype.kind not in "iuf":
        return data
    if data.dtype.kind == "f":
        coding.pop("_Unsigned", None)
    dims = [f"axis{number}" for number in range(data.ndim)]
    return xr.decode_cf(xr.Dataset({"packed": (dims, data, coding)})).packed.data


def storage_of(array: Any) -> Storage:
    """Read the packing and the valid range of any array, whether or not xarray has decoded it."""
    stated = {**getattr(array, "encoding", {}), **getattr(array, "attrs", {})}
    scale = _number(stated.get("scale_factor"), 1.0) or 1.0
    offset = _number(stated.get("add_offset"), 0.0)
    ends = np.ravel(stated.get("valid_range", ()))
    low, high = ends if len(ends) == 2 else (stated.get("valid_min"), stated.get("valid_max"))
    floats_stored = np.dtype(stated.get("dtype", int)).kind == "f" if scale != 1 else False

    def unpack(limit: Any, default: float) -> float:
        limit = np.asarray(limit)
        value = _number(limit, default)
        if limit.dtype.kind == "i" and value < 0 and str(stated.get("_Unsigned")) == "true":
            value %= 2 ** (8 * limit.itemsize)
        # CF wants packed limits, but some archives give unpacked ones, as floats.
        is_packed = limit.dtype.kind != "f" or floats_stored
        return value * scale + offset if is_packed else value

    low, high = sorted([unpack(low, -np.inf), unpack(high, np.inf)])
    return Storage(low, high, scale, offset)


def _number(attribute: Any, default: float) -> float:
    try:
        return float(np.asarray(attribute).item())
    except (TypeError, ValueError):
        return default


def lasting_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes of a coordinate that stay true away from the file that it came from.

    Examples
    --------
    >>> lasting_attrs({"axis": "T", "bounds": "time_bnds", "valid_min": 613608.0})
    {'axis': 'T'}
    """
    return {key: value for key, value in attrs.items() if key not in STALE_ATTRS}


def require_same_units(name: str, fitted: str | None, given: str | None) -> None:
    """Refuse `given` units unless they are unknown, or a spelling of the `fitted` ones.

    Examples
    --------
    >>> require_same_units("'wind'", "m/s", "m s**-1")
    """
    if fitted and given and fitted != given and _parse(fitted) != _parse(given):
        raise ValueError(
            f"{name} is in {given!r}, but was in {fitted!r} in training. Convert it, or correct "
            f"its attribute with .assign_attrs(units={fitted!r})."
        )


def _parse(units: str) -> tuple[list[tuple[str, int]], str]:
    """Split units into symbols with their powers, and whatever else they hold."""
    units = units.replace("°", "deg").replace("℃", "degC").replace(" per ", "/")
    units = re.sub(r"(?i)\b(deg(?:rees?)?)[ _]+", r"\1", units.replace("²", "2").replace("³", "3"))
    powers = [
        (
            _SYMBOLS.get(word.lower() if len(word) > 3 else word, word),
            int(power or 1) * (-1 if divided else 1),
        )
        for divided, word, power in _FACTOR.findall(units)
    ]
    rest = re.sub(r"[\s*]|\.(?!\d)", "", _FACTOR.sub("", units))
    return sorted(powers), rest or "1"
