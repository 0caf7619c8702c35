"""Keep the reading of a file that was opened without ``chunks=`` in the process that opened it.

Its owner never asked for Dask, so it may be one that no worker can reach. The names in an array's
graph record that hsfd chunked it, since they survive whatever is then done to the array.
"""

import uuid
from typing import Any

import numpy as np

LOCAL_PREFIX = "responses-"


def reads_locally(array: Any) -> bool:
    """Tell whether a Dask array comes from a file that hsfd chunked itself."""
    return any(str(layer).startswith(LOCAL_PREFIX) for layer in array.dask.layers)


def name_after(label: str, source: Any) -> str:
    """Give a new name to an array whose graph is rebuilt from that of `source`."""
    return f"{LOCAL_PREFIX if reads_locally(source) else ''}{label}-{uuid.uuid4().hex}"


def compute_if_local(array: Any) -> Any:
    """Compute an array now if its caller would send it to workers that may not find its file."""
    if isinstance(array, np.ndarray | np.generic):
        return array
    from hsfd.streaming.dask_internals import must_stay

    return array.compute(scheduler="threads") if must_stay(array) else array
