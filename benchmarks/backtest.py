"""Time a year of daily refits with day-ahead forecasts, and compare them with refits by hand."""

import time
import warnings

import numpy as np
import xarray as xr

import hsfd
from benchmarks.markdown import print_table
from benchmarks.tasks.load import TERMS, victoria_load

_DAYS_BY_HAND = 5


def measure(load: xr.DataArray, X: xr.Dataset, start: int) -> dict[str, float]:
    """Backtest from day `start` on, and refit on evenly spread days."""
    began = time.process_time()
    result = load.hsbf.cross_validate(X, hsfd.Rolling(start, "1D"), lead=1, terms=TERMS)
    seconds, errors = time.process_time() - began, result.prediction - load

    terms = load[:start].hsbf.fit(X, terms=TERMS).terms
    began, differences = time.process_time(), []
    for day in np.linspace(start, len(load) - 1, _DAYS_BY_HAND, dtype=int):
        inference = load[:day].hsbf.fit(X, terms=terms).infer(load[:day], X)
        differences.append(inference.forecast(X, load)[day] - result.prediction[day])
    return {
        "CPU, s": seconds,
        "by hand, s": (time.process_time() - began) * (len(load) - start) / _DAYS_BY_HAND,
        "RMSE": float((errors**2).mean() ** 0.5),
        "RMS difference": float(np.mean(np.square(differences)) ** 0.5),
    }


def main() -> None:
    """Print a row for predictors by slot, and one for their daily means."""
    warnings.filterwarnings("ignore", ".*outside")
    task = victoria_load()
    models = {"by slot": task.X, "daily means": task.X.mean("hour")}
    rows = (
        {"predictors": name} | {k: f"{v:.1f}" for k, v in measure(task.load, X, task.train).items()}
        for name, X in models.items()
    )
    print_table("Victoria, 2014", rows)


if __name__ == "__main__":
    main()
