"""Terms of whole curves and of places do all that the other terms do."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd
from hsfd.cli.commands import main

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the support")

N = 120
TERMS = {
    "past": hsfd.LinearFunctional(),
    "weather": hsfd.Metric(),
    ("lat", "lon"): hsfd.Metric(space="sphere"),
}


@pytest.fixture(scope="module")
def record():
    rng, hour = np.random.default_rng(0), np.arange(6.0)
    X = xr.Dataset(
        {
            "past": (("day", "hour"), rng.normal(size=(N, 6))),
            "weather": (("day", "hour"), rng.normal(size=(N, 2)) @ [hour / 5, np.cos(hour)]),
            "lat": ("day", rng.uniform(30, 60, N)),
            "lon": ("day", rng.uniform(-20, 20, N)),
            "z": ("day", rng.random(N)),
        },
        {"day": pd.date_range("2001", periods=N), "hour": hour},
    )
    X["past"][5, 2] = np.nan
    effect = X.past.sum("hour") / 3 + np.tanh(X.weather[:, 0]) + X.lat / 15 + X.z**2
    y = effect * np.sin(X.hour) / 2 + 0.1 * rng.normal(size=(N, 6))
    return y.rename("load"), X


@pytest.fixture(scope="module")
def fit(record):
    y, X = record
    return y.hsbf.fit(X, terms=TERMS)


def test_the_chosen_terms_give_the_same_fit_in_chunks(record, fit):
    y, X = record
    lazy = y.chunk(day=50).hsbf.fit(X.chunk(day=70), terms=fit.terms, compute=False)
    assert_allclose(lazy.predict(X), fit.predict(X), atol=1e-6)
    assert_allclose(lazy.components["past"], fit.components["past"], atol=1e-6)
    assert fit.mse(y, X) < 0.1 * float(y.var("day").mean())


def test_backfitting_reaches_the_same_fit(record, fit):
    y, X = record
    iterated = y.hsbf.fit(X, terms=fit.terms, solver="backfitting")
    assert_allclose(iterated.predict(X), fit.predict(X), atol=1e-6)


@pytest.mark.parametrize("space", ["density", hsfd.Simplex("hour")])
def test_log_ratio_responses_follow_their_centred_logs(record, fit, space, tmp_path):
    y, X = record
    shares = np.exp(y).hsbf.fit(X, terms=fit.terms, space=space)
    assert_allclose(np.log(shares.predict(X)).diff("hour"), fit.predict(X).diff("hour"), atol=1e-6)
    shares.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_allclose(hsfd.open_fit(tmp_path / "fit.nc").predict(X), shares.predict(X))


def test_gaps_in_the_response_spare_the_other_cells(record, fit):
    y, X = record
    seen = (np.random.default_rng(1).random(y.shape) > 0.1) | (y.hour.values == 1)
    gappy = y.where(seen).hsbf.fit(X, terms=fit.terms)
    assert_allclose(gappy.predict(X)[:, 1], fit.predict(X)[:, 1], atol=1e-6)
    assert gappy.mse(y, X) < 1.5 * fit.mse(y, X)
    assert gappy.infer(y.where(seen), X).band("past").stderr.notnull().all()


def test_members_may_share_their_curves(record):
    y, X = record
    members = xr.concat([y - 0.1, y + 0.1], "member")
    fit = members.hsbf.fit(X, dim=("member", "day"), terms=TERMS)
    assert fit.mse(y, X) < 0.1 * float(y.var("day").mean())
    band = fit.infer(members, X).band("past")
    assert_allclose(
        band.corrected, (np.sin(band.hour) / 6).broadcast_like(band.corrected), atol=0.3
    )


def test_cross_validation_is_that_of_refitting(record, fit):
    y, X = record
    folds = np.arange(N) % 2
    result = y.hsbf.cross_validate(X, folds, terms=fit.terms)
    train, test = {"day": folds == 1}, {"day": folds == 0}
    refit = y[train].hsbf.fit(X[train], terms=fit.terms)
    assert_allclose(result.prediction[test], refit.predict(X[test]), atol=1e-6)
    for method in ("linear", "knn"):
        rival = y.hsbf.cross_validate(X, folds, terms=TERMS, method=method)
        assert float(rival.error.mean()) < float(y.var("day").mean())


def test_the_users_folds_choose_a_penalty_and_bandwidths(record):
    y, X = record
    fit = y.hsbf.fit(X, terms=TERMS, cv=3)
    best = fit.selection.loc[fit.selection.cv_error.idxmin()]
    assert fit.terms["past"].penalty == best["penalty_past"]
    assert fit.bandwidths["lat:lon"] == best["bandwidth_lat:lon"]
    plt.close(figure := fit.plot(kind="cv"))
    assert len(figure.axes) == 4


def test_inference_and_plots(record, fit):
    y, X = record
    inference = fit.infer(y, X)
    for name, component in fit.components.items():
        xr.testing.assert_allclose(inference.band(name).estimate, component)
    a, b = X.weather[0], X.weather[1]
    assert_allclose(inference.contrast("weather", a, b).estimate, fit.contrast("weather", a, b))
    band = inference.prediction_band(X)
    assert ((band.lower < y) & (y < band.upper)).mean() > 0.85
    for figure in (fit.plot(sel={"hour": 1}), inference.plot(sel={"hour": 1})):
        plt.close(figure)
        assert {"hour (past)", "weather_pc1", "lon"} <= {a.get_xlabel() for a in figure.axes}


def test_files_and_the_command_line(record, fit, tmp_path):
    y, X = record
    data, saved, out = (str(tmp_path / name) for name in ("data.nc", "fit.nc", "out.nc"))
    X.assign(load=y).to_netcdf(data)
    terms = ["past=LinearFunctional", "weather=Metric", "lat:lon=Metric(space=sphere)"]
    flags = [*(f"-x{name}" for name in X), *(f"-t{term}" for term in terms)]
    assert main(["fit", data, "-y", "load", *flags, "-o", saved]) == 0
    assert main(["predict", saved, data, "-o", out]) == 0
    assert_allclose(xr.load_dataarray(out), fit.predict(X), atol=1e-6)
    opened = hsfd.open_fit(saved)
    for name, component in fit.components.items():
        xr.testing.assert_allclose(opened.components[name], component, atol=1e-6)
    assert_allclose(xr.load_dataset(saved).component_past, fit.components["past"], atol=1e-6)
