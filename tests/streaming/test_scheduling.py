import gc

import pytest
import xarray as xr
from distributed import Client, futures_of
from numpy.testing import assert_allclose

import hsfd


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture
def record(rng, monkeypatch):
    monkeypatch.setattr("hsfd.budgets.LOAD_BYTES", 1000)
    monkeypatch.setattr("hsfd.budgets.SWEEP_BYTES", 700)
    return xr.DataArray(rng.normal(size=(50, 9, 12)), dims=("time", "lat", "lon"))


@pytest.mark.usefixtures("client")
def test_a_file_opened_without_chunks_is_not_sent_to_the_cluster(record, rng, tmp_path):
    X = {"x": rng.normal(size=50)}
    expected = record.hsbf.fit(X, dim="time")
    record.to_netcdf(tmp_path / "y.nc")
    with xr.open_dataarray(tmp_path / "y.nc") as file:
        (tmp_path / "y.nc").unlink()  # Only this process still has it.
        fit = file.hsbf.fit(X, dim="time")
        fit.infer(file, X, draws=1)
        assert_allclose(fit.mse(file, X), expected.mse(record, X))
        file.hsbf.fit(X, dim="time", compute=False).to_netcdf(tmp_path / "fit.nc")
    for found in (fit, hsfd.open_fit(tmp_path / "fit.nc")):
        assert_allclose(found.components["x"], expected.components["x"], atol=1e-12)


@pytest.mark.usefixtures("client")
def test_a_lazy_fit_keeps_persisted_data_alive(record, rng):
    X = {"x": rng.normal(size=50)}
    lazy = (record.chunk(time=20) + 1).persist().hsbf.fit(X, dim="time", compute=False)
    gc.collect()
    assert futures_of(lazy.intercept.data)
    assert_allclose(lazy.intercept, record.mean("time") + 1)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("persist", [False, True])
def test_a_cluster_judges_flags_by_the_whole_record(record, rng, persist):
    X = {"x": rng.normal(size=50)}
    fit = record.hsbf.fit(X, dim="time", terms=hsfd.Linear())
    record[30] = 999
    chunked = record.chunk(time=1)
    with pytest.raises(ValueError, match="is 999 at"):
        fit.residuals(chunked.persist() if persist else chunked, X).compute()
