"""Telling whether an array was read from a file without being decoded."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

# Decoding moves these to the encoding. NaN, and the value given here, would change nothing.
_NEUTRAL = {"scale_factor": 1, "add_offset": 0, "_FillValue": np.nan, "missing_value": np.nan}


def pending_decoding(attrs: Mapping[Hashable, Any]) -> tuple[str, ...]:
    """The CF attributes that would change the values if they were applied.

    Examples
    --------
    >>> pending_decoding({"scale_factor": 1.0, "_FillValue": -999, "units": "K"})
    ('_FillValue',)
    """
    stated = {key: np.asarray(attrs[key], object) for key in _NEUTRAL if key in attrs}
    return tuple(
        key for key, value in stated.items() if (value[pd.notna(value)] != _NEUTRAL[key]).any()
    )
