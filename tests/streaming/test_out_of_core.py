"""Fits of chunked and stored responses, against the same fits in memory."""

import os
from collections import Counter

import dask
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose

import hsfd
from hsfd import budgets

N = 90
GIVEN = hsfd.Smooth(0.3, degree=1)
SPACES = {
    "l2": hsfd.L2(),
    "sobolev": hsfd.Sobolev("u"),
    "density": hsfd.Density("u"),
    "simplex": hsfd.Simplex("u", metric="euclidean"),
}
LAYOUTS = {
    "samples": {"time": 13},
    "steps": {"time": 1},
    "domain": {"site": 9, "u": 2},
    "both": {"time": 31, "site": 20, "u": 3},
}
X = pd.DataFrame(np.random.default_rng(0).uniform(size=(N, 2)), columns=["a", "b"])


def record(*, gaps=False):
    """Positive curves at 36 sites, enough to be sketched; four sites are always missing."""
    rng = np.random.default_rng(1)
    curves = np.stack([np.sin(6 * X.a), X.b**2], axis=1)
    values = np.tensordot(curves, rng.normal(0, 0.4, (2, 36, 5)), 1)
    values = np.exp(values + rng.normal(0, 0.1, values.shape))
    values[:, 8:12] = np.nan
    if gaps:
        values[rng.random(N) < 0.2, 3] = values[40:50, 30] = np.nan
    coords = {"time": pd.date_range("2001-01-01", periods=N), "u": np.linspace(0, 1, 5)}
    return xr.DataArray(values, coords, ("time", "site", "u"), "y", {"units": "K"})


def watched(da, watch, chunks=LAYOUTS["samples"]):
    """Chunk `da`, and call `watch` with the index of each chunk that is read."""

    def read(block, block_id=None):
        watch(block_id)
        return block

    data = da.chunk(chunks).data
    return da.copy(data=data.map_blocks(read, meta=np.empty((0, 0, 0))))


