"""Data as analysts have it gives the same fit as its plain float64 equivalent."""

import datetime as dt
from concurrent.futures import ThreadPoolExecutor

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hsfd

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

HOURLY = {"t": hsfd.Periodic("day", 4)}


@pytest.mark.parametrize("dtype", ["bool", "u1", ">i2", "f2", ">f4"])
def test_the_dtype_of_the_response_does_not_matter(sample, dtype):
    da, X = sample
    stored = (20 * da).clip(0, 255).astype(dtype)
    expected = stored.astype(float).hsbf.fit(X[["a"]]).predict(X)
    assert_allclose(stored.hsbf.fit(X[["a"]]).predict(X), expected, atol=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_extreme_magnitudes(sample, scale, shift):
    da, X = sample
    X, terms = X[["a", "b"]], {"b": hsfd.Linear()}
    fit = (da * scale + shift).hsbf.fit(X * scale + shift, terms=terms)
    expected = da.hsbf.fit(X, terms=terms).predict(X)
    assert_allclose((fit.predict(X * scale + shift) - shift) / scale, expected, atol=1e-4)


def test_a_numeric_by_that_is_nearly_constant_names_its_remedy(sample):
    da, X = sample
    with pytest.raises(ValueError, match="Subtract the mean of a numeric by="):
        da.hsbf.fit({"a": X.a, "b": X.b + 1e9}, terms={"a": hsfd.Smooth(by="b")})


@pytest.mark.parametrize(
    "zone",
    [
        "Europe/Berlin",
        "dateutil/Europe/Berlin",
        dateutil.tz.tzutc(),
        dateutil.tz.tzoffset(None, 19800),
        dt.timezone(dt.timedelta(hours=-5), "Plant time"),
    ],
)
def test_every_kind_of_zone_gives_its_local_clock(sample, reopened, zone):
    da, X = sample
    aware = X.t.dt.tz_localize("UTC").dt.tz_convert(zone)
    local = aware.dt.tz_localize(None)
    fit = reopened(da.hsbf.fit(aware, terms=HOURLY))
    assert_allclose(fit.predict(aware), da.hsbf.fit(local, terms=HOURLY).predict(local))


@pytest.mark.parametrize("term", [hsfd.Periodic("day", 4), hsfd.Linear()])
@pytest.mark.parametrize("zone", [None, "Asia/Seoul"])
def test_iso_strings_stand_for_their_times(sample, term, zone):
    da, X = sample
    t = X.t.dt.tz_localize(zone)
    fit = da.hsbf.fit(t, terms={"t": term})
    assert_allclose(fit.predict({"t": [str(t[1]), None]}), fit.predict({"t": [t[1], pd.NaT]}))
    assert_allclose(fit.contrast("t", str(t[1]), str(t[2])), fit.contrast("t", t[1], t[2]))
    with pytest.raises(ValueError, match="'t' needs times.*'soon'"):
        fit.predict({"t": ["soon"]})


@pytest.mark.parametrize("zone", [None, "Asia/Seoul"])
def test_a_categorical_of_dates_knows_plain_dates(sample, zone):
    da, X = sample
    days = pd.Series(X.t.dt.tz_localize(zone)[np.arange(60) % 3].array, name="day")
    fit = da.hsbf.fit(days.astype("category"))
    means = [da[first::3].mean("sample") for first in range(3)]
    assert_allclose(fit.predict(days[:3]), means)
    assert_allclose(fit.contrast("day", days[1], days[0]), means[1] - means[0])


@pytest.mark.parametrize(
    "terms",
    [
        {"a": hsfd.Smooth(0.4, by="f"), "t": hsfd.Linear()},
        {"a": hsfd.Smooth(0.4, by="b"), **HOURLY},
        {("a", "f"): hsfd.Interaction(), **HOURLY},
    ],
)
def test_no_rows_give_empty_results(sample, terms):
    da, X = sample
    fit = da.hsbf.fit(X, terms=terms)
    assert fit.predict({name: [] for name in X}).shape == (0, 3)
    assert fit.predict(X[:0], chunks=2).compute().shape == (0, 3)
    assert fit.residuals(da[:0], X[:0]).shape == (0, 3)
    assert fit.infer(da, X, draws=99).prediction_band(X[:0]).lower.shape == (0, 3)
    with pytest.raises(ValueError, match="no error to average"):
        fit.mse(da[:0], X[:0])


def test_no_curves_give_an_empty_prediction(sample):
    da, _ = sample
    curves = (da**2).rename(u="w")
    fit = da.hsbf.fit({"c": curves}, terms={"c": hsfd.Functional(1)})
    assert fit.predict({"c": curves[:0]}).shape == (0, 3)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.array])
