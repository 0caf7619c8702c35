"""The weights that coordinates imply."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from hsfd.spaces import L2


def weights_of(dim, labels, **attrs):
    like = xr.DataArray(np.ones(len(labels)), coords={dim: labels}, dims=dim)
    like[dim].attrs.update(attrs)
    return L2().measure(like).values


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 4],
        [9.0, 8.0, 5.0],
        np.uint8([9, 8, 5]),
        np.array(["2020-01-01", "2020-01-02", "2020-01-05"], "M8[s]"),
        pd.DatetimeIndex(["2020-01-01", "2020-01-02", "2020-01-05"], tz="Asia/Tokyo"),
        pd.to_timedelta([0, 24, 96], unit="h"),
        xr.date_range("2001-02-29", periods=5, calendar="360_day")[[0, 1, 4]],
    ],
)
def test_trapezoid(labels):
    assert_allclose(weights_of("x", labels), [0.5, 2, 1.5])


@pytest.mark.parametrize(
    ("dim", "labels", "attrs"),
    [
        ("x", ["a", "b"], {}),
        ("x", [False, True], {}),
        ("x", [7.5], {}),
        ("x", [3, 1, 2], {}),
        ("x", pd.CategoricalIndex([1, 5, 9]), {}),
        ("x", [1, 5, 9], {"cf_role": "timeseries_id"}),
        ("member", [1, 5, 9], {}),
    ],
)
def test_counting(dim, labels, attrs):
    assert_allclose(weights_of(dim, labels, **attrs), 1)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("dim", "attrs"), [("lat", {}), ("y", {"units": "degrees_north"})])
def test_latitude_bands_are_exact_up_to_float32_poles(dim, attrs, step):
    expected = np.diff(np.sin(np.deg2rad([-90, -60, 0, 45, 75, 90]))) / 2
    latitudes = np.float32([-90, -30, 30, 60, 90])
    assert_allclose(weights_of(dim, latitudes[::step], **attrs), expected[::step])


@pytest.mark.parametrize(
    "labels", [[350, 355, 0, 5], [0, 5, 350, 355], [170, 175, -180, -175], [270, 180, 90, 0]]
)
def test_longitudes_wrap(labels):
    assert_allclose(weights_of("lon", labels), 0.25)


def test_a_repeated_meridian_counts_once():
    assert_allclose(weights_of("lon", [0, 90, 180, 270, 360]), np.array([1, 2, 2, 2, 1]) / 8)


def test_curvilinear_areas_do_not_depend_on_where_the_pole_is():
    phi, lam = np.deg2rad(np.mgrid[40:-41:-2, -30:31:2])
    # Tilting by 80 degrees puts the pole and the dateline inside the grid.
    x, y, z, tilt = (
        np.cos(phi) * np.cos(lam),
        np.cos(phi) * np.sin(lam),
        np.sin(phi),
        np.deg2rad(80),
    )
    lat = np.rad2deg(np.arcsin((x * np.sin(tilt) + z * np.cos(tilt)).clip(-1, 1)))
    lon = np.rad2deg(np.arctan2(y, x * np.cos(tilt) - z * np.sin(tilt)))
    coords = {"lat": (("j", "i"), lat), "lon": (("i", "j"), lon.T)}
    f = xr.DataArray(phi, coords, ("j", "i"))
    expected = np.cos(phi) / np.cos(phi).sum()
    assert_allclose(L2().measure(f), expected, rtol=2e-3)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed too early")):
        lazy = L2().norm(f.chunk(20))
    assert_allclose(lazy, np.sqrt((expected * phi**2).sum()), rtol=1e-3)


def test_stations_with_positions_are_counted():
    f = xr.DataArray(np.ones(3), {"lat": ("s", [1, 30, 80]), "lon": ("s", [1, 2, 3])}, "s")
    assert_allclose(L2().measure(f), 1)


def test_given_weights_replace_every_rule():
    f = xr.DataArray(np.ones((2, 3)), coords={"lat": [0, 60], "x": [0, 10, 20]})
    given = xr.DataArray([2.0, 5.0], coords={"lat": [0, 60]})
    space = L2(weights=given)
    given[0] = 100
    assert_allclose(space.measure(f), [[2] * 3, [5] * 3])
    assert_allclose(space.inner(f, f), 21)
    with pytest.raises(ValueError, match="align dimension 'lat'"):
        space.norm(f.assign_coords(lat=[0, 61]))
