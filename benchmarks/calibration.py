"""Measure the coverage of bands and the size of tests by simulation, and compare with mgcv.

Run ``python -m benchmarks.calibration``. It prints Markdown tables, with a ``*`` after any figure
outside its target. The comparison needs Rscript with mgcv on the PATH.
"""

import argparse
import itertools
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

import hsfd  # noqa: F401 (registers the accessor)
from benchmarks import areas, cell_bands, levels, vector_terms
from benchmarks.designs import DESIGNS, FAULTS, Rows, uniform
from benchmarks.markdown import line

TARGETS = {
    "pointwise": (92.5, 98),
    "simultaneous": (90, 99.5),
    "test of zero": (1.5, 8),
    "test of line": (1.5, 8),
    "false discoveries": (0, 8),
    "prediction": (87, 93),
    "power": (0, 100),
}
# The designs beyond one daily run, with their numbers of units.
POOLED = [
    ("members, own noise", 150),
    ("members, shared noise", 150),
    ("ragged panel", 150),
    ("shuffled panel", 150),
    ("groups", 15),
    ("groups", 100),
    ("normal tail", 500),
    ("zero-inflated tail", 500),
    ("lognormal tail", 500),
    ("sites with offsets", 60),
    ("short trend", 50),
    ("mixed persistence", 150),
]
EFFECTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "wave": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 1.5 * np.exp(-0.5 * ((x - 0.35) / 0.12) ** 2),
    "line": lambda x: x,
    "null": np.zeros_like,
}
_NEW_SAMPLES = 50
_SCRIPT = Path(__file__).with_name("calibration.R")

_HOURS = np.linspace(0, 1, 12)
_PARTS = np.array(["a", "b", "c", "d"])
# Each effect's shape over the domain. The first is absent from half of it, for false discoveries.
_SHAPES: dict[str, dict[str, np.ndarray]] = {
    "curve": {
        "wave": np.sin(2 * np.pi * _HOURS).clip(0).round(9),
        "line": 1 + _HOURS,
        "null": np.zeros(len(_HOURS)),
    },
    "composition": {
        "bump": np.array([1, -1, 0, 0]),
        "line": np.array([1, 0, 0, -1]),
        "null": np.zeros(len(_PARTS)),
    },
}


@dataclass(frozen=True)
class Scenario:
    """A kind of response and of errors, and a number of units."""

    response: str
    errors: str
    n: int

    def effect(self, name: str, x: np.ndarray) -> np.ndarray:
        """The true effect (len(x), cells), not centred; centred log-ratios for compositions."""
        return np.outer(EFFECTS[name](x), _SHAPES[self.response][name])

    def rows(self, rng: np.random.Generator) -> Rows:
        """Draw the predictors and the errors."""
        root = np.linalg.cholesky(np.exp(-abs(_HOURS[:, None] - _HOURS) / 0.3))
        root = root if self.response == "curve" else np.eye(len(_PARTS))

        def noise(*shape: int) -> np.ndarray:
            return 0.5 * rng.normal(size=(*shape, len(root))) @ root.T

        return DESIGNS[self.errors](self.n, rng, noise)

    def record(self, rows: Rows, slope: float = 0.0) -> tuple[xr.DataArray, xr.Dataset]:
        """Add the effects and label the result. `slope` gives the null predictor an effect."""
        X = dict(zip(_SHAPES[self.response], rows.predictors.T, strict=True))
        values = sum(self.effect(name, x) for name, x in X.items()) + rows.errors
        shape = _SHAPES[self.response]["line"]
        values += slope * np.outer(X["null"], shape / np.sqrt(np.mean(shape**2)))
        coords = {}
        if rows.days is not None:
            coords["day"] = "sample", pd.Timestamp("2000") + pd.to_timedelta(rows.days, "D")
        table = xr.Dataset({name: ("sample", x) for name, x in X.items()}, coords)
        if self.response == "curve":
            return xr.DataArray(values, coords | {"hour": _HOURS}, ("sample", "hour")), table
        shares = softmax(values, axis=1)
        return xr.DataArray(shares, coords | {"part": _PARTS}, ("sample", "part")), table

    def faint_slope(self, rng: np.random.Generator) -> float:
        """Return two true standard errors of one cell's least-squares slope."""
        draws = [self.rows(rng) for _ in range(200)]
        return 2 * np.std([np.polyfit(r.predictors[:, 2], r.errors, 1)[0] for r in draws])


