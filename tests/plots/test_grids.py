"""Rotated, projected and vertical grids are drawn as what they are."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

X = {"x": np.linspace(0, 1, 20)}
ROTATED = {
    "rlat": ("rlat", np.arange(-10.0, 11), {"standard_name": "grid_latitude"}),
    "rlon": ("rlon", np.arange(350.0, 371), {"standard_name": "grid_longitude"}),
}
POLE = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 40.0,
    "grid_north_pole_longitude": -170.0,
}


def fit_on(coords):
    grid = xr.Dataset(coords=coords)
    values = np.random.default_rng(0).normal(size=(20, *grid.sizes.values()))
    response = xr.DataArray(values, grid.coords, ("sample", *grid.sizes))
    return response.hsbf.fit(X, dim="sample", terms=hsfd.Linear())


def centres(ax):
    corners = ax.collections[0].get_coordinates()
    return (corners[1:, 1:] + corners[:-1, :-1]) / 2


def ticks(ax):
    return "".join(text.get_text() for text in ax.get_xticklabels() + ax.get_yticklabels())


def test_a_rotated_grid_is_drawn_where_its_pole_puts_it():
    ax = fit_on({**ROTATED, "crs": ((), 0, POLE)}).plot(at=1).axes[0]
    # The grid's prime meridian runs from its pole over the true pole, and so down 10°E.
    assert_allclose(centres(ax)[:, 10], np.c_[np.full(21, 10), np.arange(40, 61)], atol=0.02)
    assert centres(ax)[10, -1, 0] > 25


@pytest.mark.parametrize("turn", [0.0, 25.0])
def test_cartopy_agrees_on_where_a_rotated_grid_lies(turn):
    crs = pytest.importorskip("cartopy.crs")
    _, ax = plt.subplots(subplot_kw={"projection": crs.PlateCarree()})
    fit_on({**ROTATED, "crs": ((), 0, POLE | {"north_pole_grid_longitude": turn})}).plot(ax=ax)
    rotated = np.meshgrid(ROTATED["rlon"][1], ROTATED["rlat"][1])
    expected = crs.PlateCarree().transform_points(crs.RotatedPole(-170, 40, turn), *rotated)
    assert_allclose(centres(ax), expected[..., :2], atol=0.05)


def test_a_rotated_grid_without_its_pole_claims_no_true_position():
    ax = fit_on(ROTATED).plot(at=1).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("rotated longitude", "rotated latitude")
    assert not set("NSEW") & set(ticks(ax))


def test_a_rotated_grid_without_its_pole_is_refused_on_another_projection():
    crs = pytest.importorskip("cartopy.crs")
    fit_on(ROTATED).plot(ax=plt.figure().add_subplot(projection=crs.RotatedPole(-170, 40)))
    with pytest.raises(ValueError, match="decode_coords='all'"):
        fit_on(ROTATED).plot(ax=plt.figure().add_subplot(projection=crs.PlateCarree()))


@pytest.mark.parametrize("placeholder", [-1, np.nan, 1e20])
def test_placeholder_positions_over_land_leave_the_sea_in_place(placeholder):
    true = np.stack(np.meshgrid(np.arange(170.0, 190), np.arange(30.0, 42)), axis=-1)
    given = (true + 180) % 360 - 180
    given[3:8, 6:14] = given[9] = placeholder
    fit = fit_on({"lon": (("j", "i"), given[..., 0]), "lat": (("j", "i"), given[..., 1])})
    assert_allclose(centres(fit.plot(at=1).axes[0]) % 360, true)


@pytest.mark.parametrize(
    ("north", "attrs"), [((4e6, 4.001e6), {}), ((0, 80), {"units": "km"}), ((-2e5, 0), {})]
)
def test_lengths_named_lat_and_lon_are_drawn_as_lengths(north, attrs):
    lon, lat = np.linspace(0, 100, 11), np.linspace(*north, 9)
    ax = fit_on({"lon": ("lon", lon, attrs), "lat": ("lat", lat, attrs)}).plot(at=1).axes[0]
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 100), north)
    assert "°" not in ticks(ax)
    assert ax.get_aspect() == (1 if attrs else "auto")


@pytest.mark.parametrize(
    ("name", "attrs", "down"),
    [
        ("level", {"units": "Pa"}, True),
        ("level", {"units": "dbar"}, True),
        ("z", {"positive": "DOWN"}, True),
        ("depth", {"units": "m"}, True),
        ("depth", {"positive": "up"}, False),
        ("height", {"units": "m"}, False),
    ],
)
def test_pressure_and_depth_point_down(name, attrs, down):
    vertical = {name: (name, [1000, 850, 500, 200], attrs)}
    fit = fit_on(vertical)
    heat, profiles = fit.plot(kind="heatmap").axes[0], fit.plot().axes[0]
    section = fit_on({**vertical, "lat": np.arange(12.0)}).plot(at=1).axes[0]
    assert [ax.yaxis_inverted() for ax in (heat, profiles, section)] == [down] * 3
    line = fit.plot(kind="curves", at=1).axes[0].lines[0]
    drawn = line.get_xdata() if down else line.get_ydata()
    assert_allclose(drawn, fit.components["x"].sel(x=1).sortby(name))


def test_labels_of_numpys_string_type_are_drawn_and_selected():
    fit = fit_on({"site": np.array(["a", "b", "c"], np.dtypes.StringDType())})
    legend = fit.plot(sel={"site": ["c", "a"]}).axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["c", "a"]


def test_indexes_that_are_not_pandas_are_drawn(index_points):
    ranged = xr.Coordinates.from_xindex(xr.indexes.RangeIndex.arange(0.0, 5, 0.5, dim="u"))
    assert fit_on(ranged).plot(sel={"u": slice(1, 3)}).axes[0].get_xlim() == (1, 3)
    places = xr.Dataset(coords={"lat": ("site", [1.0, 2, 3]), "lon": ("site", [5.0, 4, 6])})
    fit = fit_on(index_points(places, ["lat", "lon"]).coords)
    assert len(fit.plot().axes[0].get_legend().get_texts()) == 3
