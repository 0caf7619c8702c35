"""Writing a dataset as netCDF, from any thread and under any Dask scheduler."""

from contextlib import closing
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hsfd.files.atomic import replacing
from hsfd.files.locking import NetcdfLock
from hsfd.passes.storage import store_chunks


def write_netcdf(dataset: xr.Dataset, path: str | PathLike[str]) -> None:
    """Write `dataset` atomically. Lazy floats stream to disk, and share one computation.

    ``Dataset.to_netcdf`` would not do: it fails under the process scheduler, and takes no lock.
    """
    with replacing(path) as draft:
        try:
            with NetcdfLock(), closing(_open(draft, "w")) as store:
                dataset.dump_to_store(store, writer=_SkipLazy())
            _stream(dataset, draft)
        except RuntimeError as error:
            if not str(error).startswith("NetCDF:"):
                raise
            raise OSError(
                f"Could not write {fspath(path)!r} ({error}). Check that the disk has room and "
                "that the source can still be read. Any earlier file there is unchanged."
            ) from error


def _open(path: Path, mode: str) -> Any:
    return xr.backends.NetCDF4DataStore.open(fspath(path), mode=mode, lock=NetcdfLock())


class _SkipLazy:
    """Writes the values that are in memory, and leaves the other variables empty."""

    def add(self, source: Any, target: Any) -> None:
        if isinstance(source, np.ndarray | np.generic):
            target[...] = source


@dataclass(frozen=True)
class _Target:
    """A variable of a file. It is open only during a write, as any process may make the next."""

    path: Path
    name: str

    def __setitem__(self, place: tuple[slice, ...], block: np.ndarray) -> None:
        with NetcdfLock(), closing(_open(self.path, "a")) as store:
            store.ds[self.name][place] = block


def _stream(dataset: xr.Dataset, path: Path) -> None:
    lazy = {str(name): v.data for name, v in dataset.variables.items() if v.chunks is not None}
    if lazy:
        store_chunks(list(lazy.values()), [_Target(path, name) for name in lazy])
