"""Simulated fields, for the calibration of an area mean's band and p-value."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr

import hsfd
from benchmarks.designs import autoregression, uniform

# What each design adds to correlated local noise under a weak, slow pattern that all cells share.
DESIGNS = {"complete": 300, "gaps": 300, "stretches kept": 1000}

_PLACES = np.linspace(0, 1, 60)
_AREA = xr.DataArray(_PLACES < 0.7, dims="place")
_ROOT = np.linalg.cholesky(np.exp(-abs(_PLACES[:, None] - _PLACES) / 0.03))


def replicate(design: str, rng: np.random.Generator) -> dict[str, float]:
    """Fit one record by default, and compare two settings of a wave and of a null effect."""
    n = DESIGNS[design]
    X = dict(zip(["wave", "null"], uniform(rng, n, 2, rho=0.8).T, strict=True))
    values = np.outer(np.sin(2 * np.pi * X["wave"]), _PLACES)
    values += rng.normal(size=values.shape) @ _ROOT.T
    values += 0.3 * autoregression(rng.normal(size=(n, 1)), 0.7)
    if design == "gaps":  # a third of the cells start late, and a tenth of all values are lost
        late = np.arange(n)[:, None] < rng.uniform(0, 0.6 * n, len(_PLACES))
        values[late & (np.arange(len(_PLACES)) % 3 == 0)] = np.nan
        values[rng.uniform(size=values.shape) < 0.1] = np.nan
    da = xr.DataArray(values, {"day": pd.date_range("2000", periods=n)}, ("day", "place"))
    # As for a field too large for all its residuals to be kept.
    with patch("hsfd.budgets.KEPT_VALUES", 1) if design == "stretches kept" else nullcontext():
        inference: hsfd.Inference = da.hsbf.fit(X).infer(da, X)
    wave, null = (inference.difference({x: 0.25}, {x: 0.75}, mean_over=_AREA) for x in X)
    truth = 2 * _PLACES[_AREA.values].mean()
    return {
        "pointwise/wave": bool(wave.lower <= truth <= wave.upper),
        "pointwise/null": bool(null.lower <= 0 <= null.upper),
        "test of zero": bool(null.pvalue < 0.05),
    }
