import dask
import numpy as np
import pytest
import xarray as xr
from scipy import stats

from hsfd.prepare import to_density


def draws(values):
    return xr.DataArray(np.atleast_2d(values), dims=("group", "draw"), name="wind")


@pytest.mark.parametrize("bandwidth", [0.4, None])
def test_the_interior_is_the_plain_kernel_estimate(bandwidth):
    values, grid = np.random.default_rng(0).normal(size=300), np.linspace(-8, 8, 201)
    spread = bandwidth or 0.9 * min(values.std(), stats.iqr(values) / 1.34) * 300**-0.2
    plain = stats.norm.pdf(grid[:, None], values, spread).mean(axis=1)
    density = to_density(draws(values), "draw", grid=grid, bandwidth=bandwidth)
    np.testing.assert_allclose(density[0], 0.995 * plain + 0.005 / 16, atol=1e-3)


@pytest.mark.parametrize("truth", [stats.uniform(), stats.truncexpon(3, scale=1 / 3)])
def test_the_boundaries_are_unbiased(truth):
    values = truth.ppf((np.arange(5000) + 0.5) / 5000)
    density = to_density(draws(values), "draw", grid=np.linspace(0, 1, 51), bandwidth=0.05)
    np.testing.assert_allclose(density[0], 0.995 * truth.pdf(density.u) + 0.005, rtol=0.025)


@pytest.mark.parametrize("grid", [None, 7, np.geomspace(1, 2000, 40) - 1])
def test_awkward_samples_give_positive_densities(grid):
    values = np.random.default_rng(0).exponential(size=(5, 40))
    values[0], values[1, 1:], values[2, 0], values[3, :35], values[4] = 2, np.nan, 1000, 0, np.nan
    density = to_density(draws(values).astype("float32"), "draw", grid=grid)
    assert density[4].isnull().all()
    assert (density[:4] >= 0.0049 / np.ptp(density.u.values)).all()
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
    with pytest.warns(UserWarning, match="'wind' has samples outside"):
        density = to_density(draws([0.2, 0.4, 7]), "draw", grid=[0, 0.5, 1])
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
