"""What holds for every space, term, layout of samples, dtype, source and mask."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hsfd

pytestmark = pytest.mark.filterwarnings("ignore:.*(outside|Left out|separate the stored chunks)")

DAYS, KNOWN = 64, 50
SPACES = [
    hsfd.Simplex("u", total=100, metric="euclidean"),
    hsfd.L2(),
    hsfd.L2(bounds=(15, 60)),
    hsfd.Positive(),
    hsfd.Sobolev("u"),
    hsfd.Density("u"),
    hsfd.Density("u", metric="euclidean"),
    hsfd.Simplex("u", total=100),
    hsfd.Quantiles("u"),
]
# The predictors of each model, and its terms.
MODELS = {
    "default": ("a b f", None),
    "paper": ("a b f", hsfd.Smooth(0.4, degree=0, penalty=0)),
    "cycle": ("a b f", {"a": hsfd.Periodic(1), "b": hsfd.Linear(by="f")}),
    "by factor": ("a b f", {"a": hsfd.Smooth(0.4, by="f")}),
    "by number": ("a b f", {"a": hsfd.Smooth(0.4, by="b")}),
    "interaction": ("a f", {"a": hsfd.Smooth(0.4), ("a", "f"): hsfd.Interaction()}),
    "scores": ("a curve", {"curve": hsfd.Functional(2)}),
    "linear functional": ("a curve", {"curve": hsfd.LinearFunctional()}),
    "metric": ("a curve", {"curve": hsfd.Metric()}),
    "sphere": ("a north east", {("north", "east"): hsfd.Metric(space="sphere")}),
    "by cell": ("a local", None),
    "kinds by cell": ("a local wet", {"local": hsfd.Periodic(0.7)}),
    "slope by cell": ("a local f", {"local": hsfd.Linear(by="f")}),
}
WEIGHTS = xr.DataArray(np.arange(DAYS) % 9, dims="time")
OPTIONS = [{}, {"weights": WEIGHTS}, {"cv": 3}, {"loss": "huber"}, {"compute": False}]
# Small enough that these records are streamed, in several slabs, tiles and blocks.
BUDGETS = {"LOAD_BYTES": 0, "SLAB_BYTES": 4000, "TILE_CELLS": 8, "BLOCK_SAMPLES": 23}


@dataclass
class Case:
    model: str
    space: hsfd.Space
    options: dict
    samples: tuple
    mask: str
    dtype: str
    source: str
    chunks: dict

    def data(self):
        """Return positive values that rise along `u`, and so lie in every space, and predictors."""
        rng = np.random.default_rng(0)
        coords = {
            "member": ["r1", "r2"],
            "time": pd.date_range("2001", periods=DAYS),
            "lat": [60.0, 30.0, 0.0],
            "u": [0.1, 0.3, 0.6, 0.9],
            "lag": range(5),
        }

        def uniform(*dims):
            shape = [len(coords[dim]) for dim in dims]
            return xr.DataArray(rng.random(shape), {dim: coords[dim] for dim in dims})

        X = xr.Dataset({"a": uniform("time"), "b": uniform(*self.samples)})
        X["f"] = xr.where(uniform("time") < 0.5, "x", "y")
        X["north"], X["east"] = 160 * X.b - 80, 360 * uniform("time")
        X["curve"] = X.b + uniform("time", "lag")
        X["local"] = X.b + uniform("time", "lat")
        X["wet"] = uniform("lat", "time") < 0.5
        noise = uniform(*self.samples, "lat", "u").rolling(time=4, min_periods=1).mean()
        signal = (np.sin(4 * X.a) + X.b) * (2 * uniform("lat", "u") - 1)
        da = (2 + 3 * np.exp(2 * noise + signal)).cumsum("u").assign_coords(u=coords["u"])
        if self.mask != "none":
            da[{"lat": 0}] = np.nan
        if self.mask == "scattered":
            da[{"time": slice(None, None, 7), "lat": 1}] = np.nan
        if self.mask == "ragged":
            da[{dim: slice(-1 if dim == "member" else -5, None) for dim in self.samples}] = np.nan
        da = da.astype(self.dtype if self.mask == "none" else self.dtype.replace("i", "f"))
        return da.rename("y").assign_attrs(units="MW"), X[MODELS[self.model][0].split()]

    def fit(self, da, X):
        terms = MODELS[self.model][1]
        return da.hsbf.fit(X, dim=self.samples, space=self.space, terms=terms, **self.options)

    @contextmanager
    def stored(self, da, X):
        """Yield the same response and predictors from this case's source."""
        data = X.assign(y=da)
        chunks = {dim: size for dim, size in self.chunks.items() if dim in data.dims}
        with ExitStack() as stack:
            stack.enter_context(patch.multiple("hsfd.budgets", **BUDGETS))
            if self.source == "array":
                data = data.chunk(chunks)
            elif self.source == "computed":
                backwards = {"time": slice(None, None, -1)}
                data = data[backwards].chunk(chunks)[backwards]
                data["y"] = data.y.copy(data=data.y.data.map_blocks(np.copy))
            else:
                path = stack.enter_context(TemporaryDirectory()) + "/data.nc"
                native = data.y.astype(data.y.dtype.newbyteorder("="))
                data.assign(y=native).to_netcdf(path, encoding={"y": {"zlib": True}})
                chunks = chunks if self.source == "chunked file" else None
                data = stack.enter_context(xr.open_dataset(path, chunks=chunks))
            yield data.y, data[list(X)]