def replicate(scenario: Scenario, slope: float, rng: np.random.Generator) -> dict[str, float]:
    """Fit one simulated record by default, and score everything that inference offers."""
    rows = scenario.rows(rng)
    da, X = scenario.record(rows)
    options = {"space": "l2" if scenario.response == "curve" else "simplex", "groups": rows.groups}
    inference = da.hsbf.fit(X, **options).infer(da, X)
    scores = {}
    for name in _SHAPES[scenario.response]:
        for kind in ("pointwise", "simultaneous"):
            band = inference.band(name, simultaneous=kind == "simultaneous")
            truth = scenario.effect(name, band[name].values)
            truth -= scenario.effect(name, X[name].values).mean(axis=0)
            covered = (band.lower.values <= truth) & (truth <= band.upper.values)
            scores[f"{kind}/{name}"] = covered.mean() if kind == "pointwise" else covered.all()
    tests = inference.test()
    scores["test of zero"] = tests.pvalue["null"] < 0.05
    scores["test of line"] = tests.pvalue_linear["line"] < 0.05
    for name in (next(iter(_SHAPES[scenario.response])), "null"):
        marked = inference.contrast(name, 0.25, 0.75).significant.values
        unchanged = np.ptp(scenario.effect(name, np.array([0.25, 0.75])), axis=0) == 0
        scores[f"false discoveries/{name}"] = (marked & unchanged).sum() / max(marked.sum(), 1)
    new, new_X = scenario.record(scenario.rows(rng))
    some = rng.permutation(len(new))[:_NEW_SAMPLES]
    new, new_X = new.isel(sample=some), new_X.isel(sample=some)
    band = inference.prediction_band(new_X)
    scores["prediction"] = np.mean(
        (band.lower.values <= new.values) & (new.values <= band.upper.values)
    )
    da, X = scenario.record(rows, slope)
    fit = da.hsbf.fit(X, terms=inference.fit.terms, **options)
    scores["power"] = fit.infer(da, X).test().pvalue["null"] < 0.05
    return scores


def calibrate(scenario: Scenario, replications: int, seed: int = 0) -> pd.Series:
    """Average the scores over replications, in percent."""
    rng = np.random.default_rng([seed, scenario.n, list(DESIGNS).index(scenario.errors)])
    slope = scenario.faint_slope(rng)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # values past the support
        rows = [replicate(scenario, slope, rng) for _ in range(replications)]
    return 100 * pd.DataFrame(rows, dtype=float).mean()


def compare(n: int, replications: int, seed: int = 0) -> pd.DataFrame:
    """Set band widths, coverage and power beside mgcv's, on scalars with independent errors."""
    rng = np.random.default_rng([seed, n])
    # The bump is scaled to be barely detectable at any n, or both powers would be 100%.
    strengths = {"wave": 1, "bump": 3 / np.sqrt(n), "line": 1, "null": 0}
    grid = np.linspace(0.02, 0.98, 25)
    records, ours, truths = [], [], []
    for _ in range(replications):
        X = dict(zip(EFFECTS, uniform(rng, n, len(EFFECTS)).T, strict=True))
        parts = {name: strengths[name] * EFFECTS[name](x) for name, x in X.items()}
        da = xr.DataArray(sum(parts.values()) + rng.normal(0, 0.5, n), dims="sample")
        inference = da.hsbf.fit(X).infer(da, X)
        for name, pvalue in inference.test().pvalue.items():
            band = inference.band(name)
            limits = [np.interp(grid, band[name], band[end]) for end in ("lower", "upper")]
            ours.append(np.r_[pvalue, *limits])
            truths.append(strengths[name] * EFFECTS[name](grid) - parts[name].mean())
        records.append(np.column_stack([da, *X.values()]))
    with tempfile.TemporaryDirectory() as folder:
        np.array(records).tofile(Path(folder, "records"))
        grid.tofile(Path(folder, "grid"))
        subprocess.run(["Rscript", _SCRIPT, folder, str(n), str(len(EFFECTS))], check=True)
        theirs = np.fromfile(Path(folder, "results")).reshape(len(ours), -1)
    table = {}
    for who, results in (("hsfd", np.array(ours)), ("mgcv", theirs)):
        lower, upper = np.split(results[:, 1:], 2, axis=1)
        table[f"width, {who}"] = (upper - lower).mean(axis=1)
        table[f"coverage, {who}"] = 100 * ((lower <= truths) & (truths <= upper)).mean(axis=1)
        table[f"rejects, {who}"] = 100.0 * (results[:, 0] < 0.05)
    means = pd.DataFrame(table, list(EFFECTS) * replications).groupby(level=0, sort=False).mean()
    return means.assign(ratio=means["width, hsfd"] / means["width, mgcv"])


