import numpy as np
import pytest
import xarray as xr

from hsfd.datasets.scenarios import SCENARIOS, densities

CASES = [(scenario, d) for scenario in SCENARIOS for d in (2, 3)]


def clr(density):
    logs = np.log(density)
    return logs - logs.integrate("u")


def printed_formula(scenario, x, u):
    """Equations (5.2) to (5.4) for one sample, without the error."""
    if scenario == "single-index":
        return np.log(sum(x) / 2 * u + 2)
    value = np.exp(-x[0] * u) * np.exp(-2 * x[1] ** 2 * u**2)
    pairs = x[0] * x[1]
    if len(x) == 3:
        value *= np.exp(-3 * x[2] ** 3 * u**3)
        pairs += x[0] * x[2] + x[1] * x[2]
    return value * np.exp(-pairs * u**2) if scenario == "interaction" else value


@pytest.mark.parametrize(("scenario", "d"), CASES)
def test_mean_follows_the_paper(scenario, d):
    sample = densities(scenario, 5, d).isel(sample=3)
    x = [float(sample[f"x{j + 1}"]) for j in range(d)]
    expected = printed_formula(scenario, x, sample.u)
    np.testing.assert_allclose(sample.true_mean, expected / expected.integrate("u"))
    np.testing.assert_allclose(sample.density.integrate("u"), 1)


def test_noise_has_its_closed_form_variance():
    data = densities(n=20_000)
    squared = ((clr(data.density) - clr(data.true_mean)) ** 2).integrate("u")
    assert float(squared.mean()) == pytest.approx((1 / 2304 - 1 / 6400) / 3, rel=0.02)


def additive_remainder(data):
    remainder = clr(data.true_mean) - clr(data.true_intercept)
    for name in data.predictor.values:
        component = clr(data.true_components.sel(predictor=name, drop=True))
        remainder = remainder - component.interp(x=data[name]).drop_vars("x")
    return remainder


@pytest.mark.parametrize("d", [1, 3, 8])
def test_additive_components_sum_to_the_mean(d):
    np.testing.assert_allclose(additive_remainder(densities(d=d)), 0, atol=1e-4)


@pytest.mark.parametrize(("scenario", "d"), CASES)
def test_components_are_centred(scenario, d):
    components = clr(densities(scenario, 1, d).true_components)
    np.testing.assert_allclose(components.integrate("x"), 0, atol=1e-5)


@pytest.mark.parametrize(("scenario", "d"), CASES[2:])
def test_non_additive_remainder_has_no_main_effect(scenario, d):
    data = densities(scenario, 5000, d)
    remainder = additive_remainder(data).isel(u=0)
    assert remainder.std() > 1e-3
    assert abs(remainder.mean()) < 0.05 * remainder.std()
    for name in data.predictor.values:
        assert abs(xr.corr(remainder, data[name])) < 0.07


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scenario": "linear"}, ValueError, "one of .*'additive'"),
        ({"scenario": "interaction", "d": 4}, ValueError, "d=2 and d=3"),
        ({"n": 0}, ValueError, "n must be a whole number of at least 1"),
        ({"d": 2.5}, ValueError, "d must be a whole number"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        densities(**options)
