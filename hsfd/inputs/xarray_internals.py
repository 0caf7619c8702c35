"""What leans on undocumented parts of xarray: whether values are in memory, and its netCDF lock."""

import threading

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK


def is_from_file(variable: xr.Variable) -> bool:
    """Tell from the encoding that xarray's backends leave whether a variable was opened."""
    return bool(variable.encoding.keys() & {"source", "contiguous", "preferred_chunks"})


def is_loaded(variable: xr.Variable) -> bool:
    """Tell whether a variable without chunks is in memory: two reads of a file share none."""
    corner = (slice(1),) * variable.ndim
    return np.may_share_memory(variable[corner].data, variable[corner].data)


class _Held(threading.local):
    depth = 0


_held = _Held()


class NetcdfLock:
    """xarray's lock on the netCDF library, made re-entrant. All instances are one.

    The library is not thread-safe, and xarray locks its reads of values but not its work on a
    file's header. So saving and opening a fit hold this throughout, and xarray takes it again.
    """

    def acquire(self, blocking: bool = True) -> bool:
        """Take the lock, and tell whether that succeeded."""
        if not _held.depth and not NETCDF4_PYTHON_LOCK.acquire(blocking):
            return False
        _held.depth += 1
        return True

    def release(self) -> None:
        """Undo one `acquire`."""
        _held.depth -= 1
        if not _held.depth:
            NETCDF4_PYTHON_LOCK.release()

    def __enter__(self) -> None:
        """Take the lock."""
        self.acquire()

    def __exit__(self, *_: object) -> None:
        """Release the lock."""
        self.release()
