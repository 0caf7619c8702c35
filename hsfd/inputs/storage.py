"""How numbers were stored: their packing, fill values and valid range."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

_CODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")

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
    if stated.keys().isdisjoint((*_CODING, "valid_range", "valid_min", "valid_max")):
        return Storage()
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
