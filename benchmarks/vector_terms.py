"""Known effects of curves and places, for the calibration of their terms' bands."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

import hsfd

_S = np.linspace(0, 1, 24)
_SHAPE = xr.DataArray([1.0, 0.5, -1.0], dims="cell")

Design = tuple[dict[str, Any], dict[Any, Any], np.ndarray, Callable[[xr.Dataset], np.ndarray]]
"""The predictors, the term, its effect on each sample, and its true component given a band."""


def _linear(x: xr.DataArray, coefficient: np.ndarray, weights: np.ndarray) -> Design:
    terms = {"x": hsfd.LinearFunctional()}
    return {"x": x}, terms, x.values @ (coefficient * weights), lambda _: coefficient


def coefficient(n: int, rng: np.random.Generator) -> Design:
    """A wave against Brownian motion from a random start."""
    x = xr.DataArray(rng.normal(size=(n, len(_S))).cumsum(axis=1), {"s": _S}, ("sample", "s"))
    return _linear(x, np.sin(2 * np.pi * _S), np.trapezoid(np.eye(len(_S)), _S))


def lag_profile(n: int, rng: np.random.Generator) -> Design:
    """A rise and a decay over 18 lags of a persistent index."""
    lags = np.arange(18)
    index = np.convolve(rng.normal(size=n + 60), 0.7 ** np.arange(44), "valid")
    past = np.lib.stride_tricks.sliding_window_view(index, len(lags))[:, ::-1]
    x = xr.DataArray(past, {"lag": lags}, ("sample", "lag"))
    return _linear(x, 0.2 * lags * np.exp(-lags / 2.5), np.ones(len(lags)))


def curves(n: int, rng: np.random.Generator) -> Design:
    """A function of the distance from the mean, among curves with two modes."""
    amplitudes = rng.uniform(-1, 1, (n, 2))
    waves = np.sqrt(2) * np.array([np.sin(2 * np.pi * _S), np.cos(2 * np.pi * _S)])
    x = xr.DataArray(amplitudes @ waves, {"s": _S}, ("sample", "s"))
    effect = np.cos(2.5 * np.hypot(*(amplitudes - amplitudes.mean(axis=0)).T))

    def truth(band: xr.Dataset) -> np.ndarray:
        return np.cos(2.5 * np.hypot(band.x_pc1.values, band.x_pc2.values)) - effect.mean()

    return {"x": x}, {"x": hsfd.Metric()}, effect, truth


def sphere(n: int, rng: np.random.Generator) -> Design:
    """A wave and a gradient over the whole sphere."""
    X = {"lat": np.degrees(np.arcsin(rng.uniform(-1, 1, n))), "lon": rng.uniform(-180, 180, n)}

    def at(places: Any) -> np.ndarray:
        lat, lon = np.radians([places["lat"], places["lon"]])
        return np.sin(3 * np.cos(lat) * np.cos(lon)) + np.sin(lat)

    terms = {("lat", "lon"): hsfd.Metric(space="sphere")}
    return X, terms, at(X), lambda band: at(band) - at(X).mean()


DESIGNS = {
    "LinearFunctional, curves": coefficient,
    "LinearFunctional, lags": lag_profile,
    "Metric, curves": curves,
    "Metric, sphere": sphere,
}


def replicate(design: str, n: int, rng: np.random.Generator) -> dict[str, float]:
    """Fit one record by default, and score the term's bands; then its test on the noise alone."""
    X, terms, effect, truth = DESIGNS[design](n, rng)
    noise = xr.DataArray(rng.normal(0, 0.5, (n, len(_SHAPE))), dims=("sample", "cell"))
    da = noise + xr.DataArray(effect, dims="sample") * _SHAPE
    fit = da.hsbf.fit(X, dim="sample", terms=terms)
    (name,), inference, scores = fit.components, fit.infer(da, X), {}
    for kind in ("pointwise", "simultaneous"):
        band = inference.band(name, simultaneous=kind == "simultaneous")
        true = np.outer(truth(band), _SHAPE)
        covered = (band.lower.values <= true) & (true <= band.upper.values)
        scores[kind] = covered.mean() if kind == "pointwise" else covered.all()
    null = noise.hsbf.fit(X, dim="sample", terms=fit.terms).infer(noise, X)
    return scores | {"test of zero": null.test().pvalue[name] < 0.05}
