"""Designs for the calibration of bands and tests where each cell has its own predictors."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import hsfd  # noqa: F401 (registers the accessor)

DESIGNS = (
    "independent",
    "serial",
    "alike cells",
    "unequal variance",
    "gaps and weights",
    "outliers",
    "groups",
)

_CELLS = 12


def replicate(design: str, n: int, rng: np.random.Generator) -> dict[str, float]:
    """Fit a wave, a line and nothing by cell, beside a shared wave, and score the inference."""
    coords = {"time": pd.date_range("2000", periods=n), "cell": np.arange(_CELLS)}
    rho, common = 0.6 * (design == "serial"), 0.9 * (design == "alike cells")

    def draw() -> xr.DataArray:
        shocks = np.sqrt(1 - common) * rng.normal(size=(n, _CELLS))
        shocks += np.sqrt(common) * rng.normal(size=(n, 1))
        return xr.DataArray(lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks, axis=0), coords)

    wave, noise, options = draw(), 0.5 * draw(), {}
    scale = 1 + wave.cell / 4
    shared = xr.DataArray(rng.uniform(size=n), {"time": wave.time})
    X = {"wave": wave * scale, "line": draw(), "null": draw(), "shared": shared}
    effects = {
        "wave": lambda x: np.sin(1.5 * x / scale),
        "line": lambda x: x / 2,
        "null": lambda x: 0 * x,
        "shared": lambda x: np.sin(2 * np.pi * x) + 0 * scale,
    }
    weights = xr.ones_like(wave)
    if design == "unequal variance":
        noise *= np.exp(0.3 * wave + 0.3 * X["null"])
    if design == "groups":  # 15 of unequal size, with half of all variances in common
        group = options["groups"] = np.sort(rng.choice(15, n, p=rng.dirichlet(np.full(15, 3))))
        noise = (noise + 0.5 * rng.normal(size=(15, _CELLS))[group]) / np.sqrt(2)
        for name in ("line", "null"):
            X[name] = (X[name] + rng.normal(size=(15, _CELLS))[group]) / np.sqrt(2)
    if design == "gaps and weights":
        weights = options["weights"] = wave.copy(data=rng.uniform(-0.3, 2, wave.shape).clip(0))
    if design == "outliers":
        noise, options["loss"] = noise.where(rng.random(wave.shape) > 0.01, 30 * noise), "huber"
    da = (noise + sum(effects[name](x) for name, x in X.items())).where(weights > 0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        inference = da.hsbf.fit(X, **options).infer(da, X)
    scores = {}
    for name, effect in effects.items():
        for kind in ("pointwise", "simultaneous"):
            band = inference.band(name, simultaneous=kind == "simultaneous")
            truth = effect(band[name]) - effect(X[name]).weighted(weights).mean("time")
            covered = (band.lower <= truth) & (truth <= band.upper)
            scores[f"{kind}/{name}"] = float(
                covered.mean() if kind == "pointwise" else covered.all()
            )
    tests = inference.test()
    scores["test of zero"] = tests.pvalue["null"] < 0.05
    scores["test of line"] = tests.pvalue_linear["line"] < 0.05
    return scores
