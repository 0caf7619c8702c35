import dask
import numpy as np
import pytest
import xarray as xr
from scipy import stats

from hsfd.prepare.densities import to_density
from hsfd.spaces.density import Density


def draws(values):
    return xr.DataArray(np.atleast_2d(values), dims=("group", "draw"), name="wind")


@pytest.mark.parametrize("bandwidth", [0.4, None])
def test_the_interior_is_the_plain_kernel_estimate(bandwidth):
    values, grid = np.random.default_rng(0).normal(size=300), np.linspace(-8, 8, 201)
    spread = bandwidth or 0.9 * min(values.std(), stats.iqr(values) / 1.34) * 300**-0.2
    plain = stats.norm.pdf(grid[:, None], values, spread).mean(axis=1)
    density = to_density(draws(values), "draw", grid=grid, bandwidth=bandwidth)
    np.testing.assert_allclose(density[0], plain, atol=0.012)


@pytest.mark.parametrize(
    ("truth", "dry", "threshold"),
    [(stats.gamma(0.7, 0, 5), 0.7, 8), (stats.poisson(0.6), 0, 1.5), (stats.lognorm(2), 0, 20)],
)
def test_the_mean_and_the_tail_are_kept(truth, dry, threshold):
    values = truth.ppf((np.arange(4000) + 0.5) / 4000)
    values = np.r_[values, np.zeros(int(4000 * dry / (1 - dry)))]
    density = to_density(draws(values), "draw")[0]
    tail = 1 - np.interp(threshold, density.u, density.cumulative_integrate("u"))
    assert tail == pytest.approx((1 - dry) * truth.sf(threshold), rel=0.08)
    assert (density * density.u).integrate("u") == pytest.approx(values.mean(), rel=0.01)


def test_a_wide_row_gives_a_narrow_one_no_extremes():
    values = stats.norm.ppf((np.arange(2000) + 0.5) / 2000) * np.array([[1], [10]])
    density = to_density(draws(values), "draw")[0]
    assert density.where(abs(density.u) > 6, 0).integrate("u") < 2e-4


@pytest.mark.parametrize("truth", [stats.expon(), stats.lognorm(0.8), stats.gumbel_r(), stats.t(4)])
def test_the_log_ratio_mean_of_many_rows_has_the_tail(truth):
    values = truth.rvs((300, 200), np.random.default_rng(0))
    mean = Density("u").mean(to_density(draws(values), "draw"), "group")
    tails = 1 - np.interp(truth.isf([0.05, 0.01]), mean.u, mean.cumulative_integrate("u"))
    np.testing.assert_allclose(tails, [0.05, 0.01], rtol=0.3)


def test_a_small_mode_stays_where_it_is():
    values = np.r_[stats.norm.ppf(np.linspace(0.001, 0.999, 980)), np.linspace(19, 21, 20)]
    density = to_density(draws(values), "draw", grid=np.linspace(-5, 30, 141))[0]
    assert density.sel(u=slice(17, 23)).integrate("u") == pytest.approx(0.02, rel=0.05)


@pytest.mark.filterwarnings("error")
def test_an_atom_on_an_end_is_kept_in_single_precision():
    values = np.r_[np.full(500, 0.7), np.linspace(0.7, 2, 500)].astype("float32")
    density = to_density(draws(values), "draw", grid=np.linspace(0.7, 2, 53))[0]
    assert (density * density.u).integrate("u") == pytest.approx(values.mean(), rel=1e-3)


@pytest.mark.parametrize("grid", [None, 7, np.geomspace(1, 2000, 40) - 1])
def test_awkward_samples_give_positive_densities(grid):
    values = np.random.default_rng(0).exponential(size=(5, 40))
    values[0], values[1, 1:], values[2, 0], values[3, :35], values[4] = 2, np.nan, 1000, 0, np.nan
    density = to_density(draws(values).astype("float32"), "draw", grid=grid)
    assert density[4].isnull().all()
    assert (density[:4] > 0).all()
    np.testing.assert_allclose(density[:4].integrate("u"), 1)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e6)])
def test_units_do_not_matter(scale, shift):
    da = draws(np.random.default_rng(0).integers(50, size=(3, 80)))
    moved = to_density(da * scale + shift, "draw")
    np.testing.assert_allclose(moved * scale, to_density(da, "draw"), rtol=1e-6)


def test_chunked_equals_in_memory():
    da = draws(np.random.default_rng(0).random((3, 5000))).assign_attrs(units="m/s").T
    da[:2000, 0] = np.nan
    grid, chunked = np.linspace(0, 1, 30), da.chunk(draw=700, group=2)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        lazy = to_density(chunked, "draw", grid=grid)
    assert (lazy.dims, lazy.u.units) == (("group", "u"), "m/s")
    xr.testing.assert_allclose(lazy.compute(), to_density(da, "draw", grid=grid))
    xr.testing.assert_allclose(to_density(chunked[:, 0], "draw"), to_density(da[:, 0], "draw"))


def test_samples_outside_the_grid_are_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="'wind' has samples outside.*means and tails") as caught:
        density = to_density(draws([0.2, 0.4, 7]), "draw", grid=[0, 0.5, 1])
    assert caught[0].filename == __file__
    xr.testing.assert_allclose(density, to_density(draws([0.2, 0.4]), "draw", grid=[0, 0.5, 1]))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, 1], {}, "two distinct values"),
        ([np.nan, np.nan], {}, "two distinct values"),
        ([1, np.inf], {}, "'wind' has an infinite value"),
        ([1, np.inf], {"grid": [0, 1]}, "'wind' has an infinite value"),
        ([0, 1], {"grid": [1, 0]}, "ascending"),
        ([0, 1], {"bandwidth": -1}, "positive"),
        ([0, 1], {"bandwidth": 1e-5}, "finer grid"),
    ],
)
def test_errors_name_the_cause(values, options, message):
    with pytest.raises(ValueError, match=message):
        to_density(draws(values), "draw", **options)


def test_packed_samples_are_decoded():
    packed = draws(np.arange(50, dtype="int16")).assign_attrs(scale_factor=0.5, add_offset=10.0)
    assert to_density(packed, "draw").u[[0, -1]].values.tolist() == [10, 34.5]


@pytest.mark.parametrize("where", ["attrs", "encoding"])
def test_stamps_with_bounds_stay_ambiguous(where):
    months = xr.date_range("2000-02", periods=40, freq="MS")
    da = draws(np.random.default_rng(0).random((40, 30))).assign_coords(group=months)
    getattr(da.group, where)["bounds"] = "time_bnds"
    x = xr.DataArray(np.arange(40.0), {"group": months})
    with pytest.raises(ValueError, match="stamps="):
        to_density(da, "draw").hsbf.fit({"x": x}, space="density", align="month")
    assert "bounds" in getattr(da.group, where)
