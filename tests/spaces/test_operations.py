"""The operations against the axioms, the paper's formulas and their own NumPy results."""

import dataclasses
import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hsfd.spaces.density import Density
from hsfd.spaces.l2 import L2
from hsfd.spaces.quantiles import Quantiles
from hsfd.spaces.simplex import Simplex
from hsfd.spaces.sobolev import Sobolev

U = np.array([0.0, 0.1, 0.35, 0.5, 1.0])
TRAPEZOID = np.array([0.05, 0.175, 0.2, 0.325, 0.25])
SPACES = [
    L2("u"),
    Sobolev("u", 2),
    Density("u"),
    Density("u", metric="euclidean"),
    Simplex("u", total=100),
    Simplex("u", metric="euclidean"),
    Quantiles("u"),
]
every_space = pytest.mark.parametrize("space", SPACES, ids=repr)
positive = arrays(float, 5, elements=st.floats(0.01, 100))
factor = st.floats(-3, 3)


def curve(values, **attrs):
    return xr.DataArray(np.asarray(values), coords={"u": U}, attrs=attrs)


def stack(seed=0):
    values = np.random.default_rng(seed).uniform(0.5, 2, (6, 5, 3))
    coords = {"time": pd.date_range("2020", periods=6, freq="12h"), "u": U, "v": [0, 1, 3]}
    return xr.DataArray(values, coords, name="y", attrs={"units": "K", "valid_range": [0, 9]})


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-7)


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("computed too early")


@every_space
@given(f=positive, g=positive, h=positive, a=factor, b=factor)
def test_hilbert_axioms(space, f, g, h, a, b):
    f, g, h = curve(f), curve(g), curve(h)
    add, scale, inner = space.add, space.scale, space.inner
    close(add(f, g), add(g, f))
    close(add(add(f, g), h), add(f, add(g, h)))
    close(add(f, space.zero(f)), scale(1, f))
    close(add(f, scale(-1, f)), space.zero(f))
    close(space.subtract(f, g), add(f, scale(-1, g)))
    close(scale(a, add(f, g)), add(scale(a, f), scale(a, g)))
    close(scale(a + b, f), add(scale(a, f), scale(b, f)))
    close(scale(a * b, f), scale(a, scale(b, f)))
    close(inner(f, g), inner(g, f))
    close(inner(add(scale(a, f), g), h), a * inner(f, h) + inner(g, h))
    close(space.norm(f) ** 2, inner(f, f))
    close(space.distance(f, g), space.norm(space.subtract(f, g)))


@given(f=positive, g=positive)
def test_log_ratio_inner_products_are_the_double_sum_and_the_double_integral(f, g):
    pairs = np.log(f[:, None] / f) * np.log(g[:, None] / g)
    close(Simplex("u", total=7).inner(curve(f), curve(g)), pairs.sum() / (2 * 5))
    wide = [curve(values).assign_coords(u=3 * U) for values in (f, g)]
    close(Density("u").inner(*wide), np.trapezoid(np.trapezoid(pairs, 3 * U), 3 * U) / (2 * 3))


def test_a_density_in_two_dimensions_integrates_to_one():
    result = Density(["v", "u"]).add(stack(), stack(1))
    product = stack() * stack(1)
    assert result.dims == ("time", "u", "v")
    close(result, product / product.integrate(["u", "v"]))


@pytest.mark.parametrize(("order", "expected"), [(0, 1 / 5), (1, 23 / 15), (2, 83 / 15)])
@pytest.mark.parametrize("step", [1, -1])
def test_sobolev_norm_of_a_parabola(order, expected, step):
    x = np.linspace(0, 1, 2001) ** 1.2
    f = xr.DataArray(x**2, coords={"u": 5 + 40 * x})[::step]
    assert float(Sobolev("u", order).inner(f, f)) == pytest.approx(expected, rel=1e-3)


def test_mean_and_integral_match_their_formulas():
    f, weights = stack(), np.arange(6.0)
    geometric = np.exp(np.average(np.log(f), axis=0, weights=weights))
    close(Simplex("u").mean(f, "time", weights), geometric / geometric.sum(0))
    close(L2("u").mean(f, ["time", "v"]), f.values.mean((0, 2)))
    close(L2("u").integrate(f[::-1], "time"), np.trapezoid(f, dx=0.5, axis=0))
    power = np.exp(np.trapezoid(np.log(f), dx=0.5, axis=0))
    close(Density("u").integrate(f, "time"), power / (TRAPEZOID @ power))
    varying = f.isel(u=0, drop=True)
    close(L2("u").mean(f, "time", varying), f.weighted(varying).mean("time"))


