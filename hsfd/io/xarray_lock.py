"""One lock round every call of the netCDF library, which is not thread-safe.

xarray locks its reads of values, but not its work on a file's header. Saving or opening a fit while
another thread reads a file would crash the process, so both hold xarray's own lock throughout.
That lock is the only undocumented part of xarray that they use.
"""

import threading

from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK


class _Held(threading.local):
    depth = 0


_held = _Held()


class NetcdfLock:
    """xarray's lock, made re-entrant so that xarray can take it again. All instances are one."""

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
