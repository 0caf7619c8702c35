"""What a fit makes of its response's coordinates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

N = 40
X = {"x": np.linspace(0, 1, N)}
LINE = hsfd.Linear()


def noise(*shape):
    return np.random.default_rng(0).normal(size=(N, *shape))


@pytest.mark.parametrize("space", [hsfd.L2(), hsfd.Sobolev("u"), hsfd.Quantiles("u")], ids=repr)
def test_an_offset_is_its_own_root_mean_squared_error(space):
    values = X["x"][:, None, None] + np.zeros((4, 1)) + np.arange(3.0)
    values[:, 0] = np.nan
    da = xr.DataArray(values, {"u": [0.25, 0.3, 0.75]}, ("s", "site", "u"))
    assert da.hsbf.fit(X, dim="s", space=space, terms=LINE).mse(da + 3, X) == pytest.approx(9)
    half = np.arange(N) % 2
    shifted = da + xr.DataArray(3 * half, dims="s")
    options = {"dim": "s", "space": space}
    assert_allclose(shifted.hsbf.cross_validate(X, half, terms=LINE, **options).error, 9)
    line = hsfd.Smooth(5, degree=1, bounds=(0, 1))
    tuned = shifted.hsbf.fit(X, cv=half, terms=line, **options)
    assert_allclose(tuned.selection.cv_error, 9, rtol=1e-3)


def test_a_gap_does_not_lower_a_sample_s_error():
    half = np.arange(N) % 2
    da = xr.DataArray(2.0 * half[:, None] + np.zeros(6), dims=("s", "site"))
    da[5, :4] = np.nan
    assert_allclose(da.hsbf.cross_validate(X, half, dim="s", method="mean").error, 4)


@pytest.mark.parametrize("ordered", [True, False])
def test_curves_at_their_own_points_are_refused(ordered):
    depth = np.abs(noise(8)).cumsum(axis=1) if ordered else np.abs(noise(8))
    depth[::3, -2:] = np.nan
    da = xr.DataArray(noise(8), {"depth": (("cast", "k"), depth)}, ("cast", "k"))
    with pytest.raises(ValueError, match=r"smooth\('k', coord='depth'\)"):
        da.hsbf.fit(X, dim="cast")
    fit = da.drop_vars("depth").hsbf.fit(X, dim="cast", terms=LINE)
    with pytest.raises(ValueError, match="own points"):
        fit.mse(da, X)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020", periods=N * 8, freq="3h").values.reshape(N, 8),
        np.arange(N * 8).reshape(N, 8),
        np.tile(np.arange(8.0), (N, 1)),
        noise(8),
    ],
    ids=["times", "a clock", "shared", "a covariate"],
)
def test_other_coordinates_over_samples_and_domain_are_accepted(values):
    coords = {"hour": np.arange(8), "pressure": (("day", "hour"), values)}
    da = xr.DataArray(noise(8), coords, ("day", "hour"))
    assert_allclose(da.hsbf.fit(X, dim="day", terms=LINE).intercept, da.mean("day"))


def test_positions_repeated_for_each_sample_give_areas():
    lat, lon = np.meshgrid([10.0, 40, 70], [5.0, 10, 15], indexing="ij")
    dims = ("Time", "j", "i")
    coords = {"XLAT": (dims, lat + 0 * noise(1, 1)), "XLONG": (dims, lon + 0 * noise(1, 1))}
    fit = xr.DataArray(noise(3, 3), coords, dims).hsbf.fit(X, dim="Time", terms=LINE)
    assert "j (3, cell area)" in repr(fit)


@pytest.mark.parametrize("held", ["attrs", "encoding", None])
def test_results_name_their_grid_mapping_and_nothing_that_they_lack(held):
    stale = {"bounds": "z_bnds", "formula_terms": "a: a", "valid_min": 0, "units": "m"}
    coords = {"z": ("z", [1.0, 2], stale), "crs": ((), 0, {"grid_mapping_name": "mercator"})}
    da = xr.DataArray(noise(2), coords, ("s", "z"))
    if held:
        getattr(da, held)["grid_mapping"] = "crs"
    fit = da.hsbf.fit(X, dim="s", terms=LINE)
    for result in (fit.intercept, fit.components["x"], fit.predict(X)):
        assert result[result.attrs["grid_mapping"]].attrs == {"grid_mapping_name": "mercator"}
        assert result.z.attrs == {"units": "m"}
    unmapped = da.drop_vars("crs").hsbf.fit(X, dim="s", terms=LINE)
    assert "grid_mapping" not in unmapped.intercept.attrs


@pytest.mark.parametrize("kind", ["StringDType", "NDPointIndex", "RangeIndex"])
def test_any_kind_of_label_serves_on_the_domain(index_points, kind):
    da = xr.DataArray(noise(3), dims=("s", "u"))
    if kind == "StringDType":
        da["u"] = np.array(list("abc"), np.dtypes.StringDType())
    elif kind == "RangeIndex":
        index = xr.indexes.RangeIndex.linspace(0, 1, 3, dim="u")
        da = da.assign_coords(xr.Coordinates.from_xindex(index))
    else:
        da = da.assign_coords(a=("u", [1.0, 2, 3]), b=("u", [5.0, 4, 6]))
        da = index_points(da, ["a", "b"])
    fit = da.hsbf.fit(X, dim="s", terms=LINE)
    weights = [1, 2, 1] if kind == "RangeIndex" else None
    squares = np.average((da - fit.predict(X)).values ** 2, axis=1, weights=weights)
    assert fit.mse(da, X) == pytest.approx(squares.mean())
    assert_allclose(hsfd.L2("u").subtract(da, fit.intercept), da.values - da.values.mean(0))
    with pytest.raises(ValueError, match="u="):
        hsfd.L2("u").norm(da * np.inf)


@pytest.mark.parametrize("dims", [("cell",), ("j", "i")])
def test_another_grid_of_the_same_shape_is_refused_even_if_lazy(dims):
    lat = np.arange(4.0).reshape((2, 2) if len(dims) == 2 else 4)
    da = xr.DataArray(noise(*lat.shape), {"lat": (dims, lat)}, ("s", *dims))
    fit = da.hsbf.fit(X, dim="s", terms=LINE)
    with pytest.raises(ValueError, match="'lat' of the response differs"):
        fit.mse(da.assign_coords(lat=da.lat + 10).chunk(), X)