@pytest.mark.parametrize("space", [*SPACES, L2(), Density(["v", "u"])], ids=repr)
@pytest.mark.parametrize("chunks", [{"time": 1}, {"time": 4, "u": 2, "v": 1}])
def test_dask_stays_lazy_and_equals_numpy(space, chunks):
    def results(f, g):
        c = f.isel(u=0, v=0, drop=True).fillna(1)
        return [
            space.add(f, g),
            space.subtract(stack(2), g),
            space.scale(c, f),
            space.inner(f, g),
            space.norm(f),
            space.distance(f, g),
            space.zero(f),
            space.mean(f, "time", c),
            space.integrate(g, "time"),
        ]

    f, g = stack(), stack(1).transpose()
    f[2] = np.nan
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = results(f.chunk(chunks), g.chunk(3))
    assert all(result.chunks is not None for result in lazy)
    for actual, expected in zip(dask.compute(*lazy, scheduler="sync"), results(f, g), strict=True):
        xr.testing.assert_allclose(actual, expected, rtol=1e-12)
        assert (actual.name, actual.attrs) == (expected.name, expected.attrs)


def test_arrays_larger_than_a_strip():
    values = np.random.default_rng(0).uniform(1, 2, (3, 70_000, 5))
    values[1, 60_000] = np.nan
    f = xr.DataArray(values, dims=("a", "b", "u"))
    close(L2().norm(f), np.sqrt(np.nansum(values**2)))
    close(L2("u").mean(f, "b"), np.nanmean(values, axis=1))
    close(L2("u").mean(f, "a"), np.nanmean(values, axis=0))
    close(Simplex("u").add(f, f[0]), values * values[0] / (values * values[0]).sum(2)[..., None])
    stored_first = f.transpose().copy(data=values.T.copy())
    close(Simplex("u").norm(stored_first).T, Simplex("u").norm(f))
    f[2, 69_000, 3] = 0
    with pytest.raises(ValueError, match="zero at a=2, b=69000, u=3"):
        Simplex("u").norm(f)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "partly"), (-np.inf, "infinite")])
def test_arithmetic_on_large_curves_is_checked(value, message):
    values = np.random.default_rng(0).normal(size=(12_000, 50))
    values[5] = np.nan
    f, space = xr.DataArray(values, dims=("t", "u")), Sobolev("u")
    close(space.subtract(f, f[0]), values - values[0])
    close(space.scale(f.t, f), np.arange(12_000)[:, None] * values)
    f[11_000, 7] = value
    with pytest.raises(ValueError, match=f"g is {message}.* t=11000, u=7"):
        space.add(space.zero(f), f)


@pytest.mark.parametrize("order", ["C", "F"])
def test_sums_over_several_strips_skip_gaps_and_find_fill_values(order):
    rng = np.random.default_rng(0)
    values = np.array(rng.normal(size=(60, 70, 80)), order=order)
    values[30:][rng.random((30, 70, 80)) < 0.2] = values[:, :, 5] = np.nan
    f = xr.DataArray(values, dims=("t", "y", "x"))
    g, w = f.isel(t=0).T + 1, xr.DataArray(rng.random((60, 70)), dims=("t", "y"))
    space = L2(["y", "x"], weights=w)
    xr.testing.assert_allclose(space.inner(g, f), (f * g * w).sum(["y", "x"]))
    xr.testing.assert_allclose(L2("x").mean(f, "t", w), f.weighted(w).mean("t"))
    xr.testing.assert_allclose(L2("x").mean(f, "y"), f.mean("y"))
    values[59, 69, 5] = 9.97e36
    with pytest.raises(ValueError, match="fill value"):
        space.distance(f, f)
    with pytest.raises(ValueError, match="fill value"):
        L2("x").mean(f, "t")
    values[:, 69, 5] = np.where(np.arange(60) == 7, 9.97e36, 0)
    with pytest.raises(ValueError, match="t=7, y=69, x=5, the fill value"):
        L2("x").integrate(f, "t")


def test_land_is_skipped_and_nothing_gives_nan():
    f = curve([1, np.nan, 1, 1, 1])
    close(L2().inner(f, f), 1 - TRAPEZOID[1])
    assert np.isnan(L2().norm(f * np.nan))
    gappy = stack()
    gappy[0] = np.nan
    close(Simplex("u").mean(gappy, "time"), Simplex("u").mean(gappy[1:], "time"))
    assert Simplex("u").norm(gappy)[0].isnull().all()
    assert L2("u").mean(gappy[:1], "time").isnull().all()
    assert L2("u").integrate(gappy, "time").isnull().all()


def test_log_ratios_survive_extreme_values():
    f = xr.DataArray([1e200, 3e200], dims="u")
    space = Simplex("u")
    close(space.add(f, f), [0.1, 0.9])
    close(space.add(1 / f, 1 / f), [0.9, 0.1])
    steep = space.scale(1e4, f)
    assert steep[0] > 0
    assert steep[1] == 1


def test_narrow_dtypes_lose_nothing():
    small, large = (xr.DataArray(np.uint8([n]), dims="u") for n in (1, 200))
    close(L2().subtract(small, large), [-199])
    f = xr.DataArray(np.full(100_000, 101_325.1, np.float32), dims="t")
    assert float(L2().mean(f, "t")) == pytest.approx(float(f[0]), rel=1e-12)
    assert L2().scale(2.0, f).dtype == np.float32


