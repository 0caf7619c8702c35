"""Compare the error of hsfd's defaults against a known truth with mgcv's, over kinds of design."""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.stats import gmean

import hsfd
from benchmarks.markdown import print_table
from benchmarks.tasks.designs import DESIGNS, Design, Draw

_SCRIPT = Path(__file__).with_name("truth.R")


def rmse(draws: Sequence[Draw], predictions: Sequence[np.ndarray]) -> float:
    """The root mean square error against the truth, over all draws."""
    pairs = zip(draws, predictions, strict=True)
    return float(np.sqrt(np.mean([(draw.truth.ravel() - p.ravel()) ** 2 for draw, p in pairs])))


def run_hsfd(design: Design, draw: Draw) -> np.ndarray:
    """Fit with nothing given but the kinds of term, and predict."""
    X = {f"x{j}": x for j, x in enumerate(draw.X.T)}
    terms: dict = {"x0": hsfd.Periodic(1)} if design.periodic else {}
    if design.joint:
        terms["x0", "x1"] = hsfd.Interaction()
    fit = xr.DataArray(draw.response, dims=("sample", "cell")).hsbf.fit(
        {name: x[: design.n] for name, x in X.items()},
        dim="sample",
        terms=terms,
        weights=draw.weights,
    )
    return fit.predict(X).values


def mgcv_error(design: Design, seed: int, cache: Path | None) -> float:
    """The error of ``gam(method="REML")`` on principal components. Needs Rscript on the PATH."""
    kept = cache / f"{design.name} {design.draws} {seed}" if cache else None
    if kept and kept.exists():
        return float(kept.read_text())
    draws = list(design.sample(seed))
    with tempfile.TemporaryDirectory() as folder:
        for i, draw in enumerate(draws):
            for name, values in {"X": draw.X, "Y": draw.response, "weights": draw.weights}.items():
                values.astype(float).tofile(Path(folder, f"{name}{i}"))
        sizes = str(len(draws)), str(design.n), str(int(design.joint is not None))
        subprocess.run(["Rscript", _SCRIPT, folder, *sizes, *design.kinds], check=True)
        predictions = [np.fromfile(Path(folder, f"predictions{i}")) for i in range(len(draws))]
    error = rmse(draws, predictions)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(repr(error))
    return error


def main() -> None:
    """Print a row for each kind of design, and then the ratios over all of them."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.truth", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the defaults were chosen on seed 0")
    parser.add_argument("--designs", default="*", help="a pattern of names, such as 'skewed*'")
    parser.add_argument("--cache", type=Path, help="a folder that keeps mgcv's errors")
    options = parser.parse_args()
    designs = [design for design in DESIGNS if fnmatch(design.name, options.designs)]
    if options.seed < 0 or not designs:
        parser.error("--seed must be 0 or more, and --designs must match a name")
    ratios = []

    def row(design: Design) -> dict[str, object]:
        draws = list(design.sample(options.seed))
        ours = rmse(draws, [run_hsfd(design, draw) for draw in draws])
        theirs = mgcv_error(design, options.seed, options.cache)
        ratios.append(ours / theirs)
        sizes = {"Design": design.name, "n": design.n, "Cells": design.cells, "Draws": design.draws}
        errors = {"hsfd": f"{ours:.4f}", "mgcv": f"{theirs:.4f}", "Ratio": f"{ratios[-1]:.2f}"}
        return sizes | errors

    print_table(f"RMSE against the truth, seed {options.seed}", map(row, designs))
    print(f"\nRatio: geometric mean {gmean(ratios):.3f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
