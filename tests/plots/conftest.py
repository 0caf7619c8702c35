"""Small fits of every shape, and a look at what a figure holds."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import hsfd

N = 120


def along(name, values, **attrs):
    return xr.DataArray(values, {name: (name, values, attrs)}, name)


@cache
def examples():
    """Each example's response, predictors and options."""
    rng = np.random.default_rng(0)

    def sampled(values, **attrs):
        return xr.DataArray(values, dims="sample", attrs=attrs)

    x, z = sampled(rng.uniform(0, 2, N), units="K"), sampled(rng.normal(size=N), units="m")
    group = sampled(rng.choice(["dry", "wet"], N))
    day = sampled(xr.date_range("2001-01-01", periods=N, freq="9D").values)
    model_day = sampled(
        xr.date_range(
            "0001-01-01", periods=N, freq="90D", calendar="360_day", use_cftime=True
        ).values
    )
    model_day = model_day[rng.permutation(N)]
    rain = sampled(rng.lognormal(0, 2, N))
    hour, u = along("hour", np.arange(24.0), units="h"), along("u", np.linspace(-3, 5, 30))
    lat = along("lat", np.arange(20.0, -21, -10))
    lon = along("lon", np.r_[-175.0:-130:10, 145:180:10])
    depth = along("depth", [5.0, 50.0], units="m")
    fuel = along("fuel", ["gas", "wind", "sun"]).copy(data=[1.0, -1.0, 0.2])
    station = along("station", [f"weather station {k}" for k in range(20)]).copy(data=range(20))
    j, i = np.mgrid[:6, :8]
    curved = {"lat": (("j", "i"), 30 + 4 * j + i), "lon": (("j", "i"), (345 + 5 * i) % 360 - 180)}
    level = along("quantile", np.linspace(0.1, 0.9, 9))
    sea = (x * np.cos(lat / 20) * (lon > 0)).where((lat != 0) | (lon != 155))

    def case(signal, X=None, *, positive=False, **options):
        noisy = signal + 0.05 * rng.normal(size=signal.shape)
        response = np.exp(noisy) if positive else noisy
        return (
            response.rename("load").drop_attrs(deep=False).assign_attrs(units="MW"),
            X or {"x": x},
            options,
        )

    both = {"x": x, "group": group}
    season = {"season": hsfd.Periodic("year")}
    return {
        "scalar": case(np.sin(3 * x) + (group == "wet"), both),
        "by": case(x * (group == "wet"), both, terms={"x": hsfd.Smooth(by="group")}),
        "coefficient": case(x * z, {"x": x, "z": z}, terms={"x": hsfd.Linear(by="z")}),
        "surface": case(x * z, {"x": x, "z": z}, terms={("x", "z"): hsfd.Interaction(1.0)}),
        "times": case(x, {"day": day, "model_day": model_day}, terms=hsfd.Smooth(2000)),
        "season": case(np.cos(day.dt.dayofyear / 58), {"season": day}, terms=season),
        "tail": case(np.log(rain), {"rain": rain}),
        "curve": case(x**2 * np.sin(hour / 4) + (group == "wet"), both),
        "curve by": case(x * (group == "wet") * hour, both, terms={"x": hsfd.Smooth(by="group")}),
        "stations": case(x * station),
        "field": case(sea),
        "strip": case(sea.assign_coords(lat=lat.values / 10)),
        "layers": case(sea * depth),
        "curvilinear": case(x * xr.DataArray(1.0 * i * j, curved, ("j", "i"))),
        "shares": case(x * fuel * (1 + (group == "wet")), both, positive=True, space="simplex"),
        "shares by": case(
            (x + 1) * fuel * (group == "wet"),
            both,
            positive=True,
            space="simplex",
            terms={"x": hsfd.Smooth(by="group")},
        ),
        "cell shares": case(x * fuel * lat * lon / 4e3, positive=True, space=hsfd.Simplex("fuel")),
        "density": case(-((x - u) ** 2) / 2, both, positive=True, space="density"),
        "density 2-D": case(
            -((x - u) ** 2) - hour / 9, positive=True, space=hsfd.Density(("u", "hour"))
        ),
        "quantiles": case((x + 1) * level * 9, space=hsfd.Quantiles("quantile")),
        "sobolev": case(x * hour, space=hsfd.Sobolev("hour")),
    }


@cache
def fitted(name):
    response, X, options = examples()[name]
    return response.hsbf.fit(X, **options)


def pytest_generate_tests(metafunc):
    if "example" in metafunc.fixturenames:
        metafunc.parametrize("example", list(examples()))


@pytest.fixture
def fit_of():
    return fitted


@pytest.fixture
def data_of():
    return examples().__getitem__


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