def assert_same_fit(found, expected):
    assert found.bandwidths == pytest.approx(expected.bandwidths)
    assert_allclose(found.intercept, expected.intercept, atol=1e-8)
    for name, component in expected.components.items():
        assert_allclose(found.components[name], component, atol=1e-8)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Make the record count as a large one, with several slabs and tiles."""
    for module, name, value in [
        (budgets, "SLAB_BYTES", 40_000),
        (budgets, "TILE_CELLS", 45),
        (budgets, "LOAD_BYTES", 1000),
        (budgets, "PROMOTE_BYTES", 1000),
        (budgets, "OVERSIZED_CHUNK_BYTES", 40_000),
        (budgets, "PART_BYTES", 20_000),
    ]:
        monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_chunking_changes_nothing(space, gaps):
    da = record(gaps=gaps)
    expected = da.hsbf.fit(X, space=space)
    for chunks in LAYOUTS.values():
        assert_same_fit(da.chunk(chunks).hsbf.fit(X, space=space), expected)


def test_storage_changes_nothing(tmp_path):
    da = record(gaps=True)
    paths = [tmp_path / "early.nc", tmp_path / "late.nc"]
    xr.save_mfdataset([da[:50].to_dataset(), da[50:].to_dataset()], paths)
    da.to_netcdf(tmp_path / "y.nc", unlimited_dims="time", encoding={"y": {"zlib": True}})
    da.chunk(LAYOUTS["both"]).to_zarr(tmp_path / "y.zarr", consolidated=False)
    expected = da.hsbf.fit(X)
    for source in [
        xr.open_mfdataset(paths),
        xr.open_dataset(tmp_path / "y.nc"),
        xr.open_dataset(tmp_path / "y.nc", chunks={}),
        xr.open_zarr(tmp_path / "y.zarr", consolidated=False),
    ]:
        with source:
            assert_same_fit(source.y.hsbf.fit(X), expected)


@pytest.mark.parametrize(
    ("terms", "gaps", "passes"),
    [(GIVEN, 0, 1), (None, 0, 2), (GIVEN, 0.2, 2), (None, 0.001, 2), (None, 0.2, 3)],
)
def test_number_of_reads(terms, gaps, passes):
    reads, da = [], record()
    da = da.where(np.random.default_rng(1).random(da.shape) >= gaps)
    da = watched(da, reads.append, LAYOUTS["both"])
    da.hsbf.fit(X, terms=terms)
    assert Counter(reads) == dict.fromkeys(np.ndindex(da.data.numblocks), passes)


def test_process_scheduler():
    da = record()
    with dask.config.set(scheduler="processes", num_workers=1):
        found = da.chunk(LAYOUTS["both"]).hsbf.fit(X, terms=GIVEN)
    assert_same_fit(found, da.hsbf.fit(X, terms=GIVEN))


@pytest.mark.filterwarnings("error:Sending large graph")
def test_cluster_keeps_the_responses_and_survives_a_killed_worker(tmp_path, capsys):
    da, marker = record(gaps=True), tmp_path / "died"

    def die_once(index):
        get_worker()  # Raises if the chunk is read on the client.
        if index[0] == 3 and not marker.exists():
            marker.touch()
            os._exit(1)

    settings = {
        "distributed.comm.timeouts.connect": "2s",
        "distributed.admin.large-graph-warning-threshold": "10 kB",
    }
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        found = watched(da, die_once).hsbf.fit(X, progress=True)
    assert marker.exists()
    assert "100%" in capsys.readouterr().err
    assert_same_fit(found, da.hsbf.fit(X))


@pytest.mark.parametrize("gaps", [False, True])
def test_lazy_fit_reads_its_source_until_computed(gaps):
    reads, da = [], record(gaps=gaps)
    lazy = watched(da, reads.append).hsbf.fit(X, compute=False)
    reads.clear()
    assert lazy.components["a"].chunks
    assert lazy.predict(X).chunks
    assert not reads

    computed = lazy.compute()
    assert sorted(reads) == [(slab, 0, 0) for slab in range(7)]
    assert_same_fit(computed, da.hsbf.fit(X))
    computed.predict(X).compute()
    assert len(reads) == 7


def test_results_of_a_packed_source_stream_to_disk_unpacked(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 290.0, "_FillValue": -32768}
    da = (record() + 280).assign_attrs(units="K", valid_range=np.array([-30_000, 30_000], "i2"))
    da.to_netcdf(tmp_path / "y.nc", encoding={"y": packing})
    with xr.open_dataarray(tmp_path / "y.nc", chunks={"time": 20}) as source:
        fit = source.hsbf.fit(X, terms=GIVEN)
        results = xr.Dataset({"fitted": fit.predict(X), "residual": fit.residuals(source, X)})
        assert all(result.chunks for result in results.values())
        results.to_netcdf(tmp_path / "results.nc")
        observed = source.load()
    fitted = observed.hsbf.fit(X, terms=GIVEN).predict(X).to_numpy()
    with netCDF4.Dataset(tmp_path / "results.nc") as file:
        assert_allclose(file["fitted"][:].filled(np.nan), fitted)
        assert_allclose(file["residual"][:].filled(np.nan), observed - fitted, atol=1e-9)
        assert file["residual"].units == "K"


def test_float32_pressures_agree_with_float64():
    single = (record() + 101_325).astype(np.float32)
    found = single.chunk(LAYOUTS["samples"]).hsbf.fit(X, terms=GIVEN)
    for name, exact in single.astype(np.float64).hsbf.fit(X, terms=GIVEN).components.items():
        assert_allclose(found.components[name], exact, atol=1e-4 * float(exact.std()))


@pytest.mark.parametrize(("progress", "bars"), [(True, 2), (False, 0), (None, 0)])
def test_a_bar_for_each_pass_on_request(progress, bars, capsys):
    record().chunk(LAYOUTS["samples"]).hsbf.fit(X, progress=progress)
    assert sum("100%" in line for line in capsys.readouterr().err.split("\n")) == bars
