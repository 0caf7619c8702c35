"""Designs for the calibration of bands and tests with a factor of many levels, and its curves."""

import numpy as np
import pandas as pd
import xarray as xr

import hsfd
from benchmarks.designs import autoregression

DESIGNS = ("independent", "sorted, unequal", "serial", "shared weather", "shared x", "groups")
DATES = 60

_LEVELS, _CELLS = 20, 3


def record(design: str, n: int, rng: np.random.Generator) -> tuple[xr.DataArray, dict, dict]:
    """Draw noise for `n` dates of each station, two predictors, and the options of the fit."""
    shape, coords, options = (n, _LEVELS, _CELLS), {}, {}
    day, station = np.indices(shape[:2]).reshape(2, -1)
    x, noise = rng.uniform(size=shape[:2]), rng.normal(size=shape)
    if design == "sorted, unequal":
        station = np.sort(station)
        noise *= (0.5 + x + station.reshape(x.shape) / _LEVELS)[..., None]
    if design == "serial":
        station, noise = np.sort(station), autoregression(noise.reshape(-1, _CELLS), 0.6)
    if design in ("shared weather", "shared x"):
        noise = autoregression(noise, 0.4) + 2 * autoregression(
            rng.normal(size=(n, 1, _CELLS)), 0.6
        )
        coords["day"] = "sample", pd.Timestamp("2000") + pd.to_timedelta(day, "D")
    if design == "shared x":
        x = x[:, :1].repeat(_LEVELS, axis=1)
    if design == "groups":
        noise, options["groups"] = noise + rng.normal(size=(n, 1, _CELLS)), day
    X = {"x": x.ravel(), "z": rng.uniform(size=x.size), "station": pd.Categorical(station)}
    da = xr.DataArray(noise.reshape(-1, _CELLS), coords, ("sample", "cell"))
    return da, X, options | {"dim": "sample", "terms": {"x": hsfd.Smooth(0.3, by="station")}}


def replicate(design: str, n: int, rng: np.random.Generator) -> dict[str, float]:
    """Test on noise alone, and score the bands once each station has a wave of its own."""
    noise, X, options = record(design, n, rng)
    tests = noise.hsbf.fit(X, **options).infer(noise, X).test()
    scores = {f"test of zero/{name}": tests.pvalue[name] < 0.05 for name in ("x", "station")}
    scores["test of line"] = tests.pvalue_linear["x"] < 0.05

    phases, station = rng.uniform(0, 7, _LEVELS), X["station"].codes
    offsets = np.sin(5 * X["x"][:, None] + phases).mean(axis=0)
    waves = np.sin(5 * X["x"] + phases[station]) - offsets[station]
    da = noise + waves[:, None]
    inference = da.hsbf.fit(X, **options).infer(da, X)
    for kind in ("pointwise", "simultaneous"):
        band = inference.band("x", simultaneous=kind == "simultaneous")
        truth = (np.sin(5 * band.x.values[:, None] + phases) - offsets - waves.mean())[..., None]
        covered = (band.lower.values <= truth) & (truth <= band.upper.values)
        scores[kind] = covered.mean() if kind == "pointwise" else covered.all()
    return scores