def _figure(scores: pd.Series, measure: str) -> str:
    """Word a measure as one figure, or as the range over the terms that it was taken on."""
    values = scores[[key.split("/")[0] == measure for key in scores.index]]
    low, high = TARGETS[measure]
    ends = dict.fromkeys(f"{value:.1f}" for value in (values.min(), values.max()))
    return " to ".join(ends) + ("" if values.between(low, high).all() else " *")


def _print_row(cells: Iterable[object]) -> None:
    print(line(cells), flush=True)


def _print_header(names: list[str]) -> None:
    print()
    _print_row(names)
    _print_row(["---"] * len(names))


def _print_table(
    title: str,
    measures: list[str],
    designs: Iterable[tuple[str, int]],
    replicate: Callable[[str, int, np.random.Generator], dict[str, float]],
    options: argparse.Namespace,
) -> None:
    """Print a row of mean scores for each design and size."""
    _print_header([title, "n", *measures])
    for design, n in designs:
        rng = np.random.default_rng([options.seed, n])
        rows = [replicate(design, n, rng) for _ in range(options.replications)]
        scores = 100 * pd.DataFrame(rows, dtype=float).mean()
        _print_row([design, n, *(_figure(scores, what) for what in measures)])


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--sizes", type=int, nargs="+", default=[150, 1000])
    names = ["daily", "pooled", "vectors", "cells", "levels", "areas", "mgcv"]
    parser.add_argument("--only", choices=names)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    daily = itertools.product(options.sizes, _SHAPES, FAULTS)
    tables = {
        "daily": [Scenario(response, fault, n) for n, response, fault in daily],
        "pooled": [Scenario("curve", design, n) for design, n in POOLED],
    }
    for name, scenarios in tables.items():
        if options.only in (None, name):
            _print_header(["response", "errors", "units", *TARGETS])
            for scenario in scenarios:
                scores = calibrate(scenario, options.replications, options.seed)
                _print_row([*astuple(scenario), *(_figure(scores, what) for what in TARGETS)])
    if options.only in (None, "vectors"):
        designs = itertools.product(vector_terms.DESIGNS, options.sizes)
        measures = ["pointwise", "simultaneous", "test of zero"]
        _print_table("term", measures, designs, vector_terms.replicate, options)
    measures = ["pointwise", "simultaneous", "test of zero", "test of line"]
    if options.only in (None, "cells"):
        designs = itertools.product(cell_bands.DESIGNS, options.sizes)
        _print_table("by cell", measures, designs, cell_bands.replicate, options)
    if options.only in (None, "levels"):
        designs = itertools.product(levels.DESIGNS, [levels.DATES])
        _print_table("20 levels", measures, designs, levels.replicate, options)
    if options.only in (None, "areas"):
        _print_table(
            "area mean",
            ["pointwise", "test of zero"],
            areas.DESIGNS.items(),
            lambda design, _, rng: areas.replicate(design, rng),
            options,
        )
    if options.only in (None, "mgcv"):
        pairs = [f"{what}, {who}" for what in ("coverage", "rejects") for who in ("hsfd", "mgcv")]
        _print_header(["n", "effect", "width over mgcv's", *pairs])
        for n in options.sizes:
            for name, row in compare(n, options.replications, options.seed).iterrows():
                ratio = f"{row.ratio:.2f}" + " *" * bool(row.ratio > 1.5)
                _print_row([n, name, ratio, *(f"{row[pair]:.1f}" for pair in pairs)])


if __name__ == "__main__":
    main()
