"""The weights that coordinates imply."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from hsfd.spaces.density import Density
from hsfd.spaces.l2 import L2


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


@pytest.mark.parametrize(
    ("dim", "labels"),
    [
        ("gauge", [1, 2, 3, 4]),
        ("StationID", [7.0, 9.0, 12.0]),
        ("sites", [2, 4, 8]),
        ("wmo", [10384, 10410, 10488, 10637]),
        ("tag", [3, 17, 18, 204]),
    ],
)
def test_sorted_identifiers_count_equally(dim, labels):
    assert_allclose(weights_of(dim, labels), 1)


@pytest.mark.parametrize(
    ("dim", "labels", "attrs"),
    [
        ("plev", [1000, 990, 500], {}),
        ("wavelength", [400, 401, 700], {}),
        ("model_level_number", [1, 2, 30], {}),
        ("channel", [400, 401, 700], {"units": "nm"}),
        ("strike", [1, 3, 6, 12, 24], {}),
        ("strike", [100.0, 100.5, 140.0], {}),
    ],
)
def test_uneven_axes_keep_the_trapezoid_rule(dim, labels, attrs):
    expected = np.abs(np.trapezoid(np.eye(len(labels)), labels))
    assert_allclose(weights_of(dim, labels, **attrs), expected)


def test_the_grid_of_a_density_is_never_taken_for_identifiers():
    f = xr.DataArray(np.ones(3), {"income": [100, 101, 140]})
    assert_allclose(Density("income").measure(f), [0.5, 20, 19.5])


def ocean(curvilinear):
    """Give a field with an island, a channel one cell wide and a belt of land."""
    lat, lon = np.meshgrid(np.arange(11.0, 70, 2), np.arange(-19.0, 20, 2), indexing="ij")
    values = np.ones(lat.shape)
    values[3, 3] = values[8:14, 5:9] = values[8:14, 10:15] = values[20:24] = np.nan
    coords = {"lat": ("lat", lat[:, 0]), "lon": ("lon", lon[0])}
    if curvilinear:
        coords = {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon + lat**2 / 200)}
    return xr.DataArray(values, coords, coords["lat"][0] if curvilinear else ("lat", "lon"))


def assert_areas_follow_latitude(field):
    weights = L2().measure(field).where(field.notnull())
    expected = (field * np.cos(np.deg2rad(field.lat))).transpose(*weights.dims)
    assert_allclose(weights / weights.sum(), expected / expected.sum(), rtol=0.1)


@pytest.mark.parametrize("curvilinear", [False, True])
@pytest.mark.parametrize("reset", [False, True])
def test_a_stacked_grid_keeps_its_areas(curvilinear, reset):
    field = ocean(curvilinear)
    cells = field.stack(cell=field.dims).dropna("cell")
    assert_areas_follow_latitude(cells.reset_index("cell") if reset else cells)


def test_stacking_changes_no_norm():
    coords = {"depth": [0, 5, 50], "lat": [60, 10, 0, -10, -20], "lon": [350, 0, 10]}
    field = xr.DataArray(np.random.default_rng(0).random((3, 5, 3)), coords)
    for f in (field, field.where(field > 0.3), xr.DataArray(field.values[0], dims=("y", "x"))):
        cells = f.stack(cell=f.dims).dropna("cell")
        assert_allclose(L2().norm(cells), L2().norm(f))


@pytest.mark.parametrize("placeholder", [0, -1, 45, -999, 1e20, np.nan])
def test_placeholders_over_land_leave_the_sea_alone(placeholder):
    field = ocean(curvilinear=True)
    blanked = {name: field[name].where(field.notnull(), placeholder) for name in ("lat", "lon")}
    assert_areas_follow_latitude(field.assign_coords({k: v.variable for k, v in blanked.items()}))


def test_true_positions_beat_nominal_axes_but_not_rotated_ones():
    field = ocean(curvilinear=True)
    j, i = np.linspace(-29, 29, 30), np.arange(20.0)
    north, east = {"units": "degrees_north"}, {"units": "degrees_east"}
    nominal = field.assign_coords(j=("j", j, north), i=("i", i, east))
    assert_areas_follow_latitude(nominal)
    pole = xr.Variable((), 0, {"grid_mapping_name": "rotated_latitude_longitude"})
    rows = L2().measure(nominal.assign_coords(pole=pole)).sum("i")
    assert_allclose(rows, np.cos(np.deg2rad(j)) / np.cos(np.deg2rad(j)).sum())


def test_positions_in_metres_are_plain_numbers():
    assert_allclose(weights_of("lat", [0, 20, 80], units="m"), [10, 40, 30])


@pytest.mark.parametrize(
    ("dim", "attrs", "is_axis"),
    [
        ("wave_buoy", {}, False),
        ("station", {"units": "-", "axis": "X"}, False),
        ("usaf", {}, False),
        ("station_depth", {}, True),
        ("distance_from_site", {}, True),
        ("level_number", {}, True),
    ],
)
def test_the_noun_of_a_name_tells_things_from_quantities(dim, attrs, is_axis):
    expected = [1, 50, 49] if is_axis else [1, 1, 1]
    assert_allclose(weights_of(dim, [41000.0, 41002, 41100], **attrs), expected)


def test_a_raster_is_in_degrees_if_its_grid_mapping_says_so():
    raster = xr.DataArray(np.ones((2, 2)), {"y": [60.0, 0], "x": [0.0, 10]})
    raster["spatial_ref"] = ((), 0, {"grid_mapping_name": "latitude_longitude"})
    assert_allclose(L2().measure(raster).sum("x"), [1 / 3, 2 / 3])


@pytest.mark.parametrize("west", [0, 200])
def test_a_reduced_gaussian_grid_shares_each_band_among_its_cells(west):
    sines, bands = np.polynomial.legendre.leggauss(32)
    counts = 20 + 4 * np.minimum(np.arange(32), np.arange(32)[::-1])
    lat = np.repeat(np.degrees(np.arcsin(sines)), counts)
    lon = np.concatenate([np.arange(count) * 360 / count for count in counts])
    areas = xr.DataArray(np.repeat(bands / counts, counts), dims="values")
    areas = areas.assign_coords(lat=("values", lat), lon=("values", lon))[lon >= west]
    assert_allclose(L2().measure(areas), areas / areas.sum(), rtol=0.01)


def test_an_unstructured_grid_has_the_areas_that_it_states():
    area = xr.Variable("cell", [1.0, 5.0, 2.0], {"standard_name": "cell_area"})
    like = xr.DataArray(np.ones(3), {"area": area}, "cell")
    assert_allclose(L2().measure(like), [1 / 8, 5 / 8, 2 / 8])


def test_dropped_rows_and_columns_do_not_enlarge_their_neighbours():
    caps = np.r_[-80:-55:5, 60:85:5]
    cosines = np.cos(np.radians(caps))
    assert_allclose(weights_of("lat", caps), cosines / cosines.sum())
    assert_allclose(weights_of("lon", np.r_[0:30:5, 100:130:5, 200:230:5]), 1 / 18)
