"""Every public call and its yardstick, at each size of input."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d

import hsfd
from benchmarks.speed.operations import SPACES
from benchmarks.speed.timing import python
from benchmarks.speed.workload import DRAWS, Workload
from hsfd.inference.inference import Inference

Step: TypeAlias = Callable[[Workload], object]


class Group(NamedTuple):
    """Calls that share a yardstick. `needs` are members of the workload to make beforehand."""

    yardstick: str
    bound: Step
    calls: Mapping[str, Step]
    needs: tuple[str, ...] = ("y",)


def _fit(w: Workload, terms: object = None, **options: object) -> hsfd.Fit:
    return w.y.hsbf.fit(w.X, terms=terms, **options)


def _fit_in(space: hsfd.Space, w: Workload) -> hsfd.Fit:
    return w.positive.hsbf.fit(w.X, space=space)


def _validate(method: str, w: Workload) -> xr.Dataset:
    return w.y.hsbf.cross_validate(w.X, 3, method=method)


def _fit_curve(term: object, w: Workload) -> hsfd.Fit:
    return w.y.hsbf.fit(w.X.assign(curve=w.positive), terms={"curve": term})


def _backtest(lead: int | None, w: Workload) -> xr.Dataset:
    return w.y.hsbf.cross_validate(w.X, hsfd.Rolling(w.size.n // 2, w.size.n // 20), lead=lead)


def _infer(w: Workload) -> Inference:
    return w.fit.infer(w.y, w.X)


def _smooth_own_points(w: Workload) -> xr.DataArray:
    return w.y.assign_coords(place=w.y.u + w.X.x0 / w.size.T).hsbf.smooth("u", coord="place")


def _draw(_: object) -> None:
    plt.gcf().canvas.draw()
    plt.close()


def _command(w: Workload, *arguments: object) -> None:
    python("-m", "hsfd", *arguments, cache=w.folder.parent)


def _command_fit(w: Workload) -> None:
    predictors = [f"--predictor={name}" for name in w.X]
    _command(w, "fit", w.data_file, "-y", "y", *predictors, "-o", w.folder / "refit.nc")


_LOAD = "import sys, xarray; xarray.load_dataset(sys.argv[1])"
_SETTINGS = {"x0": 0.7, "x1": 0.4}, {"x0": 0.2, "x1": 0.6}
_FITS: dict[str, Step] = {
    "fit, Smooth": _fit,
    "fit, the paper's estimator": lambda w: _fit(w, hsfd.Smooth(degree=0, penalty=0), cv=10),
    "fit, backfitting": lambda w: _fit(w, solver="backfitting"),
    "fit, Periodic": lambda w: _fit(w, dict.fromkeys(w.X, hsfd.Periodic(1))),
    "fit, Linear": lambda w: _fit(w, dict.fromkeys(w.X, hsfd.Linear())),
    "fit, Categorical": lambda w: w.y.hsbf.fit(w.with_level),
    "fit, by=": lambda w: w.y.hsbf.fit(w.with_level, terms={"x0": hsfd.Smooth(by="level")}),
    "fit, Interaction": lambda w: _fit(w, {("x0", "x1"): hsfd.Interaction()}),
    "fit, Functional": partial(_fit_curve, hsfd.Functional(2)),
    "fit, LinearFunctional": partial(_fit_curve, hsfd.LinearFunctional()),
    "fit, Metric": partial(_fit_curve, hsfd.Metric()),
    "fit, an ensemble": lambda w: w.runs.y.hsbf.fit(w.runs.drop_vars("y"), dim=("member", "step")),
    "fit, groups=": lambda w: _fit(w, groups=np.arange(w.size.n) // 5),
    "fit, a predictor by cell": lambda w: w.y.hsbf.fit(w.by_cell),
    "fit, weights by cell": lambda w: _fit(w, weights=w.positive),
    "fit, Huber's loss": partial(_fit, loss="huber"),
    "fit, Positive": partial(_fit_in, hsfd.Positive()),
    "fit, bounds=": partial(_fit_in, hsfd.L2(bounds=(0, None))),
    "fit, four Dask chunks": lambda w: w.y.chunk(sample=w.size.n // 4).hsbf.fit(w.X),
    **{f"fit, {name}": partial(_fit_in, SPACES[name]) for name in list(SPACES)[1:]},
}
GROUPS = (
    Group(
        "least squares",
        Workload.least_squares,
        _FITS,
        ("positive", "with_level", "by_cell", "runs"),
    ),
    Group(
        "3 x least squares",
        lambda w: [w.least_squares() for _ in range(3)],
        {
            f"cross_validate, {method}": partial(_validate, method)
            for method in ("sbf", "nw", "knn", "linear", "mean")
        },
    ),
    Group(
        "design @ coefficients",
        Workload.fitted,
        {"predict": lambda w: w.fit.predict(w.X)},
        ("fit", "coefficients"),
    ),
    Group(
        "y - design @ coefficients",
        lambda w: w.y - w.fitted(),
        {"residuals": lambda w: w.fit.residuals(w.y, w.X), "mse": lambda w: w.fit.mse(w.y, w.X)},
        ("fit", "coefficients"),
    ),
    Group(
        "residuals",
        lambda w: w.fit.residuals(w.y, w.X),
        {
            "remove": lambda w: w.fit.remove(w.y, w.X, "x0"),
            "score": lambda w: w.fit.score(w.y, w.X),
            "forecast": lambda w: w.forecaster.forecast(w.X, w.y),
            "prediction_band, history=": lambda w: w.forecaster.prediction_band(w.X, history=w.y),
        },
        ("forecaster",),
    ),
    Group(
        "predict, as many values",
        lambda w: w.fit.predict(w.for_each_term),
        {"decompose": lambda w: w.fit.decompose(w.X)},
        ("fit", "for_each_term"),
    ),
    Group(
        "predict, as many values",
        lambda w: w.fit.predict(w.for_each_draw),
        {
            "simulate": lambda w: w.forecaster.simulate(w.X, DRAWS).compute(),
            "simulate, history=": lambda w: w.forecaster.simulate(
                w.X, DRAWS, history=w.y
            ).compute(),
        },
        ("forecaster", "for_each_draw"),
    ),
    Group(
        "xarray differentiate",
        lambda w: w.components.effect_x0.differentiate("x0"),
        {
            "contrast": lambda w: w.fit.contrast("x0", 0.7, 0.2),
            "derivative": lambda w: w.fit.derivative("x0"),
            "difference": lambda w: w.fit.difference(*_SETTINGS),
            "summary": lambda w: w.fit.summary(),
        },
        ("components",),
    ),
    Group(
        "fit",
        _fit,
        {
            # An inference keeps what it has worked out, so each call starts a new one.
            "infer": _infer,
            "infer, band": lambda w: _infer(w).band("x0"),
            "infer, simultaneous band": lambda w: _infer(w).band("x0", simultaneous=True),
            "infer, contrast": lambda w: _infer(w).contrast("x0", 0.7, 0.2),
            "infer, test": lambda w: _infer(w).test(),
            "infer, prediction_band": lambda w: _infer(w).prediction_band(w.X),
            "infer, difference": lambda w: _infer(w).difference(*_SETTINGS),
            "infer, mean_over=": lambda w: _infer(w).difference(*_SETTINGS, mean_over=w.y.u < 0.5),
            "infer, derivative": lambda w: _infer(w).derivative("x0"),
            "infer, forecast": lambda w: _infer(w).forecast(w.X, w.y),
            "infer, to_netcdf": lambda w: _infer(w).to_netcdf(w.folder / "saved.nc"),
            "backtest, 10 steps": partial(_backtest, None),
            "backtest, lead=1": partial(_backtest, 1),
        },
        ("fit",),
    ),
    Group(
        "NumPy gradient",
        lambda w: np.gradient(w.y.u.values),
        {"measure": lambda w: SPACES["L2"].measure(w.y)},
    ),
    Group(
        "SciPy Gaussian filter",
        lambda w: gaussian_filter1d(w.y.values, 2),
        {"smooth": lambda w: w.y.hsbf.smooth("u"), "smooth, coord=": _smooth_own_points},
    ),
    Group(
        "pandas resample",
        lambda w: w.series.to_series().resample("D").mean(),
        {
            "to_curves": lambda w: w.series.hsbf.to_curves(),
            "to_series": lambda w: w.curves.hsbf.to_series(),
        },
        ("curves",),
    ),
    Group(
        "NumPy histogram by row",
        lambda w: np.apply_along_axis(lambda row: np.histogram(row, 100)[0], 1, w.y.values),
        {"to_density": lambda w: w.y.rename(u="draw").hsbf.to_density("draw")},
    ),
    Group(
        "NumPy eigh",
        lambda w: np.linalg.eigh(np.cov(w.y.values, rowvar=False)),
        {"fpca": lambda w: w.y.hsbf.fpca("sample", 5)},
    ),
    Group(
        "xarray plot",
        lambda w: _draw(w.components.effect_x0.plot()),
        {
            "plot": lambda w: _draw(w.fit.plot("x0")),
            "infer, plot": lambda w: _draw(w.inference.plot("x0")),
        },
        ("components", "inference"),
    ),
    Group(
        "xarray to_netcdf",
        lambda w: w.components.to_netcdf(w.folder / "saved.nc"),
        {"to_netcdf": lambda w: w.fit.to_netcdf(w.folder / "saved.nc")},
        ("components",),
    ),
    Group(
        "xarray load_dataset",
        lambda w: xr.load_dataset(w.components_file),
        {
            "open_fit": lambda w: hsfd.open_fit(w.fit_file),
            "open_inference": lambda w: hsfd.open_inference(w.inference_file),
        },
        ("fit_file", "inference_file", "components_file"),
    ),
    Group(
        "Python loading the data",
        lambda w: python("-c", _LOAD, w.data_file, cache=w.folder.parent),
        {
            "hsfd fit": _command_fit,
            "hsfd predict": lambda w: _command(
                w, "predict", w.fit_file, w.data_file, "-o", w.folder / "predicted.nc"
            ),
            "hsfd forecast": lambda w: _command(
                w,
                "forecast",
                w.inference_file,
                w.data_file,
                w.data_file,
                "-o",
                w.folder / "forecast.nc",
            ),
            "hsfd demo": lambda w: _command(w, "demo", "-o", w.folder / "demo.nc"),
            "hsfd show": lambda w: _command(w, "show", w.fit_file),
        },
        ("data_file", "fit_file", "inference_file"),
    ),
)
