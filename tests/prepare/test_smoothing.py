import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import softmax

from hsfd.prepare.smoothing import smooth


def brute_force(x, y, grid, candidates):
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]

    def estimate(at, x, y, h):
        return softmax(-0.5 * ((x - at) / (h / 2)) ** 2) @ y

    def error(h):
        rest = [(np.delete(x, i), np.delete(y, i)) for i in range(x.size)]
        return sum((y[i] - estimate(x[i], *rest[i], h)) ** 2 for i in range(x.size))

    best = min(candidates, key=error)
    return [estimate(at, x, y, best) if x.min() <= at <= x.max() else np.nan for at in grid]


@pytest.fixture
def curves():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 150)
    values = np.sin(x) + np.array([[0], [0.1], [0.5], [3]]) * rng.normal(size=(4, 150))
    return xr.DataArray(values, {"x": x}, ("curve", "x"), name="load", attrs={"units": "MW"})


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("candidates", [[0.01], [3, 0.01, 0.1, 0.3, 1]])
def test_each_curve_equals_brute_force(curves, gaps, candidates):
    if gaps:
        curves = curves.where(abs(curves.x - 2 * curves.curve) > 1.5)
    grid = np.linspace(-1, 11, 140)
    expected = [brute_force(curves.x.values, y, grid, candidates) for y in curves.values]
    np.testing.assert_allclose(
        smooth(curves, "x", grid=grid, bandwidth=candidates), expected, atol=1e-9
    )


@pytest.mark.parametrize("gaps", [False, True])
def test_long_even_curves_equal_brute_force(gaps):
    x, candidates = np.linspace(5, 9, 420), [0.16, 0.4, 1, 3]
    noise = np.random.default_rng(0).normal(size=(3, 420))
    values = np.sin(2 * x) + np.array([[0.1], [1], [5]]) * noise
    if gaps:
        values[:, 100:220] = values[:, 221:340] = np.nan
    expected = [brute_force(x, y, x, candidates) for y in values]
    result = smooth(xr.DataArray(values, {"x": x}, ("curve", "x")), "x", bandwidth=candidates)
    np.testing.assert_allclose(result, expected, atol=1e-9)


def test_default_candidates_remove_noise_and_spare_clean_curves(curves):
    error = np.sqrt(((smooth(curves, "x") - np.sin(curves.x)) ** 2).mean("x"))
    assert error[0] < 0.02
    assert error[2] < 0.25


def test_a_curve_is_smoothed_alike_whatever_it_comes_with():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 150).round(1)
    values = np.sin(x) + rng.random((900, 1)) * rng.normal(size=(900, 150))
    values[::2, 7] = np.nan
    da = xr.DataArray(values, {"x": x}, ("curve", "x"))
    together = smooth(da, "x", grid=40)
    own = smooth(da.assign_coords(z=da.x.broadcast_like(da)), "x", "z", grid=40)
    np.testing.assert_allclose(own, together, atol=1e-6)
    for row in 0, 1, 898, 899:
        np.testing.assert_allclose(smooth(da[row], "x", grid=40), together[row], atol=1e-6)


@pytest.mark.parametrize("chunked", [False, True])
def test_each_curve_may_have_its_own_points(chunked):
    z = np.array([[5, 0, np.nan, 2, 2, 9], [4, 3, 6, np.nan, np.nan, np.nan]])
    da = xr.DataArray(1 + 2 * z, {"z": (("cast", "level"), z)}, ("cast", "level"))
    result = smooth(da.chunk(level=2) if chunked else da, "level", "z", grid=10)
    expected = [1 + 2 * np.arange(10), [np.nan] * 3 + [7, 9, 11, 13] + [np.nan] * 3]
    assert result.dims == ("cast", "z")
    np.testing.assert_allclose(result, expected)


def test_sparse_and_empty_curves():
    da = xr.DataArray([[np.nan] * 3, [np.nan, 2, np.nan], [5, 5, 5]], dims=("curve", "x"))
    np.testing.assert_array_equal(smooth(da, "x", grid=3), da)


@pytest.mark.parametrize(
    "axis",
    [
        pd.date_range("2001-02-25", periods=9),
        pd.date_range("2001-02-25", periods=9, tz="Asia/Tokyo"),
        xr.date_range("2001-02-25", periods=9, calendar="360_day"),
        pd.to_timedelta(range(9), "D"),
    ],
)
def test_times_are_measured_in_days(axis):
    values = np.arange(9.0) ** 2
    expected = brute_force(np.arange(9), values, [0, 4, 8], [2])
    for grid in 3, axis[::4]:
        result = smooth(xr.DataArray(values, {"t": axis}), "t", grid=grid, bandwidth="48h")
        np.testing.assert_allclose(result, expected)
        assert list(result.get_index("t")) == list(axis[::4])


