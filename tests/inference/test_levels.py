"""Factors of many levels and their curves, against least squares on the full design."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import hsfd
from hsfd.inference.blocks import Blocks, Columns

LINE = {"z": hsfd.Linear()}


def stations(levels, each, cells=1, seed=0):
    rng = np.random.default_rng(seed)
    station = rng.permutation(levels * each) % levels
    X = {"station": pd.Categorical(station), "z": rng.normal(size=len(station)) + station / levels}
    return rng, station, X, rng.normal(size=(len(station), cells))


def infer(values, X, terms=LINE, coords=None, **options):
    da = xr.DataArray(values, coords, ("sample", "cell"))
    return da.hsbf.fit(X, dim="sample", terms=terms, **options).infer(da, X)


@pytest.mark.parametrize("each", [12, 4000])
def test_blocks_solve_as_their_dense_matrix_does(each):
    rng = np.random.default_rng(0)
    local = Blocks(rng.normal(size=(3 * each, 2)), rng.permutation(3 * each) % 3, 3)
    columns = Columns(rng.normal(size=(3 * each, 4)), local)
    indicators = np.eye(3)[local.labels].repeat(2, axis=1)
    dense = np.c_[columns.shared, indicators * np.tile(local.values, 3)]
    vectors, gram = rng.normal(size=(10, 5)), dense.T @ dense
    assert_allclose(columns @ vectors, dense @ vectors)
    assert_allclose(columns.gram().solve(vectors), np.linalg.solve(gram, vectors))
    factor = columns.gram().factor(vectors)
    assert_allclose(factor.T @ factor, vectors.T @ gram @ vectors)
    assert_allclose(columns.gram().squares(vectors), np.sum((dense @ vectors) ** 2, axis=0))


def test_levels_get_least_squares_in_cells_with_gaps_and_weights():
    rng, station, X, y = stations(150, 12, cells=3)
    weights = rng.uniform(1, 2, len(y))
    y = 1e4 + y / np.sqrt(weights)[:, None] + X["z"][:, None]
    y[:, 1:][rng.random((len(y), 2)) < 0.2] = np.nan
    inference = infer(y, X, weights=weights)
    band, slope = inference.band("station"), inference.contrast("z", 1, 0)
    for cell, seen in enumerate(~np.isnan(y.T)):
        design = np.c_[X["z"], np.eye(150)[station]][seen]
        inverse = np.linalg.inv(design.T * weights[seen] @ design)
        found = inverse @ (design.T * weights[seen]) @ y[seen, cell]
        centring = np.eye(150) - np.average(design[:, 1:], axis=0, weights=weights[seen])
        assert_allclose(slope.corrected[cell], found[0], rtol=1e-6)
        assert_allclose(band.corrected[:, cell], centring @ found[1:], atol=1e-5)
        errors = np.sqrt(np.diag(centring @ inverse[1:, 1:] @ centring.T))
        assert float((band.stderr[:, cell] / errors).mean()) == pytest.approx(1, abs=0.06)


def test_a_factor_s_test_is_the_analysis_of_covariance():
    rng, station, X, y = stations(200, 15)
    y += 0.11 * rng.normal(size=(200, 1))[station]
    small, full = (
        np.linalg.lstsq(np.c_[X["z"], levels], y)[1][0]
        for levels in (np.ones(len(y)), np.eye(200)[station])
    )
    expected = stats.f.sf((small - full) / 199 / (full / 2799), 199, 2799)
    assert 1e-4 < expected < 0.2
    found = infer(y, X).test().pvalue["station"]
    assert stats.norm.isf(found) == pytest.approx(stats.norm.isf(expected), abs=0.25)


def test_weather_that_all_stations_share_does_not_hide_their_offsets():
    rng = np.random.default_rng(1)
    day, station = np.indices((200, 140)).reshape(2, -1)
    y = (10 * rng.normal(size=200)[day] + rng.normal(size=len(day)))[:, None]
    X, coords = {"station": pd.Categorical(station)}, {"day": ("sample", day.astype("M8[D]"))}
    assert infer(y, X, None, coords).test().pvalue["station"] > 0.01
    y += 0.2 * rng.normal(size=(140, 1))[station]
    assert infer(y, X, None, coords).test().pvalue["station"] < 1e-3


def test_red_noise_is_no_effect_of_sorted_levels():
    _, station, X, y = stations(150, 40, cells=8)
    X["station"] = pd.Categorical(np.sort(station))
    inference = infer(lfilter([1], [1, -0.7], y, axis=0), X)
    assert inference.autocorrelation == pytest.approx(0.7, abs=0.02)  # the residuals' is 0.63
    assert 0.02 < inference.test().pvalue["station"] < 0.98


def test_a_factor_that_names_many_groups_cannot_be_judged():
    _, station, X, y = stations(130, 5)
    with pytest.warns(UserWarning, match="NaN for 'station'"):
        assert infer(y, X, groups=station).test().pvalue.isna().tolist() == [True, False]


@pytest.fixture(scope="module")
def curves():
    rng, station, X, y = stations(20, 150, cells=2)
    X["x"] = rng.uniform(size=len(y)) ** (1 + station % 2 / 2)
    y = 0.1 * y + (np.cos(station) * X["x"] ** 2 + station)[:, None]
    da = xr.DataArray(y, dims=("sample", "cell"))
    terms = LINE | {"x": hsfd.Smooth(0.2, degree=1, by="station")}
    return da, X, da.hsbf.fit(X, dim="sample", terms=terms).infer(da, X)


def test_curves_by_level_are_centred_as_the_fit_s_are(curves):
    _, X, inference = curves
    station, slopes, squares = X["station"].codes, np.cos(np.arange(20)), X["x"] ** 2
    mean = np.mean(slopes[station] * (squares - squares.mean()))
    band, offsets = inference.band("x"), inference.band("station")
    truth = np.outer(band.x**2 - squares.mean(), slopes)[..., None] - mean
    assert 0.93 < ((band.lower < truth) & (truth < band.upper)).mean() < 0.995
    assert band.stderr.median() < 0.03
    truth = np.arange(20) + slopes * squares.mean()
    assert_allclose(offsets.corrected[:, 0], truth - truth.mean(), atol=0.03)
    table = inference.test()
    assert table.pvalue_linear["x"] < 1e-10
    assert table.pvalue["z"] > 0.01


def test_they_do_not_depend_on_chunks_or_on_a_file(curves, tmp_path):
    da, X, inference = curves
    inference.to_netcdf(tmp_path / "inference.nc")
    chunked = inference.fit.infer(da.chunk(sample=700), X)
    for other in (chunked, hsfd.open_inference(tmp_path / "inference.nc")):
        xr.testing.assert_allclose(other.contrast("x", 0.2, 0.8), inference.contrast("x", 0.2, 0.8))
        pd.testing.assert_frame_equal(other.test(), inference.test(), rtol=1e-3)


def test_a_thousand_levels_take_no_table_of_samples_by_levels():
    _, _, X, y = stations(1000, 10)
    da = xr.DataArray(y, dims=("sample", "cell"))
    fit = da.hsbf.fit(X, dim="sample", terms=LINE)
    tracemalloc.start()
    fit.infer(da, X).test()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(y) * 1000 / 2


def test_a_model_past_the_limits_is_refused(monkeypatch):
    _, _, X, y = stations(10, 20)
    monkeypatch.setattr(hsfd.budgets, "SERIES_VALUES", 2000)
    with pytest.raises(ValueError, match=r"13 modes at each of 200 samples.*2,000"):
        infer(y, X)
