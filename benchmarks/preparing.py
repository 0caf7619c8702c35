"""The accuracy of `to_density` and `smooth`: ``python benchmarks/preparing.py [seed]``.

It uses only calls of 0.1.0, so that ``PYTHONPATH`` may point to that version.
"""

import os
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import stats

import hsfd

FAMILIES = {
    "normal": lambda x: stats.norm(2 * x, 1 + x / 2),
    "Weibull": lambda x: stats.weibull_min(2, scale=3 + 4 * x),
    "exponential": lambda x: stats.expon(scale=1 + x),
    "lognormal": lambda x: stats.lognorm(0.8, scale=1 + x),
    "Student's t, 4": lambda x: stats.t(4, x),
    "beta": lambda x: stats.beta(1 + 2 * x, 1.5),
    "two modes": lambda x: stats.dgamma(4, 3 * x),
}
PROFILES = {
    "exponential": lambda z: 4 + 20 * np.exp(-z / 300),
    "thermocline": lambda z: 12 - 8 * np.tanh((z - 200) / 50),
    "mixed layer": lambda z: 4 + 20 * np.exp(-np.maximum(z - 100, 0) / 150),
    "waves": lambda z: 5 * np.sin(z / 80),
}


def cdf(densities, at):
    """Each density's distribution function at its own row of points."""
    rows = densities.cumulative_integrate("u").values
    return np.array([np.interp(t, densities.u, row) for t, row in zip(at, rows, strict=True)])


def log_ratio_fit(family, size, rng, repeats=4):
    """Mean L1 error of predicted densities, and absolute error in % of the top 5% and 1%."""
    errors, new = [], np.linspace(0.05, 0.95, 10)
    for _ in range(repeats):
        x = rng.random(100)
        samples = xr.DataArray(family(x[:, None]).rvs((100, size), rng), dims=("s", "draw"))
        fit = samples.hsbf.to_density("draw").hsbf.fit({"x": x}, dim="s", space="density")
        predicted, truth = fit.predict({"x": new}), family(new[:, None])
        cells = np.diff(cdf(predicted, truth.ppf(np.linspace(0, 1, 51))))
        tails = (1 - cdf(predicted, truth.isf([0.05, 0.01]))) / [0.05, 0.01]
        errors.append([abs(cells - 0.02).sum(axis=1).mean(), *100 * abs(tails - 1).mean(axis=0)])
    return "{:.3f}, {:.0f}, {:.0f}".format(*np.mean(errors, axis=0))


def stations(path):
    """Whole records, and months of odd years predicted from the even years' annual cycle."""
    data = xr.load_dataset(path)
    for name in "tasmax", "pr":
        for record in data[name]:
            values, density = record.dropna("time").values, record.hsbf.to_density("time")
            quantiles = np.quantile(values, [0.9, 0.99, 0.999])
            mean = float((density * density.u).integrate("u")) / values.mean()
            tails = (1 - cdf(density.expand_dims("s"), [quantiles])[0]) / [0.1, 0.01, 0.001]
            blocks = record.values.reshape(-1, 365)[:, :360].reshape(-1, 30)
            month, even = np.arange(len(blocks)) % 12, np.arange(len(blocks)) // 12 % 2 == 0
            train = even & (np.isfinite(blocks).sum(axis=1) > 20)
            densities = xr.DataArray(blocks, dims=("s", "day")).hsbf.to_density("day")[train]
            fit = densities.hsbf.fit({"m": month[train].astype(str)}, dim="s", space="density")
            at = np.linspace(values.min(), values.max(), 200)
            predicted = cdf(fit.predict({"m": np.arange(12).astype(str)}), [at] * 12)
            held = [blocks[~even & (month == m)].ravel() for m in range(12)]
            seen = [(each[np.isfinite(each), None] <= at).mean(axis=0) for each in held]
            distance = np.trapezoid(abs(predicted - seen), at).mean()
            print(name, record.location.item(), f"{mean:.2f}", tails.round(2), f"{distance:.2f}")


def profiles(shape, noise, rng):
    """RMSE of `smooth` over that of linear interpolation, on casts of 40 random depths."""
    depth, grid = np.sort(rng.uniform(0, 1000, (100, 40))), np.arange(0, 1000, 10.0)
    values = shape(depth) + noise * rng.normal(size=depth.shape)
    casts = list(zip(depth, values, strict=True))
    linear = np.array([np.interp(grid, z, y, np.nan, np.nan) for z, y in casts])
    smoothed = np.array([xr.DataArray(y, {"z": z}).hsbf.smooth("z", grid=grid) for z, y in casts])
    errors = [(each - shape(grid))[np.isfinite(linear)] ** 2 for each in (smoothed, linear)]
    return f"{np.sqrt(errors[0].mean() / errors[1].mean()):.2f}"


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
    print("hsfd", hsfd.__version__)
    for label, family in FAMILIES.items():
        print(label, *(log_ratio_fit(family, n, generator) for n in (30, 100, 1000)), sep=" | ")
    if folder := os.environ.get("HSFD_DATA"):
        stations(Path(folder) / "canada" / "ahccd_1950-2013.nc")
    for label, shape in PROFILES.items():
        print(label, *(profiles(shape, noise, generator) for noise in (0, 0.1, 1)), sep=" | ")
