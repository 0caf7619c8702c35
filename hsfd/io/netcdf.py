"""Writing a dataset as netCDF: atomically, from any thread and under any Dask scheduler."""

import errno
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xarray as xr

from hsfd.inputs.xarray_internals import NetcdfLock
from hsfd.streaming.scheduling import store_chunks


def write_netcdf(
    coords: Mapping[str, xr.Variable],
    data: Mapping[str, xr.Variable],
    attrs: Mapping[str, Any],
    path: str | PathLike[str],
) -> None:
    """Write numbers and text as they are. Lazy variables stream, and share one computation.

    ``Dataset.to_netcdf`` would not do: it fails under the process scheduler, and takes no lock.
    """
    lazy = {name: v.data for name, v in {**coords, **data}.items() if v.chunks is not None}
    with _replacing(path) as draft:
        try:
            with _opened(draft, "w") as file:
                file.setncatts(attrs)
                # All are defined first, since netCDF rewrites its header between the two.
                defined = [
                    _define(file, name, v, coords) for name, v in (*data.items(), *coords.items())
                ]
                for stored, values in defined:
                    if stored.name not in lazy:
                        stored[...] = values
            if lazy:
                store_chunks(list(lazy.values()), [_Target(draft, name) for name in lazy])
        except RuntimeError as error:
            if not str(error).startswith("NetCDF:"):
                raise
            raise OSError(
                f"Could not write {os.fspath(path)!r} ({error}). Check that the disk has room and "
                "that the source can still be read. Any earlier file there is unchanged."
            ) from error


def destination(path: str | PathLike[str]) -> Path:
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
def _replacing(path: str | PathLike[str]) -> Iterator[Path]:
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


@contextmanager
def _opened(path: Path, mode: Any) -> Iterator[Any]:
    import netCDF4

    with NetcdfLock(), netCDF4.Dataset(path, mode) as file:
        yield file


def _define(
    file: Any, name: str, variable: xr.Variable, coords: Mapping[str, xr.Variable]
) -> tuple[Any, Any]:
    """Define a variable as xarray would, and return it with the values to write."""
    values, dims, attrs = variable.data, variable.dims, dict(variable.attrs)
    others = [k for k, v in coords.items() if k not in dims and set(v.dims) <= set(dims)]
    if (is_data := name not in coords) and others:
        attrs["coordinates"] = " ".join(others)
    if values.dtype == bool:
        values, attrs["dtype"] = values.astype(np.int8), "bool"
    elif values.dtype.kind == "U":
        # With variable-length strings, netCDF-C can crash on opening a file that is already open.
        values, attrs["_Encoding"] = np.char.encode(values[..., None]).view("S1"), "utf-8"
        dims = (*dims, f"string{values.shape[-1]}")
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    # CF allows no missing values in a coordinate.
    has_gaps = values.dtype.kind == "f" and (is_data or bool(np.isnan(values).any()))
    fill = np.nan if has_gaps else None
    stored = file.createVariable(name, values.dtype, dims, fill_value=fill)
    stored.set_auto_maskandscale(False)
    stored.set_auto_chartostring(False)
    stored.setncatts(attrs)
    return stored, values


@dataclass(frozen=True)
class _Target:
    """A variable of a file. It is open only during a write, as any process may make the next."""

    path: Path
    name: str

    def __setitem__(self, place: tuple[slice, ...], block: np.ndarray) -> None:
        with _opened(self.path, "a") as file:
            file[self.name][place] = block
