"""Small fits of every space and term, and what a user can read from them.

To keep a release's files, run this with that release: python saved_fits.py format_N
The files of earlier formats stay, to show that they still open.
"""

import datetime as dt
import json
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import cftime
import numpy as np
import pandas as pd
import xarray as xr

import hsfd

N = 48
STEP = np.arange(N)
X1, X2 = STEP * 0.618 % 1, STEP * 0.414 % 1
SMOOTH = hsfd.Smooth(0.6, degree=1, grid=5)


def response(time=None, **coords):
    time = pd.date_range("2001", periods=N, freq="17D") if time is None else time
    wave = np.sin(np.outer(X1 + X2**2, np.arange(1, 7)) + STEP[:, None] % 5).reshape(N, 3, 2)
    axes = {"time": time, "lon": [0.0, 10.0, 30.0], "lat": np.float32([50, 40])}
    return xr.DataArray(2 + wave, axes, name="t", attrs={"units": "K"}).assign_coords(coords)


def terms():
    da = response()
    X = {"x": np.append(X1[:-1], 90), "z": X2, "w": np.cos(STEP), "v": np.sin(STEP * 2.0)}
    X |= {"g": np.tile(["a", "b"], N // 2), "season": da.time, "trend": da.time}
    chosen = {
        "x": hsfd.Smooth(),
        "z": hsfd.Smooth([0.5, 0.9], by="g", kernel="biweight", grid=5),
        "v": hsfd.Smooth(2.0, degree=0, by="w", grid=4),
        "season": hsfd.Periodic("year", pd.Timedelta("120D"), degree=0, grid=6),
        "trend": hsfd.Linear(),
        ("z", "season"): hsfd.Interaction((0.7, 150), grid=4),
    }
    return da, X, {"terms": chosen, "weights": 1.0 + STEP % 3, "align": "day"}


def backfitting():
    options = {"terms": SMOOTH, "solver": hsfd.Backfitting(tol=1e-6)}
    return response(), {"x": X1, "z": X2}, options | {"space": hsfd.Sobolev("lon", order=2)}


def gaps():
    da = response()
    da[::5, 0, 0] = da[:, 1, 1] = np.nan
    weights = xr.DataArray([1.0, 3.0], {"lat": da.lat})
    return da, {"x": X1}, {"terms": SMOOTH, "space": hsfd.L2(weights=weights)}


def functional():
    da = response()
    curves = (response() ** 2).isel(lat=0).rename(lon="level")
    chosen = {"x": SMOOTH, "c": hsfd.Functional(2, space="density")}
    return da, {"x": X1, "c": curves}, {"terms": chosen, "space": hsfd.Density(["lon", "lat"])}


def calendar():
    da = response(xr.date_range("2001", periods=N, freq="17D", calendar="360_day"))
    bounds = (cftime.Datetime360Day(2000, 2, 30), "2004-01-01")
    chosen = {
        "trend": hsfd.Smooth("400D", bounds=bounds, grid=5),
        "wave": hsfd.Periodic(dt.timedelta(70), np.timedelta64(30, "D"), grid=6),
    }
    options = {"terms": chosen, "weights": np.ones(N), "cv": 3}
    space = hsfd.Simplex("lon", total=100, zeros=0.1)
    return da, {"trend": da.time, "wave": da.time}, options | {"space": space}


def zones(zone="Australia/Melbourne"):
    time = pd.date_range("2001-03-20", periods=N, freq="7h", tz=zone)
    da = response(time).quantile([0.1, 0.5, 0.9], "lon")
    options = {"terms": {"hour": hsfd.Periodic("day", 6, grid=8)}, "weights": np.ones(N)}
    return da, {"hour": da.time}, options | {"space": hsfd.Quantiles("quantile")}


def dateutil():
    return zones("dateutil/America/Denver")


def labels():
    odd = {"flag": True, "tree": {"a": [1]}, "range": np.float32([0, 1]), "none": None}
    mixed = [[b"a", Decimal("0.1")], [Fraction(1, 3), 2j], [dt.time(6), pd.NA]]
    dates = [dt.date(2000, 1, 2), dt.datetime(2000, 1, 2, 3), pd.Timestamp("2000", tz="Asia/Tokyo")]
    da = response(
        mixed=(("lon", "lat"), np.array(mixed, object), odd),
        dates=("lon", np.array(dates, object)),
        month=("lon", pd.period_range("2020-01", periods=3, freq="M")),
        band=("lon", pd.CategoricalIndex(pd.cut([1, 2, 3], 3))),
        lead=("lat", pd.to_timedelta([1, 2], "h")),
        run="first",
    )
    X = {"wind m/s": X1, "g": pd.cut(X2, [-1, 0.5, 1])}
    space = hsfd.Simplex("lon", metric="euclidean")
    return da, X, {"terms": {"wind m/s": hsfd.Linear(by="g")}, "space": space}


def stacked():
    da = response().stack(cell=["lon", "lat"])
    return da, {"x": X1}, {"terms": hsfd.Smooth(pd.Series([0.5, 0.7]).to_numpy(), grid=5)}


CASES = (terms, backfitting, gaps, functional, calendar, zones, dateutil, labels, stacked)


def results(fit, X):
    """Return numbers and text, each by name."""
    arrays = {"prediction": fit.predict(X)[::4], "intercept": fit.intercept, **fit.components}
    tables = {"selection": fit.selection, "convergence": fit.convergence, "weights": fit.weights}
    tables["summary"] = fit.summary()[["edf", "share", "concurvity"]]
    tables["bandwidths"] = np.hstack([0, *fit.bandwidths.values()])
    numbers = {
        name: np.asarray(values, float).ravel().tolist()
        for name, values in (arrays | tables).items()
        if values is not None
    }
    text = {
        "labels": {
            str(name): list(map(str, coordinate.values.flat))
            for name, coordinate in fit.intercept.coords.items()
        },
        "dims": {name: list(array.dims) for name, array in arrays.items()},
        "units": {name: array.attrs.get("units") for name, array in arrays.items()},
        "kinds": [type(part).__name__ for part in (fit.space, *fit.terms.values())],
        "columns": list(fit.selection),
    }
    return {"numbers": numbers, "text": text}


if __name__ == "__main__":
    for case in CASES:
        da, X, options = case()
        fit, path = da.hsbf.fit(X, **options), Path(sys.argv[1], case.__name__)
        fit.to_netcdf(path.with_suffix(".nc"))
        path.with_suffix(".json").write_text(json.dumps(results(fit, X)) + "\n")