def test_large_identifiers_are_not_merged(sample, form):
    da, _ = sample
    sites, terms = 2**60 + np.array([0, 1, 4096] * 20), {"site": hsfd.Categorical()}
    with pytest.raises(ValueError, match="'site' has integers that are too large"):
        da.hsbf.fit({"site": form(sites)}, terms=terms)
    assert da.hsbf.fit({"site": sites.astype(str)}).components["site"].sizes["site"] == 3


def test_an_empty_domain_is_named(sample):
    da, X = sample
    with pytest.raises(ValueError, match="empty along 'u'"):
        da[:, :0].hsbf.fit(X)


def test_one_row_of_a_frame_is_predicted(sample):
    da, X = sample
    fit = da.hsbf.fit(X[["a", "f"]])
    assert_array_equal(fit.predict(X.iloc[5]), fit.predict(X)[[5]])


def test_a_contrast_at_infinity_is_refused(sample):
    da, X = sample
    with pytest.raises(ValueError, match="one value of 't', not inf"):
        da.hsbf.fit(X.t, terms=HOURLY).contrast("t", np.inf, 0)


def test_an_unwritten_cell_of_a_predictor_is_named(sample):
    da, X = sample
    X.loc[4, "a"] = np.float32(9.96921e36)
    with pytest.raises(ValueError, match="'a' is 9.97e36 at position 4"):
        da.hsbf.fit(X.a, terms={"a": hsfd.Linear()})


def test_packing_that_changes_nothing_is_harmless(sample):
    da, X = sample
    fit = da.assign_attrs(scale_factor=1.0, add_offset=0.0, _FillValue=np.nan).hsbf.fit(X.a)
    assert_allclose(fit.intercept, da.mean("sample"))


def test_other_units_than_in_training_are_refused(sample, reopened):
    da, X = sample
    a = xr.DataArray(X.a.to_numpy(), dims="sample", name="a", attrs={"units": "K"})
    da = np.exp(da).assign_attrs(units="MW")
    fit = reopened(da.hsbf.fit(a))
    with pytest.raises(ValueError, match="'a' is in 'degC', but was in 'K'"):
        fit.predict(a.assign_attrs(units="degC"))
    with pytest.raises(ValueError, match="The response is in 'GW', but was in 'MW'"):
        fit.mse(da.assign_attrs(units="GW"), a)
    shares = da.hsbf.fit(a, space="simplex")
    assert_allclose(shares.mse((da / 1000).assign_attrs(units="GW"), a), shares.mse(da, a))


def test_later_changes_to_the_inputs_do_not_reach_the_fit(sample):
    da, X = sample
    da = da.assign_coords(depth=("u", [1.0, 2.0, 3.0]))
    fit = da.hsbf.fit(X.a, weights=X.b)
    da.depth.values[0] = 99
    assert_array_equal(fit.intercept.depth, [1, 2, 3])
    with pytest.raises(ValueError, match="read-only"):
        fit.weights.values[0] = 99


def test_two_fits_in_two_threads(sample):
    da, X = sample
    responses = [da, (da**2).chunk(sample=25)] * 2

    def predict(y):
        return y.hsbf.fit(X[["a", "b"]]).predict(X).values

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(predict, responses))
    assert_allclose(together, [predict(y) for y in responses])
