"""Generated inputs of any size, and the plain operations that bound the work on them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import hsfd
from hsfd.inference.inference import Inference

_SPLINE_COLUMNS = 10
DRAWS = 10


class Size(NamedTuple):
    """Samples, values in one response, and continuous predictors."""

    n: int
    T: int
    d: int


@dataclass(frozen=True)
class Workload:
    """Curves with smooth effects of `d` predictors. Each member is made on first use."""

    size: Size
    folder: Path
    seed: int

    @cached_property
    def X(self) -> xr.Dataset:
        """Uniform predictors x0, x1 and so on."""
        values = np.random.default_rng([self.seed, 0]).random((self.size.d, self.size.n))
        return xr.Dataset({f"x{j}": ("sample", x) for j, x in enumerate(values)})

    @cached_property
    def with_level(self) -> xr.Dataset:
        """The predictors, and a factor of strings."""
        return self.X.assign(level=("sample", np.resize(list("abcdefg"), self.size.n)))

    @cached_property
    def by_cell(self) -> xr.Dataset:
        """The predictors, of which x0 differs a little from cell to cell."""
        noise = np.random.default_rng([self.seed, 2]).normal(0, 0.05, self.y.shape)
        return self.X.assign(x0=self.X.x0 + self.y.copy(data=noise))

    @cached_property
    def for_each_term(self) -> xr.Dataset:
        """The predictors, repeated until a prediction is as large as a decomposition."""
        return xr.concat([self.X] * self.size.d, "sample")

    @cached_property
    def for_each_draw(self) -> xr.Dataset:
        """The predictors, repeated until a prediction is as large as a simulation."""
        return xr.concat([self.X] * DRAWS, "sample")

    @cached_property
    def runs(self) -> xr.Dataset:
        """The predictors and responses, folded into four members."""
        folded = self.X.assign(y=self.y).coarsen(sample=self.size.n // 4)
        return folded.construct(sample=("member", "step"))

    @cached_property
    def y(self) -> xr.DataArray:
        """Responses (sample, u): signal and noise on six modes, plus a little rough noise."""
        n, width, _ = self.size
        rng, u = np.random.default_rng([self.seed, 1]), np.linspace(0, 1, width)
        scores = 0.5 * rng.standard_normal((n, 6))
        for x in self.X.values():
            scores += np.sin(np.outer(x, rng.uniform(1, 8, 6)) + rng.uniform(0, 7, 6))
        values = rng.normal(0, 0.02, (n, width))
        values += scores @ (np.cos(np.pi * np.outer(range(6), u)) / np.c_[1:7])
        return xr.DataArray(values, {"u": u}, ("sample", "u"), "y")

    @cached_property
    def positive(self) -> xr.DataArray:
        """Responses that every space accepts: positive and increasing."""
        return np.exp(self.y / 4).cumsum("u").assign_coords(u=self.y.u)

    @cached_property
    def series(self) -> xr.DataArray:
        """The responses as one series with a reading every five minutes."""
        times = pd.date_range("1900", periods=self.y.size, freq="5min")
        return xr.DataArray(self.y.values.ravel(), {"time": times})

    @cached_property
    def curves(self) -> xr.DataArray:
        """The series, cut into days."""
        return self.series.hsbf.to_curves()

    @cached_property
    def fit(self) -> hsfd.Fit:
        """The default fit."""
        return self.y.hsbf.fit(self.X)

    @cached_property
    def inference(self) -> Inference:
        """The default inference on `fit`."""
        return self.fit.infer(self.y, self.X)

    @cached_property
    def forecaster(self) -> Inference:
        """The inference, once it has learned the errors' memory and spread, which it keeps."""
        self.inference.simulate(self.X, 1)
        self.inference.simulate(self.X, 1, history=self.y)
        return self.inference

    @cached_property
    def inference_file(self) -> Path:
        """The saved inference."""
        self.inference.to_netcdf(path := self.folder / "inference.nc")
        return path

    @cached_property
    def data_file(self) -> Path:
        """A netCDF file of the responses and predictors."""
        self.X.assign(y=self.y).to_netcdf(path := self.folder / "data.nc")
        return path

    @cached_property
    def fit_file(self) -> Path:
        """The saved fit."""
        self.fit.to_netcdf(path := self.folder / "fit.nc")
        return path

    @cached_property
    def components(self) -> xr.Dataset:
        """The fit's components, as plain xarray data."""
        return xr.Dataset({f"effect_{name}": da for name, da in self.fit.components.items()})

    @cached_property
    def components_file(self) -> Path:
        """A netCDF file of `components`."""
        self.components.to_netcdf(path := self.folder / "components.nc")
        return path

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The result of `least_squares`."""
        return self.least_squares()

    def design(self) -> np.ndarray:
        """Ten cosines of each predictor, as many columns as mgcv gives a spline."""
        angles = self.X.to_dataarray().values.T[..., None] * np.arange(1, _SPLINE_COLUMNS + 1)
        return np.cos(np.pi * angles).reshape(self.size.n, -1)

    def least_squares(self) -> np.ndarray:
        """One untuned ridge regression on `design`: the least that an additive fit can do."""
        design = self.design()
        gram = design.T @ design + np.eye(design.shape[1])
        return np.linalg.solve(gram, design.T @ self.y.values)

    def fitted(self) -> np.ndarray:
        """The predictions of `least_squares`."""
        return self.design() @ self.coefficients