def cases():
    sizes = {"member": [1, 2], "time": [37, DAYS], "lat": [2, 3], "u": [3, 4], "lag": [3, 5]}
    return st.builds(
        Case,
        model=st.sampled_from(list(MODELS)),
        space=st.sampled_from(SPACES),
        options=st.sampled_from(OPTIONS),
        samples=st.sampled_from([("member", "time"), ("time",), ("time", "member")]),
        mask=st.sampled_from(["scattered", "ragged", "land", "none"]),
        dtype=st.sampled_from(["f8", "f4", "i4", ">f8", ">i4"]),
        source=st.sampled_from(["chunked file", "file", "computed", "array"]),
        chunks=st.fixed_dictionaries({dim: st.sampled_from(own) for dim, own in sizes.items()}),
    )


def assert_in_space(values, space, da):
    land = da.isnull().all([dim for dim in da.dims if dim != "lat"])
    assert (values.isnull() == land).all()
    values = values.dropna("lat")
    assert np.isfinite(values).all()
    if isinstance(space, hsfd.L2) and space.bounds:
        assert (values == values.clip(*space.bounds)).all()
    if isinstance(space, hsfd.Positive):
        assert (values > 0).all()
    if isinstance(space, hsfd.Quantiles):
        assert (values.diff("u") >= 0).all()
    if isinstance(space, hsfd.Density):
        assert_allclose(values.integrate("u"), 1, rtol=1e-6)
    if isinstance(space, hsfd.Simplex):
        assert_allclose(values.sum("u"), 100, rtol=1e-6)
    if isinstance(space, hsfd.Density | hsfd.Simplex):
        assert (values >= 0 if space.metric == "euclidean" else values > 0).all()


def assert_close(found, expected):
    xr.testing.assert_allclose(found.compute(), expected.compute(), rtol=1e-5, atol=1e-5)


def assert_untouched(case, da, X):
    for used, fresh in zip((da, X), case.data(), strict=True):
        xr.testing.assert_identical(used, fresh)


# So few examples need not reach every model.
ENSEMBLE = {"samples": ("member", "time"), "mask": "scattered", "dtype": "f4", "options": {}}
ENSEMBLE |= {"chunks": {"member": 2, "time": 37, "lat": 2, "lag": 3}}
CURVES = Case("linear functional", hsfd.Quantiles("u"), source="computed", **ENSEMBLE)
METRIC = Case("metric", hsfd.Positive(), source="file", **ENSEMBLE)
BY_CELL = Case("by cell", hsfd.Density("u"), source="chunked file", **ENSEMBLE)