def test_zeros_are_replaced_after_normalising():
    f = xr.DataArray([0, 300, 100], dims="u")
    close(Simplex("u", zeros=0.01).scale(1, f), np.array([0.01, 0.75, 0.25]) / 1.01)


@pytest.mark.parametrize("space", [Simplex("u", metric="euclidean"), Quantiles("u")], ids=repr)
def test_linear_metrics_use_plain_arithmetic(space):
    f = curve([3.0, 0, -1, 2, 2])
    close(space.add(f, f), 2 * f)
    close(space.zero(f), 0)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (L2("u"), np.inf, "infinite"),
        (L2("u"), 9.969209968386869e36, "never written"),
        (Density("u"), 9.969209968386869e36, "never written"),
        (Simplex("u"), 0, 'metric="euclidean".*zeros='),
        (Density("u", zeros=0.1), -1, "negative"),
        (Sobolev("u"), np.nan, "partly missing"),
        (Quantiles("u"), 9.969209968386869e36, "never written"),
    ],
)
def test_bad_values_are_named(space, value, message, lazy):
    f = stack()
    f[4, 2, 1] = value
    f = f.chunk(2) if lazy else f
    arithmetic = [lambda: space.add(stack(), f), lambda: space.subtract(f, f)]
    for operation in (
        *(arithmetic if space.element_dims else []),
        lambda: space.distance(f, f),
        lambda: space.norm(f),
        lambda: space.mean(f, "time"),
    ):
        with pytest.raises(ValueError, match=message) as error:
            operation().compute(scheduler="sync")
        assert all(label in str(error.value) for label in ("time=2020-01-03", "u=0.35", "v=1"))


def test_lazy_weights_hide_no_fill_value():
    f = stack()
    f[4, 2, 1] = 9.97e36
    with pytest.raises(ValueError, match="never written"):
        L2("u").mean(f, "time", xr.ones_like(f.time, float).chunk(2)).compute()


def test_l2_arithmetic_passes_values_on():
    f = curve([1, np.inf, np.nan, 1e37, 0])
    close(L2().subtract(f, curve(U)), f.values - U)


def test_labels_must_match_exactly():
    f, space = stack(), L2("u")
    close(space.inner(f, f.assign_coords(u=U.astype("float32"))), space.inner(f, f))
    close(space.add(f, f.assign_coords(time=f.time.values.astype("M8[ns]"))), 2 * f)
    days = xr.date_range("2020", periods=6, freq="12h", calendar="360_day")
    for other in (f[1:], f[::-1], f.assign_coords(time=days)):
        with pytest.raises(ValueError, match="align dimension 'time'"):
            space.add(f, other)
    with pytest.raises(ValueError, match="dimension 'u'"):
        space.add(f, f.rename(u="w"))
    with pytest.raises(ValueError, match="all their pairs"):
        L2().inner(f, f.rename(u="w"))


def test_results_get_their_own_attributes():
    f = stack()
    f.encoding = {"dtype": "int16", "scale_factor": 0.1}
    f.u.attrs["units"] = "m"
    before = f.copy(deep=True)
    assert L2("u").add(f, f).attrs == {"units": "K"}
    assert L2("u").add(f, f).encoding == L2("u").zero(f).encoding == {}
    assert L2("u").inner(f, f).attrs == {"units": "K^2 m"}
    assert L2("u").integrate(f, "time").attrs == {"units": "K day"}
    assert Sobolev("u").norm(f).attrs == {"units": "K"}
    assert Density("u").add(f, f).attrs == {"units": "m^-1"}
    assert Simplex("u", total=100).mean(f, "time").attrs == {"units": "%"}
    assert "time" not in L2("u").subtract(f[0], f[1]).coords
    xr.testing.assert_identical(f, before)


@pytest.mark.parametrize(
    "space",
    [*SPACES, L2(), L2(weights=curve(TRAPEZOID)), Density(["u", "v"], zeros=1e-3)],
    ids=repr,
)
def test_spaces_are_values(space):
    assert len({space, dataclasses.replace(space), pickle.loads(pickle.dumps(space))}) == 1
    assert space not in (L2("w"), L2(weights=curve(U)), Simplex("u"))
    with pytest.raises(AttributeError):
        space.dim = "w"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Simplex("u", metric="bayes"), "aitchison"),
        (lambda: Simplex("u", total=0), "total"),
        (lambda: Density("u", metric="euclidean", zeros=0.1), "Leave out"),
        (lambda: Sobolev("u", 1.5), "order"),
        (lambda: Sobolev("u", 5).norm(curve(U)), "at least 6 points"),
        (lambda: L2(weights=curve(-U)), "not negative"),
        (lambda: L2("u").scale(curve(U), curve(U)), "c varies along 'u'"),
        (lambda: Simplex("u").mean(stack(), "u"), "Choose from"),
        (lambda: L2().mean(stack(), "time", np.zeros(6)), "all zero"),
    ],
)
def test_bad_options_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
