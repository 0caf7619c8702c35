"""These fail when Dask changes something that hsfd leans on, even if results stay right."""

from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal

import hsfd
from hsfd.geometry import Geometry
from hsfd.streaming.dask_internals import after_each_task, join_reads, narrow_reads, scheduler_for
from hsfd.streaming.passes import apply_operator
from hsfd.streaming.responses import Responses

PLAIN = {
    "as stored": lambda y: y,
    "transposed": lambda y: y.transpose("lon", "time", "lat"),
    "sliced": lambda y: y.isel(time=slice(3, 47, 2), lat=slice(1, None)),
    "one label": lambda y: y.transpose("lon", "lat", "time").isel(lat=5).T,
    "concatenated": lambda y: xr.concat([y[..., 6:], y[..., :6]], "lon"),
}
COMPUTED = {
    "arithmetic": lambda y: (2 * y - 273).transpose("lat", "lon", "time"),
    "masked": lambda y: y.where(y > 0).fillna(1)[2:, 1:],
    "anomalies": lambda y: y - y.mean("time"),
    "reversed": lambda y: y[:, ::-1],
    "picked": lambda y: y.isel(lat=[7, 0, 3, 4, 5, 1]),
    "rechunked": lambda y: y if y.chunks is None else y.chunk(time=15),
    "rolling": lambda y: y.rolling(time=3, min_periods=1).mean(),
}


@pytest.fixture
def record(rng):
    return xr.DataArray(rng.normal(size=(50, 9, 12)), dims=("time", "lat", "lon"), name="y")


@pytest.fixture
def files(record, tmp_path):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    xr.save_mfdataset([record[:20].to_dataset(), record[20:].to_dataset()], paths)
    with xr.open_mfdataset(paths, combine="nested", concat_dim="time") as opened:
        yield opened.y


@pytest.mark.parametrize("change", PLAIN.values(), ids=PLAIN)
def test_reads_are_narrowed(files, record, change):
    data = change(files).data
    runs = [[slice(i, i + 1) for i in range(length)] for length in data.chunks[0]]
    narrowed = narrow_reads(data, 0, runs)
    assert set(narrowed.chunks[0]) == {1}
    assert_array_equal(narrowed, change(record))


@pytest.mark.parametrize("change", PLAIN.values(), ids=PLAIN)
def test_reads_are_joined(record, tmp_path, change):
    record.to_netcdf(tmp_path / "y.nc")
    with xr.open_dataarray(tmp_path / "y.nc", chunks={"time": 1, "lon": 1}) as steps:
        joined = join_reads(change(steps).data, 100)
        assert joined.numblocks[0] == 1
        assert_array_equal(joined, change(record))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("change", (PLAIN | COMPUTED).values(), ids=PLAIN | COMPUTED)
def test_a_lazy_fit_in_sweeps(monkeypatch, files, record, rng, change, fuse):
    monkeypatch.setattr(
        "hsfd.budgets.SWEEP_BYTES", 100 if "lat" not in change(record).dims else 700
    )
    expected = change(record).transpose("time", ...)
    x = rng.normal(size=len(expected))
    with dask.config.set({"optimization.fuse.active": fuse}):
        fit = change(files).hsbf.fit({"x": x}, dim="time", terms=hsfd.Linear(), compute=False)
        slope = fit.contrast("x", 1, 0).transpose(*expected.dims[1:])
        assert slope.data.npartitions > 1
        assert_allclose(
            slope.values.ravel(), np.polyfit(x, expected.values.reshape(len(x), -1), 1)[0]
        )


@pytest.mark.usefixtures("small_pieces")
def test_sweeps_do_not_keep_the_record_in_memory(monkeypatch, record, tmp_path):
    monkeypatch.setattr("hsfd.budgets.SWEEP_BYTES", 2 * 8 * 36)
    held = []

    def weigh(key, result, graph, state, worker):
        items = [item if isinstance(item, tuple) else [item] for item in state["cache"].values()]
        arrays = [a for item in items for a in item if isinstance(a, np.ndarray)]
        held.append(sum(a.nbytes if a.base is None else a.base.nbytes for a in arrays))

    long = xr.concat([record] * 20, "time")
    long.to_netcdf(tmp_path / "y.nc")
    with xr.open_dataarray(tmp_path / "y.nc", chunks={"time": 20}) as file:
        responses = Responses((file + 1).data, Geometry(), np.ones(108), 0)
        lazy = apply_operator(responses, np.ones(1000), np.ones((2, 1000)), lazy=True)
        with dask.config.set(scheduler="synchronous"), Callback(posttask=weigh):
            assert_allclose(lazy[0], (long + 1).sum("time"))
    assert lazy.numblocks[1] == 3
    assert 0 < max(held) < long.nbytes / 5


@pytest.mark.parametrize("name", ["synchronous", "threads", "executor"])
def test_local_schedulers_report_each_task(name):
    calls = []
    with ThreadPoolExecutor(1) as pool:
        with dask.config.set(scheduler=pool if name == "executor" else name):
            get = scheduler_for(dask.array.ones(1))
        graph = {"a": (abs, -1), "b": (abs, "a")}
        get(graph, ["b"], **after_each_task(get, lambda: calls.append(1)))
    assert len(calls) == 2


def padded(y):
    """Put a run that starts late and ends early on all 50 steps, as ``xr.concat`` would."""
    return y.assign_coords(time=range(50))[4:17].reindex(time=range(50))


ARITHMETIC = {
    "converted": lambda y: (2 * y - 273).astype("f4").transpose("lat", "time", "lon").T,
    "masked by itself": lambda y: y.where(y > 0)[2::3, 1:, 4],
    "masked by cell": lambda y: np.exp(y).where(xr.DataArray(np.arange(9) > 3, dims="lat")),
    "less one step": lambda y: y - (y + 1).isel(time=3),
    "less a broadcast step": lambda y: y[:20].copy(data=y.data[:20] - (y.data + 1)[3:4]),
    "by sample": lambda y: y * xr.DataArray(np.arange(50.0), dims="time"),
    "padded": padded,
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("change", ARITHMETIC.values(), ids=ARITHMETIC)
def test_reads_are_narrowed_through_arithmetic(files, record, change, axis):
    data = change(files).data
    runs = [[slice(i, min(i + 2, n)) for i in range(0, n, 2)] for n in data.chunks[axis]]
    if change is padded and axis:  # a list along another axis is not followed
        assert narrow_reads(data, axis, runs) is None
    else:
        assert_array_equal(narrow_reads(data, axis, runs), change(record))


@pytest.mark.parametrize(
    "change", [lambda y: y.map_blocks(np.sort, axis=0), lambda y: y[np.arange(20) * 7 % 20]]
)
def test_reads_are_not_narrowed_where_a_part_needs_the_whole(files, change):
    data = change(files.data[:20])
    assert narrow_reads(data, 0, [[slice(0, 10), slice(10, 20)]]) is None