@given(case=cases())
@example(case=CURVES)
@example(case=METRIC)
@example(case=BY_CELL)
@settings(max_examples=6)
def test_a_fit_is_the_same_from_any_source_or_file_and_predicts_in_the_space(reopened, case):
    da, X = case.data()
    fit = case.fit(da, X)
    # Far outside the support, a continued line leaves every cone and simplex.
    new = X.assign(a=3 * X.a - 1)
    predicted, residuals = fit.predict(new, extrapolate="linear"), fit.residuals(da, X)
    assert_in_space(predicted, case.space, da)

    with case.stored(da, X) as (lazy, lazy_X):
        streamed = case.fit(lazy, lazy_X)
        assert_close(streamed.predict(lazy_X.assign(a=new.a), extrapolate="linear"), predicted)
        assert_close(streamed.residuals(lazy, lazy_X), residuals)
        saved = reopened(streamed)
        # Saving a lazy fit and computing it are two runs, which may round differently.
        found, expected = saved.predict(new).compute(), streamed.compute().predict(new).compute()
        xr.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
        xr.testing.assert_identical(found.copy(data=expected.data), expected)
        pd.testing.assert_frame_equal(saved.summary(), streamed.summary())
        assert_untouched(case, lazy, lazy_X)
    assert_untouched(case, da, X)


@given(case=cases())
@example(case=CURVES)
@example(case=METRIC)
@example(case=BY_CELL)
@settings(max_examples=2)
def test_an_inference_is_the_same_from_any_source_or_file(tmp_path_factory, case):
    da, X = case.data()
    fit, path = case.fit(da, X), tmp_path_factory.mktemp("saved") / "inference.nc"

    def results(inference, da, X):
        history = da.isel(time=slice(KNOWN))
        return [
            inference.band("a", simultaneous=True),
            inference.test().to_xarray(),
            inference.prediction_band(X, history=history).compute(),
            inference.simulate(X, 2, history=history).compute(),
        ]

    expected = results(fit.infer(da, X, draws=19), da, X)
    with case.stored(da, X) as (lazy, lazy_X):
        inference = fit.infer(lazy, lazy_X, draws=19)
        inference.to_netcdf(path)
        found = results(hsfd.open_inference(path), lazy, lazy_X)
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)
    assert_untouched(case, da, X)


@given(case=cases(), lead=st.sampled_from([2, 1, 5]))
@example(case=CURVES, lead=1)
@example(case=METRIC, lead=2)
@example(case=BY_CELL, lead=1)
@settings(max_examples=4)
def test_forecasts_and_draws_lie_in_the_space_and_see_only_their_own_past(case, lead):
    da, X = case.data()
    inference = case.fit(da, X).infer(da, X, draws=19)

    def results(history):
        options = {"history": history, "lead": lead}
        band = inference.prediction_band(X, **options)
        forecast, draws = inference.forecast(X, **options), inference.simulate(X, 2, **options)
        return band.assign(forecast=forecast, draws=draws)

    before = results(da)
    for values in (before.forecast, before.draws, inference.simulate(X, 2)):
        assert_in_space(values, case.space, da)

    # Other responses from some day on, and throughout the other run.
    is_kept, blind = da.time < da.time[KNOWN], {"time": slice(KNOWN + lead)}
    if "member" in da.dims:
        is_kept, blind = is_kept & (da.member == "r1"), blind | {"member": 0}
    after = results(da.where(is_kept, da.roll(time=9) ** 1.5))
    xr.testing.assert_allclose(after[blind], before[blind], rtol=1e-9)
    assert not after.forecast.equals(before.forecast)
    assert_untouched(case, da, X)
