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


def test_a_grid_with_room_has_a_dot_in_every_significant_cell():
    lat, lon = np.arange(-32.0, 33, 4), np.arange(30.0, 290, 4)
    ax, dots = stippled(rising(lat=lat, lon=lon), at=1)
    assert set(map(tuple, dots)) == {(x, y) for x in lon for y in lat}
    assert ax.figure.get_supxlabel().startswith("Dots:")


def test_a_fine_grid_is_hatched_over_exactly_its_significant_cells():
    response = rising(lat=np.linspace(-5, 5, 6), lon=np.linspace(0, 359, 432))
    patches = (response.lon // 50 + response.lat // 4) % 2
    response = response - xr.DataArray(X["x"], dims="sample") * patches
    inference = fit_to(response).infer(response, X)
    ax, band = inference.plot(at=1).axes[0], inference.band("x").sel(x=1, method="nearest")
    centres = np.stack(np.meshgrid(response.lon, response.lat), axis=-1).reshape(-1, 2)
    paths = [path for c in ax.collections if c.get_hatch() for path in c.get_paths()]
    hatched = np.any([path.contains_points(centres) for path in paths], axis=0)
    assert 0.3 < hatched.mean() < 0.7
    np.testing.assert_array_equal(hatched, ((band.lower > 0) | (band.upper < 0)).values.ravel())
    assert ax.figure.get_supxlabel().startswith("Hatching:")


def test_no_dot_hides_under_the_frame():
    ax, dots = stippled(rising(hour=np.arange(24.0)), kind="heatmap")
    assert len(set(dots[:, 1])) == 24
    assert ax.get_ylim()[0] < dots[:, 1].min() < dots[:, 1].max() < ax.get_ylim()[1]


def test_stippling_skips_no_label():
    _, dots = stippled(rising(station=[f"s{k}" for k in range(60)]), kind="heatmap")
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
