"""Bands, contrasts and tests, against closed forms and known truths."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

import hsfd


def labelled(values, dims=("slot",)):
    days = pd.date_range("2001-01-01", periods=len(values))
    return xr.DataArray(values, {"time": days}, ("time", *dims), attrs={"units": "K"})


@pytest.fixture(scope="module")
def curves():
    rng = np.random.default_rng(0)
    X = {"x": rng.uniform(size=300), "z": rng.uniform(size=300)}
    da = labelled(np.outer(np.sin(6 * X["x"]), [2, 1, 0, 0]) + 0.3 * rng.normal(size=(300, 4)))
    return da, X, da.hsbf.fit(X).infer(da, X)


def test_band_is_labelled_like_the_component_and_holds_it(curves):
    inference = curves[2]
    band, wide = inference.band("x"), inference.band("x", simultaneous=True)
    xr.testing.assert_equal(band.estimate, inference.fit.components["x"])
    assert ((band.lower <= band.estimate) & (band.estimate <= band.upper)).all()
    assert ((wide.lower <= band.lower) & (band.upper <= wide.upper)).all()
    assert (inference.band("x", 0.5).upper < band.upper).all()
    assert band.stderr.units == "K"


def test_contrast_marks_the_cells_that_change(curves):
    inference = curves[2]
    contrast = inference.contrast("x", 0.25, 0.75)
    xr.testing.assert_allclose(contrast.estimate, inference.fit.contrast("x", 0.25, 0.75))
    assert contrast.significant.values.tolist() == [True, True, False, False]
    nothing = inference.contrast("x", 0.5, 0.5)
    assert (nothing.pvalue == 1).all()
    assert (nothing.upper == 0).all()


def test_tests_tell_a_curve_from_nothing(curves):
    table = curves[2].test()
    assert (table.loc["x"] < 1e-10).all()
    assert (table.loc["z"] > 0.01).all()


def test_repr_and_pickle(curves):
    inference = curves[2]
    assert "pvalue_linear" in repr(inference)
    assert "<table" in inference._repr_html_()
    xr.testing.assert_identical(
        pickle.loads(pickle.dumps(inference)).band("x"), inference.band("x")
    )


def test_slope_has_the_sandwich_standard_error():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 4000)
    da = labelled(x + (0.2 + x**2) * rng.normal(size=4000), ())
    fit = da.hsbf.fit({"x": x}, terms={"x": hsfd.Linear()})
    found = fit.infer(da, {"x": x}, block=1).contrast("x", 1, 0)
    line = stats.linregress(x, da)
    residuals, centred = da.values - line.intercept - line.slope * x, x - x.mean()
    sandwich = np.linalg.norm(centred * residuals) / (centred @ centred)
    assert sandwich > 1.2 * line.stderr
    assert found.corrected == pytest.approx(line.slope)
    assert found.stderr == pytest.approx(sandwich, rel=0.04)


def test_two_groups_get_welchs_test():
    rng = np.random.default_rng(2)
    group = np.arange(400) % 4 == 0
    da = labelled(0.5 * group + np.where(group, 3, 1) * rng.normal(size=400), ())
    inference = da.hsbf.fit({"g": group}).infer(da, {"g": group}, block=1)
    welch = stats.ttest_ind(da[group], da[~group], equal_var=False)
    found = inference.contrast("g", True, False)
    assert found.corrected / found.stderr == pytest.approx(welch.statistic, rel=0.02)
    assert inference.test().pvalue["g"] == pytest.approx(welch.pvalue, rel=0.1)


def test_each_cell_has_its_own_serial_correlation():
    rng = np.random.default_rng(3)
    n, rho = 6000, np.array([0.0, 0.4, 0.8])
    da = labelled(np.column_stack([lfilter([1], [1, -r], rng.normal(size=n)) for r in rho]))
    X = {"trend": np.linspace(0, 1, n)}
    fit = da.hsbf.fit(X, terms={"trend": hsfd.Linear()})
    independent = np.sqrt(12 / n / (1 - rho**2))
    long_run = np.sqrt(12 / n) / (1 - rho)
    for block, expected in [(None, long_run), (1, independent), ("10D", long_run)]:
        inference = fit.infer(da, X, block=block)
        np.testing.assert_allclose(inference.contrast("trend", 1, 0).stderr, expected, rtol=0.1)
    assert inference.block == 10


@pytest.mark.parametrize("precisions", [True, False])
def test_weights_need_not_be_precisions(precisions):
    rng = np.random.default_rng(4)
    x, weights = rng.normal(size=3000), np.exp(rng.normal(size=3000))
    sd = weights**-0.5 if precisions else np.ones(3000)
    da = labelled(sd[:, None] * rng.normal(size=(3000, 3)))
    fit = da.hsbf.fit({"x": x}, terms={"x": hsfd.Linear()}, weights=weights)
    operator = weights * (x - np.average(x, weights=weights))
    expected = np.linalg.norm(operator * sd) / (operator @ x)
    found = fit.infer(da, {"x": x}).contrast("x", 1, 0).stderr
    np.testing.assert_allclose(found, expected, rtol=0.07)


def test_a_cell_with_gaps_is_judged_on_its_own_samples():
    rng = np.random.default_rng(5)
    x = rng.uniform(size=600)
    values = x[:, None] + rng.normal(size=(600, 4))
    values[:, 3] = 5.0
    values[x > 0.5, 1] = values[:, 2] = values[7] = np.nan
    da = labelled(values)
    with pytest.warns(UserWarning, match="Left out 1"):
        fit = da.hsbf.fit({"x": x}, terms={"x": hsfd.Linear()})
    inference = fit.infer(da, {"x": x}, block=1)
    found, seen = inference.contrast("x", 1, 0), ~np.isnan(values[:, 1])
    line = stats.linregress(x[seen], values[seen, 1])
    assert found.corrected[1] == pytest.approx(line.slope)
    assert found.stderr[1] == pytest.approx(line.stderr, rel=0.1)
    assert found.stderr[2].isnull()
    assert not found.significant[2:].any()
    band = inference.band("x")
    np.testing.assert_allclose(band.corrected, band.estimate, atol=1e-6)


def test_every_kind_of_term_is_centred_as_the_fit_is():
    rng = np.random.default_rng(6)
    n = 2500
    X = {name: rng.uniform(size=n) for name in ("a", "b", "phase", "line", "u", "v", "w")}
    X |= {"g": rng.choice(list("pqr"), n), "y": rng.normal(1, 1, n), "z": rng.normal(1, 1, n)}
    terms = {
        "phase": hsfd.Periodic(1, 0.08),
        "line": hsfd.Linear(),
        "u": hsfd.Smooth(0.15, degree=1, by="g"),
        "v": hsfd.Smooth(0.3, degree=1, by="y"),
        "w": hsfd.Smooth(0.3, degree=1, by="z"),
        "z": hsfd.Linear(),
        "a": hsfd.Smooth(0.3, degree=1),
        "b": hsfd.Smooth(0.3, degree=1),
        ("a", "b"): hsfd.Interaction(0.15),
    }
    y = np.cos(2 * np.pi * X["phase"]) + X["line"] + (X["g"] == "p") * (1 + X["u"] ** 2)
    y += (1 + X["v"]) * X["y"] + (2 + X["w"]) * X["z"] + 2 * X["a"] * X["b"]
    da = labelled(y + 0.1 * rng.normal(size=n), ())
    inference = da.hsbf.fit(X, terms=terms).infer(da, X)
    for name, component in inference.fit.components.items():
        band = inference.band(name, simultaneous=True)
        assert band.lower.dims == component.dims
        assert abs(band.corrected - component).mean() < 0.03, name
        assert 0 < band.stderr.mean() < 0.03, name
    table = inference.test()
    assert (table.pvalue < 1e-6).all()
    assert set(table.pvalue_linear.dropna().index) == {"a", "b", "u", "v", "w"}
    assert table.pvalue_linear["u"] < 1e-3 < table.pvalue_linear["v"]
    assert inference.contrast("u", 0.9, 0.1).significant.values.tolist() == [True, False, False]
    assert inference.contrast("a:b", (0.9, 0.9), (0.9, 0.1)).significant


def test_an_oversmoothed_fit_still_gets_a_band_that_covers():
    rng = np.random.default_rng(7)
    x = rng.uniform(size=500)
    da = labelled(np.sin(6 * x) + 0.2 * rng.normal(size=500), ())
    fit = da.hsbf.fit({"x": x}, terms=hsfd.Smooth(2.0, degree=0))
    band = fit.infer(da, {"x": x}).band("x", 0.99, simultaneous=True)
    truth = np.sin(6 * band.x) - np.sin(6 * x).mean()
    assert abs(band.estimate - truth).max() > 0.5
    assert ((band.lower < truth) & (truth < band.upper)).all()


@pytest.mark.parametrize(
    "space",
    [
        hsfd.Simplex("slot"),
        hsfd.Simplex("slot", metric="euclidean"),
        hsfd.Density("slot"),
        hsfd.Sobolev("slot"),
        hsfd.Quantiles("slot"),
        hsfd.L2(),
    ],
    ids=repr,
)
def test_prediction_bands_cover_new_responses_in_every_space(space):
    rng = np.random.default_rng(8)
    x = rng.uniform(size=1600)
    logs = np.outer(3 * x, [-1, 0, 0.5, 1]) + (0.1 + x[:, None]) * rng.normal(size=(1600, 4))
    values = np.sort(np.exp(logs), axis=1)
    values /= values.sum(axis=1, keepdims=True)
    da = labelled(values).assign_coords(slot=[0.2, 0.4, 0.6, 0.8])
    if isinstance(space, hsfd.Density):
        da = da / da.integrate("slot")
    old, new = {"x": x[:600]}, {"x": x[600:].clip(x[:600].min(), x[:600].max())}
    inference = da[:600].hsbf.fit(old, space=space).infer(da[:600], old)
    band = inference.prediction_band(new)
    covered = (band.lower.values <= da[600:].values) & (da[600:].values <= band.upper.values)
    assert 0.86 < covered.mean() < 0.94
    np.testing.assert_allclose(band.estimate, inference.fit.predict(new))
    if isinstance(space, hsfd.Simplex):
        assert band.lower.min() >= 0
        assert band.upper.max() <= 1


def test_log_ratio_bands_are_on_the_centred_log_ratio_scale(curves):
    da, X, _ = curves
    inference = np.exp(da).hsbf.fit(X, space="simplex").infer(np.exp(da), X)
    logs, band = np.log(inference.fit.components["x"]), inference.band("x")
    xr.testing.assert_allclose(band.estimate, logs - logs.mean("slot"))
    assert band.attrs["scale"] == "centred log-ratio"


def test_prediction_bands_follow_the_spread():
    rng = np.random.default_rng(9)
    x = rng.uniform(size=2000)
    da = labelled((0.2 + x) * rng.normal(size=2000), ())
    band = da.hsbf.fit({"x": x}).infer(da, {"x": x}).prediction_band({"x": [0.2, 0.8, np.nan]})
    expected = 2 * stats.norm.ppf(0.95) * np.array([0.4, 1.0, np.nan])
    np.testing.assert_allclose(band.upper - band.lower, expected, rtol=0.15)


def test_functional_scores():
    rng = np.random.default_rng(10)
    scores = rng.normal(size=(200, 2)) * [2, 1]
    X = {"curve": labelled(scores @ np.array([[1, 1, 1.0], [1, 0, -1]]), ("lag",))}
    da = labelled(scores[:, 0] + 0.3 * rng.normal(size=200), ())
    inference = da.hsbf.fit(X, terms={"curve": hsfd.Functional(2)}).infer(da, X)
    assert inference.test().pvalue["curve_pc1"] < 1e-10
    band = inference.prediction_band(X)
    assert 0.85 < ((band.lower < da) & (da < band.upper)).mean() < 0.97


@pytest.mark.parametrize("level", [0, 1, 95, -0.5, np.nan, "0.9", None])
def test_bad_levels_are_refused(curves, level):
    _, X, inference = curves
    with pytest.raises(ValueError, match="level must"):
        inference.band("x", level)
    with pytest.raises(ValueError, match="level must"):
        inference.contrast("x", 0.2, 0.4, level)
    with pytest.raises(ValueError, match="level must"):
        inference.prediction_band(X, level)


@pytest.mark.parametrize(
    "options",
    [{"block": b} for b in (0, -3, 2.5, 301, True, "soon", "-2D", "900D", [2])]
    + [{"draws": 0}, {"draws": 10**9}, {"seed": -1}],
    ids=str,
)
def test_bad_options_are_refused(curves, options):
    da, X, inference = curves
    with pytest.raises(ValueError, match=next(iter(options))):
        inference.fit.infer(da, X, **options)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_float32_anomalies_are_recognised_and_shifted_ones_are_not(scale):
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=200), rng.normal(size=(200, 6000))
    design = np.c_[np.ones(200), x]
    y -= design @ np.linalg.lstsq(design, y, rcond=None)[0]  # neither a mean nor a slope
    da = xr.DataArray((scale * y).astype("f4"), dims=("s", "cell"))
    fit = da.hsbf.fit({"x": x}, dim="s", terms=hsfd.Linear())
    assert fit.infer(da, {"x": x}, draws=1).fit is fit
    da[:, 17] += 0.002 * scale
    with pytest.raises(ValueError, match=r"mean response differs.*17"):
        fit.infer(da, {"x": x})


def test_another_variables_anomalies_are_refused(tmp_path):
    rng = np.random.default_rng(11)
    da, other = (labelled(stats.zscore(rng.normal(size=(80, 3)))) for _ in range(2))
    X = {"x": rng.uniform(size=80)}
    da.hsbf.fit(X, terms=hsfd.Linear()).to_netcdf(tmp_path / "fit.nc")
    fit = hsfd.open_fit(tmp_path / "fit.nc")
    fit.infer(da.astype("f4"), X)
    for wrong in (other, -da, 1.01 * da):
        with pytest.raises(ValueError, match="trained on: its responses ran from"):
            fit.infer(wrong, X)


def test_other_data_are_refused(curves):
    da, X, inference = curves
    others = [
        (da + 1, X),
        (da.where(da.time != da.time[3], np.inf), X),
        (da.where(da.slot > 0), X),
        (da[:200], {name: x[:200] for name, x in X.items()}),
        (da, X | {"x": X["x"] ** 2}),
    ]
    for other in others:
        with pytest.raises(ValueError, match="not the data that the fit was trained on"):
            inference.fit.infer(*other)


def test_an_interaction_that_all_but_fits_a_few_samples_does_not_hide_a_main_effect():
    rng = np.random.default_rng(12)
    X = {"x": rng.standard_t(4, 300), "z": rng.uniform(size=300)}
    da = labelled(np.sin(6 * X["z"])[:, None] + rng.normal(size=(300, 6)))
    terms = {"x": hsfd.Smooth(2.0), "z": hsfd.Smooth(0.2)}
    alone, beside = (
        da.hsbf.fit(X, terms=terms | more).infer(da, X).test().pvalue["z"]
        for more in ({}, {("x", "z"): hsfd.Interaction((1.5, 0.15))})
    )
    assert alone < 1e-20
    assert beside < 1e-10
