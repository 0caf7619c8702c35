"""Wording, proportions and stippling, as a reader of the printed figure meets them."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import hsfd

X = {"x": np.linspace(0, 1, 30)}


def rising(name="tas", attrs=None, **coords):
    """A response that rises clearly with x in every cell."""
    noise = np.random.default_rng(0).normal(0, 0.01, (*map(len, coords.values()), 30))
    return xr.DataArray(noise + X["x"], coords, (*coords, "sample"), name, attrs)


def fit_to(response):
    return response.hsbf.fit(X, dim="sample", terms=hsfd.Linear())


def stippled(response, **options):
    ax = fit_to(response).infer(response, X).plot(**options).axes[0]
    ax.figure.draw_without_rendering()
    return ax, next(c for c in ax.collections if c.get_gid() == "stipple").get_offsets().data


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        (np.linspace(15, 60, 37), np.linspace(225, 315, 49)),
        (np.linspace(-5, 5, 18), np.linspace(0, 359, 432)),
        (np.linspace(-40, 40, 81), np.linspace(0, 80, 41)),
    ],
)
def test_thinned_dots_form_no_stripes(lat, lon):
    ax, dots = stippled(rising(lat=lat, lon=lon), at=1)
    across, up = (np.diff(np.unique(v.round(6))).mean() for v in ax.transData.transform(dots).T)
    assert len(dots) < len(lat) * len(lon)
    assert across / up == pytest.approx(1, abs=0.25)


def test_thinning_skips_no_label():
    _, dots = stippled(rising(station=[f"s{k}" for k in range(60)]))
    assert set(dots[:, 1]) == set(range(60))


@pytest.mark.parametrize(("wanted", "words"), [(0, "0°"), (-5, "5°S"), (0.5, "0.5556°N")])
def test_titles_drop_the_noise_of_single_precision(wanted, words):
    lat = np.float32([-4.9999924, 7.6293945e-06, 0.55555725])
    figure = fit_to(rising(lat=lat, lon=np.arange(20.0))).plot(sel={"lat": wanted})
    assert figure.axes[0].get_title() == f"x, lat = {words}"


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        ({}, "surface_temperature"),
        ({"standard_name": "air_temperature"}, "air temperature"),
        ({"standard_name": "air_temperature", "long_name": "warmth"}, "warmth"),
    ],
)
def test_the_colour_bar_names_the_response_in_whole_words(attrs, words):
    response = rising("surface_temperature", attrs, lat=np.arange(4.0), lon=np.arange(9.0))
    label = fit_to(response).plot(at=1).axes[-1].get_ylabel()
    assert label.split() == f"effect on {words}".split()


def test_a_map_has_true_proportions_until_the_user_sets_others(caplog):
    figure, ax = plt.subplots()
    fit_to(rising(lat=np.arange(58.0, 63), lon=np.arange(20.0))).plot(ax=ax)
    assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(60)))
    ax.set_aspect(8)
    figure.draw_without_rendering()
    assert (ax.get_xlim(), ax.get_ylim()) == ((-0.5, 19.5), (57.5, 62.5))
    assert ax.bbox.height / ax.bbox.width == pytest.approx(8 * 5 / 20)
    assert not caplog.records


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_seasons_are_shown_on_the_same_day_of_their_months(calendar):
    days = xr.date_range("2001", periods=30, freq="12D", calendar=calendar).values
    terms = hsfd.Periodic("year", bandwidth=90)
    fit = rising(hour=np.arange(24.0)).hsbf.fit({"day": days}, dim="sample", terms=terms)
    texts = fit.plot(kind="curves").axes[0].get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["15 Jan", "15 Apr", "15 Jul", "15 Oct"]
