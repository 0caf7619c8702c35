"""Test errors, written apart from hsfd's spaces so that a fault there cannot hide itself.

Each takes observed and predicted responses with the samples on the first dimension. A prediction
that is missing where there is an observation makes the error NaN.
"""

import numpy as np
import xarray as xr


def cell_areas(response: xr.DataArray) -> xr.DataArray:
    """The relative area of each cell of the domain: cos(latitude), or 1 without a latitude."""
    areas = xr.ones_like(response.isel({response.dims[0]: 0}, drop=True), dtype=float)
    for name in {"lat", "latitude"} & set(response.dims):
        areas = areas * np.cos(np.radians(response[name].astype(float)))
    return areas


def rmse(observed: xr.DataArray, predicted: xr.DataArray) -> float:
    """The root mean square error over observed values, weighted by area."""
    squares = np.where(observed.isnull(), 0, (observed.values - predicted.values) ** 2)
    weights = observed.notnull().values * cell_areas(observed).values
    return float(np.sqrt((weights * squares).sum() / weights.sum()))


def integrated_square(observed: xr.DataArray, predicted: xr.DataArray) -> float:
    """The mean over curves of the integrated squared error."""
    squares = (observed.values - predicted.values) ** 2
    return float(np.trapezoid(squares, observed[observed.dims[-1]].values).mean())


def aitchison_square(observed: xr.DataArray, predicted: xr.DataArray) -> float:
    """The mean squared Aitchison distance between compositions."""
    ratios = np.log(observed.values / predicted.values)
    return float(ratios.var(axis=-1).mean() * ratios.shape[-1])


def bayes_square(observed: xr.DataArray, predicted: xr.DataArray) -> float:
    """The mean squared Bayes distance between densities on an interval of length 1."""
    ratios, u = np.log(observed.values / predicted.values), observed[observed.dims[-1]].values
    return float((np.trapezoid(ratios**2, u) - np.trapezoid(ratios, u) ** 2).mean())
