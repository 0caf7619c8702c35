"""What xarray has no public flag for: whether a variable's values are in a file or in memory."""

import numpy as np
import xarray as xr


def is_from_file(variable: xr.Variable) -> bool:
    """Tell from the encoding that xarray's backends leave whether a variable was opened."""
    return bool(variable.encoding.keys() & {"source", "contiguous", "preferred_chunks"})


def is_loaded(variable: xr.Variable) -> bool:
    """Tell whether a variable without chunks is in memory: two reads of a file share none."""
    corner = (slice(1),) * variable.ndim
    return np.may_share_memory(variable[corner].data, variable[corner].data)
