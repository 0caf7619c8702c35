"""A reopened fit equals the saved one."""

import datetime as dt
from decimal import Decimal

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd
from hsfd.sbf.grids import Line

GIVEN = hsfd.Smooth(0.8, degree=1)


@pytest.mark.parametrize(
    "space",
    [
        "l2",
        hsfd.L2(weights=xr.DataArray([1.0, 3.0], {"lat": np.float32([50, 40])})),
        hsfd.L2("lon", weights=[1.0, 2.0, 3.0]),
        hsfd.Sobolev("lon", order=2),
        hsfd.Density(["lon", "lat"]),
        hsfd.Density("lon", metric="euclidean"),
        hsfd.Simplex("lon", total=100, zeros=0.1),
        hsfd.Simplex("lat", metric="euclidean"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("chunks", [None, 2])
def test_spaces(small, round_trip, space, chunks):
    da, X = small
    fit = da.hsbf.fit(X, space=space, terms=GIVEN)
    if chunks is None:
        plain = round_trip(fit, X)
        xr.testing.assert_equal(plain.component_x, fit.components["x"])
    else:
        round_trip(fit, X, chunks=chunks)


def test_quantiles_and_scalars(small, round_trip):
    da, X = small
    quantiles = da.quantile([0.1, 0.5, 0.9], "lon")
    round_trip(quantiles.hsbf.fit(X, space=hsfd.Quantiles("quantile"), terms=GIVEN), X)
    round_trip(da[:, 0, 0].hsbf.fit(X, terms=GIVEN), X)
    round_trip(da[:, 0, 0].chunk().hsbf.fit(X, terms=GIVEN, compute=False), X, chunks="auto")


def test_every_term_with_a_search_weights_and_iteration(small, round_trip):
    da, X = small
    X |= {"season": da.time, "trend": da.time, "g": np.tile(["a", "b"], 30), "w": X["x"][::-1]}
    terms = {
        "x": hsfd.Smooth([0.5, 0.9], by="g", kernel="biweight"),
        "z": hsfd.Smooth(2.0, degree=0, by="w", grid=7),
        "season": hsfd.Periodic("year", pd.Timedelta("90D")),
        "trend": hsfd.Linear(),
        ("x", "season"): hsfd.Interaction((0.6, 150)),
    }
    options = {"weights": np.arange(60.0), "cv": 3, "solver": hsfd.Backfitting(tol=1e-6)}
    plain = round_trip(da.hsbf.fit(X, terms=terms, align="day", **options), X)
    assert plain.component_x_season.dims[2:] == ("lon", "lat")
    assert plain.trend.dtype.kind == "M"
    np.testing.assert_array_equal(plain.sample_weights, np.arange(60.0))


def test_functional_predictor(small, round_trip):
    da, X = small
    rng = np.random.default_rng(1)
    curves = xr.DataArray(rng.uniform(1, 2, (60, 4)), {"time": da.time, "lon": [1, 2, 3, 5]})
    X = {"x": X["x"], "c": curves.assign_coords(height=2)}
    terms = {"x": GIVEN, "c": hsfd.Functional(2, space="density")}
    plain = round_trip(da.hsbf.fit(X, terms=terms), X)
    assert "height" not in plain.intercept.coords


def test_stretched_grid(small, round_trip):
    da, X = small
    X = {"x": np.append(X["x"][:-1], 500)}
    fit = da.hsbf.fit(X)
    grid = fit.effects[0].axes[0].grid
    assert isinstance(grid, Line)
    assert grid.transform is not None
    round_trip(fit, X)


@pytest.mark.parametrize(
    ("calendar", "bandwidth", "bounds"),
    [
        ("standard", pd.Timedelta("200D"), (pd.Timestamp("2000-01-01"), "2003-01-01")),
        ("standard", dt.timedelta(200), (dt.date(2000, 1, 1), dt.datetime(2003, 1, 1, 6))),
        ("standard", np.timedelta64(200, "D"), np.array(["2000", "2003"], "datetime64[D]")),
        ("360_day", "200D", (cftime.Datetime360Day(2000, 2, 30), "2003-01-01")),
        ("noleap", 200, None),
    ],
)
def test_trends(small, round_trip, calendar, bandwidth, bounds):
    da, X = small
    time = xr.date_range("2001", periods=60, freq="10D", calendar=calendar)
    da = da.assign_coords(time=time)
    X = {"time": da.time, "wave": da.time}
    terms = {
        "time": hsfd.Smooth(bandwidth, bounds=bounds),
        "wave": hsfd.Periodic(pd.Timedelta("70D"), 30),
    }
    round_trip(da.hsbf.fit(X, terms=terms, weights=np.ones(60)), X)


@pytest.mark.parametrize(
    "levels",
    [
        [True, False],
        [3, 10**12],
        [0.5, 1.5],
        ["", "β/γ", "a b"],  # noqa: RUF001
        [1, "1", 2.5],
        [b"a", b"b"],
        [Decimal("0.1"), Decimal("0.2")],
        [pd.Interval(0, 1), pd.Interval(1, 2)],
    ],
    ids=str,
)
def test_levels(small, round_trip, levels):
    da, _ = small
    X = {"g": pd.Categorical((levels * 30)[:60])}
    round_trip(da.hsbf.fit(X, terms={"g": hsfd.Categorical()}), X)


def test_log_ratios_beyond_the_range_of_exp(round_trip):
    x = np.linspace(0, 1, 40)
    logs = np.outer(x - 0.5, [-600, 0, 600])
    da = xr.DataArray(np.exp(logs), dims=("sample", "part"))
    terms = hsfd.Smooth(0.8, degree=1, bounds=(-2, 3))
    fit = da.hsbf.fit({"x": x}, space="simplex", terms=terms)
    assert np.abs(fit.coefficients).max() > 1000
    round_trip(fit, {"x": x})


@pytest.mark.parametrize(
    "names",
    [
        ("wind m/s", "wind m s", "a/b", "a b"),
        ("2m", "温度", "широта", "e\u0301"),
        ("intercept", "hsfd_description", "component_intercept", "selection"),
        ("string1", "string2", "string5", "lat"),
        ("x" * 300, "x" * 301, " ", "_"),
    ],
    ids=lambda names: names[0][:9],
)
def test_names(small, round_trip, names):
    da, X = small
    X = dict(zip(names[:2], X.values(), strict=True))
    da = da.rename(lon=names[2], lat=names[3]).rename("a name/with\tall")
    da = da.assign_coords(run="first")
    round_trip(da.hsbf.fit(X, terms=hsfd.Smooth([2.0, 3.0], degree=1)), X)


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
        pd.date_range("2020-03-28", periods=3, tz=dt.timezone(dt.timedelta(hours=-3))),
        pd.CategoricalIndex(["b", "a", "c"], ["c", "unused", "b", "a"], ordered=True),
        pd.CategoricalIndex(pd.cut([1, 2, 3], 3)),
        pd.interval_range(0.0, 3.0),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.Index([1, 2, 5], dtype="Int64"),
        pd.Index(["a ", "b", "温度"]),
        np.array(["", "", ""]),
        np.array(["a", "bc", "温度"], np.dtypes.StringDType()),
        pd.date_range("2020", periods=3, freq="1001ns"),
        xr.date_range("2000", periods=3, freq="1500us", calendar="noleap"),
        pd.to_timedelta([1, 2, 5], "h"),
        np.array(["1900", "2000", "2100"], "datetime64[s]"),
        xr.date_range("2000-02-28", periods=3, calendar="360_day"),
        np.array([1, "a", None], object),
        np.array([b"a", b"bc", b"d"]),
        np.array(["a\0b", "", "é"]),
        np.array([1, 2, 2**63 + 1], np.uint64),
        np.array([1, 2, 3], ">f4"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels(small, round_trip, labels):
    da, X = small
    da = da.assign_coords(lon=labels)
    if not da.identical(da.copy()):
        pytest.skip("this xarray cannot compare such labels")
    round_trip(da.hsbf.fit(X, terms=GIVEN), X)


def test_dimensions_that_are_not_strings(small, round_trip):
    da, X = small
    labels = {"code": xr.Variable((("a", 1),), [4, 5])}
    da = xr.DataArray(da.data, labels, (2.5, 0, ("a", 1)), name=("t", 2))
    round_trip(da.hsbf.fit(X, terms=GIVEN, weights=np.ones(60)), X)


def test_multi_indexes(small, round_trip):
    da, X = small
    da = da.stack(cell=["lon", "lat"]).drop_vars("time")
    da = da.assign_coords(a=("time", np.arange(60) // 2), b=("time", ["u", "v"] * 30))
    round_trip(da.set_index(time=["a", "b"]).hsbf.fit(X, terms=GIVEN, weights=np.ones(60)), X)


def test_a_stacked_grid_keeps_the_levels_that_it_does_not_use(small, round_trip, tmp_path):
    da, X = small
    da = xr.concat([da, da.assign_coords(lat=np.float32([35, 0]))], "lat")
    da = da.stack(cell=["lat", "lon"]).isel(cell=[0, 1, 2, 3, 4, 9, 10, 11])
    fit = da.hsbf.fit(X, terms=GIVEN)
    round_trip(fit, X)
    assert hsfd.open_fit(tmp_path / "fit.nc").mse(da, X) == fit.mse(da, X)


def test_a_point_index(small, round_trip, index_points):
    da, X = small
    da = da.assign_coords(a=("lon", [1.0, 2, 3]), b=("lon", [5.0, 4, 6]))
    round_trip(index_points(da, ["a", "b"]).hsbf.fit(X, terms=GIVEN), X)


def test_a_nested_factor(small, round_trip):
    da, X = small
    X = {"x": X["x"], "day": (np.arange(60) % 4).astype(str), "rest": np.arange(60) % 4 > 1}
    round_trip(da.hsbf.fit(X, terms={"x": hsfd.Smooth(0.8, by="rest")}), X)


def test_plain_xarray_sees_units_and_coordinates_but_no_packing(small, round_trip):
    da, X = small
    odd = {"flag": True, "none": None, "tree": {"a": [1]}, "one": ["a"], "scale_factor": 9.0}
    da = da.assign_coords(
        depth=(("lat", "lon"), np.arange(6.0).reshape(2, 3), {"units": "m", **odd}),
        land=("lon", [True, False, True]),
        height=2.0,
        run="first",
        start=np.datetime64("2001-02-03T04", "s"),
        x=7,
    )
    da.encoding = da.depth.encoding = {"dtype": "int16", "scale_factor": 50.0}
    da[:, 0, 0] = np.nan
    fit = da.hsbf.fit(X, terms=GIVEN)
    plain = round_trip(fit, X)
    assert plain.attrs["hsfd_format_version"] == 2
    assert plain.component_x.attrs["units"] == plain.intercept.attrs["units"] == "K"
    assert plain.component_x.attrs["bandwidth"] == 0.8
    assert {"depth", "land", "height", "run", "start"} <= set(plain.intercept.coords)
    np.testing.assert_array_equal(plain.depth, da.depth)
    np.testing.assert_allclose(plain.intercept, da.mean("time"), rtol=1e-12)


def test_a_label_that_cannot_be_saved_is_named(small, tmp_path):
    da, X = small
    fit = da.assign_coords(owner=("lat", [object(), object()])).hsbf.fit(X, terms=GIVEN)
    with pytest.raises(TypeError, match="'owner'.*type object"):
        fit.to_netcdf(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())
