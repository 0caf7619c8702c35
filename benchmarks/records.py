"""Generated daily fields of any size, and the ways to store and open them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

import hsfd

GRID = (180, 360)
STEP_BYTES = 4 * math.prod(GRID)
GIVEN = {
    "index": hsfd.Smooth(0.6, degree=1),
    "season": hsfd.Periodic("year", 25, degree=1),
    "trend": hsfd.Smooth(1000, degree=1),
}
AUTOMATIC = {"season": hsfd.Periodic("year")}
_CHUNK_VALUES = 2**22


def predictors(days: int) -> xr.Dataset:
    """A persistent climate index, and the date as both season and trend."""
    from scipy.signal import lfilter

    time = pd.date_range("1900-01-01", periods=days, unit="s")
    index = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=days))
    columns = {"index": index, "season": time, "trend": time}
    return xr.Dataset({name: ("time", values) for name, values in columns.items()}, {"time": time})


def field(days: int, grid: tuple[int, int] = GRID, *, level: float = 288) -> xr.DataArray:
    """A lazy float32 field: `level`, three smooth effects of about 1, and noise of about 1."""
    X = predictors(days)
    turn = 2 * np.pi * X.time.dt.dayofyear.to_numpy() / 365.25
    age = np.linspace(0, 1, days)
    curves = [np.ones(days), np.tanh(X["index"]), np.sin(turn), np.cos(2 * turn), age**2]
    lat = np.linspace(-90, 90, 2 * grid[0] + 1)[1::2]
    lon = np.linspace(0, 360, grid[1], endpoint=False)
    steps = max(_CHUNK_VALUES // math.prod(grid), min(days, 64))
    rows = max(_CHUNK_VALUES // (steps * grid[1]), 1)
    values = dask.array.blockwise(
        _generate,
        "tyx",
        *(dask.array.from_array(np.stack(curves, axis=1), (steps, -1)), "tc"),
        *(dask.array.from_array(np.radians(lat), rows), "y"),
        *(dask.array.from_array(np.radians(lon), -1), "x"),
        level=level,
        concatenate=True,
        meta=np.empty((0, 0, 0), np.float32),
    )
    return xr.DataArray(values, {"time": X.time, "lat": lat, "lon": lon}, name="field")


def _generate(curves: np.ndarray, lat: np.ndarray, lon: np.ndarray, level: float) -> np.ndarray:
    y, x = lat[:, None], lon
    maps = [level - 1.5, np.cos(y) * np.sin(x), 2 * np.sin(y), np.cos(y) / 2, 1 + np.cos(x + y)]
    patterns = np.stack(np.broadcast_arrays(*maps), dtype=np.float32)
    rng = np.random.default_rng(np.append(curves[0], lat[0]).view(np.uint64))
    values = rng.random((len(curves), len(lat), len(lon)), np.float32)
    values *= 3
    values += np.tensordot(curves.astype(np.float32), patterns, 1)
    return values


@dataclass(frozen=True)
class Layout:
    """How a record is stored, and the ``chunks=`` that it is opened with."""

    storage: str
    chunks: Any

    @property
    def is_compressed(self) -> bool:
        """Whether the targets for zlib apply."""
        return self.storage == "zlib"

    def open(self, path: Path) -> xr.DataArray:
        """Open what `store` wrote."""
        if self.storage == "files":
            return xr.open_mfdataset(sorted(path.iterdir()), chunks=self.chunks).field
        engine = "zarr" if self.storage == "zarr" else "netcdf4"
        options = {"consolidated": False} if self.storage == "zarr" else {}
        return xr.open_dataset(path, engine=engine, chunks=self.chunks, **options).field


LAYOUTS = {
    "samples": Layout("contiguous", {"time": 365}),
    "domain": Layout("contiguous", {"time": -1, "lat": 10}),
    "both": Layout("contiguous", {"time": 1000, "lat": 45}),
    "no-chunks": Layout("contiguous", None),
    "steps": Layout("steps", {}),
    "mfdataset": Layout("files", None),
    "zarr": Layout("zarr", {}),
    "zlib-steps": Layout("zlib", {}),
    "zlib-no-chunks": Layout("zlib", None),
}


def store(days: int, storage: str, path: Path) -> None:
    """Write a record as one of the layouts' kinds of storage."""
    record = field(days).to_dataset()
    if storage == "files":
        path.mkdir()
        for year, part in record.groupby(record.time.dt.year // 5 * 5):
            part.to_netcdf(path / f"{year}.nc")
    elif storage == "zarr":
        record.to_zarr(path, consolidated=False, encoding={"field": {"compressors": None}})
    elif storage == "contiguous":
        record.to_netcdf(path, engine="netcdf4")
    else:
        encoding = {"chunksizes": (1, *GRID), "zlib": storage == "zlib", "complevel": 1}
        record.to_netcdf(path, engine="netcdf4", encoding={"field": encoding})
