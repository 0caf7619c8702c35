"""Writing a netCDF file so that the old one stays whole until the new one is."""

import errno
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

# netCDF-C is not thread-safe, and xarray does not lock all its calls on a file's header.
NETCDF_LOCK = threading.RLock()


def write_netcdf(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write `dataset` atomically. Lazy variables stream to disk, and share one computation."""
    with replacing(path) as draft, NETCDF_LOCK:
        try:
            _write(dataset, draft)
        except RuntimeError as error:
            if not str(error).startswith("NetCDF:"):
                raise
            raise OSError(
                f"Could not write {os.fspath(path)!r} ({error}). Check that the disk has room and "
                "that the source can still be read. Any earlier file there is unchanged."
            ) from error


def _write(dataset: xr.Dataset, path: Path) -> None:
    dataset.to_netcdf(path, engine="netcdf4")


def destination(path: str | os.PathLike[str]) -> Path:
    """Return the file that writing to `path` would make or replace, if that is possible."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Give a file name, not a folder", str(target))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Cannot replace what is not a regular file", str(target))
    for place in (target.parent, target):
        if place.exists() and not os.access(place, os.W_OK):
            raise PermissionError(errno.EACCES, "No permission to write", str(place))
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds."""
    target = destination(path)
    # A folder, so that a task that outlives an interrupt cannot make the draft anew.
    with TemporaryDirectory(".part", ".hsfd-", target.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, "draft.nc")
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