def test_chunked_equals_in_memory(curves):
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        lazy = smooth(curves.T.chunk(x=40, curve=3), "x", grid=20)
    assert (lazy.dims, lazy.name, lazy.attrs) == (("x", "curve"), "load", {"units": "MW"})
    xr.testing.assert_allclose(lazy.compute(), smooth(curves, "x", grid=20).T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": "y"}, "'y' is not a dimension"),
        ({"dim": "x", "bandwidth": [1, 0]}, "positive"),
        ({"dim": "x", "bandwidth": "2D"}, "units of 'x'"),
        ({"dim": "x", "grid": 10**9}, "1,000,000"),
        ({"dim": "x", "grid": [0, np.nan]}, "'grid' has a missing"),
    ],
)
def test_errors_name_the_cause(curves, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smooth(curves, **options)


def test_infinite_values_are_refused(curves):
    with pytest.raises(ValueError, match="'load' has an infinite value"):
        smooth(curves.where(curves.x < 9, np.inf), "x")


def test_large_file_opened_without_chunks_stays_lazy(curves, tmp_path, monkeypatch):
    monkeypatch.setattr("hsfd.budgets.LOAD_BYTES", 0)
    curves.to_netcdf(tmp_path / "curves.nc")
    with xr.open_dataarray(tmp_path / "curves.nc") as stored:
        lazy, loaded = smooth(stored, "x"), smooth(curves, "x")
        assert lazy.chunks is not None
        assert loaded.chunks is None
        xr.testing.assert_allclose(lazy, loaded)


@pytest.mark.realdata
def test_electricity_gives_the_published_error_of_the_linear_model(data_dir):
    load, *weather = (
        pd.read_excel(data_dir / "paper" / f"{name}.xlsx", index_col=0).to_numpy()
        for name in ("electricity", "temperature", "cloudiness")
    )
    curves = smooth(
        xr.DataArray(load, {"u": np.linspace(0, 1, 24)}, ("u", "month")),
        "u",
        grid=277,
        bandwidth=1 / 24 + 0.002,
    )
    design = np.column_stack([np.ones(108), *weather])
    hat = design @ np.linalg.pinv(design)
    left_out = (curves - curves.values @ hat) / (1 - np.diag(hat))
    assert float((left_out**2).integrate("u").mean()) == pytest.approx(704.90, abs=0.15)


def test_times_of_each_curve_are_smoothed_onto_common_times():
    rng = np.random.default_rng(0)
    hours = np.c_[np.zeros(3), rng.uniform(0, 48, (3, 10)), np.full(3, 48)].round(2)
    start = np.datetime64("2021-03-01", "ns")
    when = start + (hours * 3600).round().astype("timedelta64[s]")
    when[1, 4] = np.datetime64("NaT", "ns")
    slopes = np.array([[1.0], [-2.0], [0.5]])
    da = xr.DataArray(slopes * hours, {"when": (("buoy", "report"), when)}, ("buoy", "report"))
    found = smooth(da, "report", coord="when", grid=5)
    np.testing.assert_array_equal(found.when, start + np.arange(5) * np.timedelta64(12, "h"))
    np.testing.assert_allclose(found, slopes * [0, 12, 24, 36, 48], atol=1e-6)


@pytest.mark.parametrize("timed", [False, True])
def test_a_bandwidth_gives_kernel_means_over_each_curves_own_points(timed):
    rng = np.random.default_rng(1)
    points = np.c_[np.zeros(4), rng.integers(1, 100, (4, 13)), np.full(4, 100)]
    values, grid = rng.normal(size=points.shape), np.linspace(0, 100, 6)
    values[2, 5] = np.nan
    weights = np.exp(-0.5 * ((points[..., None] - grid) / 9) ** 2) * ~np.isnan(values)[..., None]
    expected = np.nansum(weights * values[..., None], axis=1) / weights.sum(axis=1)
    if timed:
        points = np.datetime64("2021-03-01", "ns") + points.astype("timedelta64[h]")
    da = xr.DataArray(values, {"at": (("cast", "level"), points)}, ("cast", "level"))
    for source in (da, da.chunk(cast=3, level=4)):
        found = smooth(source, "level", coord="at", grid=6, bandwidth="18h" if timed else 18)
        np.testing.assert_allclose(found, expected, atol=1e-9)
