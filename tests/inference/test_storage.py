"""Inference does not depend on how the data or the fit are stored."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import hsfd


@pytest.fixture(scope="module")
def field():
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2001-01-01", periods=700), "lat": [0, 30, 60], "lon": [0, 9]}
    x = rng.uniform(size=700)
    values = (
        280
        + np.sin(5 * x)[:, None, None]
        + lfilter([1], [1, -0.5], rng.normal(size=(700, 3, 2)), axis=0)
    )
    values[:, 0, 0] = values[100:230, 1, 1] = values[::7, 2, 0] = np.nan
    da = xr.DataArray(values, coords)
    X = xr.Dataset({"x": ("time", x)}, {"time": da.time})
    weights = X.x.copy(data=rng.uniform(1, 2, 700) * (np.arange(700) % 50 > 0))
    fit = da.hsbf.fit(X, weights=weights)
    return da, X, weights, fit, results(fit.infer(da, X), X)


def results(inference, X):
    return [
        inference.band("x", simultaneous=True),
        inference.contrast("x", 0.2, 0.7),
        inference.test().to_xarray(),
        inference.prediction_band(X.isel(time=slice(1, 5))),
    ]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        xr.testing.assert_allclose(one, other, rtol=1e-6)


def test_chunks_are_read_twice_and_give_the_same(field, monkeypatch):
    da, X, _, fit, expected = field
    monkeypatch.setattr("hsfd.budgets.SLAB_BYTES", 2000)
    reads = []

    def read(block):
        reads.append(block.size)
        return block

    chunks = dask.array.from_array(da.values, (33, 2, 1))
    counted = da.copy(data=chunks.map_blocks(read, meta=np.empty((0, 0, 0))))
    assert_same(results(fit.infer(counted, X), X), expected)
    assert sum(reads) == 2 * da.size


def test_samples_are_matched_by_label_and_put_in_time_order(field):
    da, X, _, fit, expected = field
    shuffled = da.isel(time=np.random.default_rng(1).permutation(700)).transpose("lon", ...)
    assert_same(results(fit.infer(shuffled, X), X), expected)


def test_reopened_fit(field, tmp_path):
    da, X, _, fit, expected = field
    fit.to_netcdf(tmp_path / "fit.nc")
    assert_same(results(hsfd.open_fit(tmp_path / "fit.nc").infer(da, X), X), expected)


def test_lazy_fit_gives_lazy_prediction_bands(field):
    da, X, weights, fit, _ = field
    options = {"weights": weights, "terms": fit.terms}
    lazy = da.chunk(time=200).hsbf.fit(X, compute=False, **options).infer(da.chunk(time=200), X)
    assert lazy.prediction_band(X.isel(time=[1])).lower.chunks
    assert_same(results(lazy, X), results(da.hsbf.fit(X, **options).infer(da, X), X))
