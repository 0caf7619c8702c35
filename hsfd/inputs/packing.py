"""What the CF attributes of an array say about its values: packing, fill values, valid range."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from hsfd.inputs.flags import Storage

_CODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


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
