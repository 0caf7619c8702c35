"""Each space's operations, beside the same formulas in NumPy."""

from collections.abc import Callable, Iterator
from time import thread_time
from timeit import timeit
from typing import NamedTuple

import numpy as np
import xarray as xr

import hsfd
from benchmarks.speed.timing import Row, Run, Work, verdict

SPACES = {
    "L2": hsfd.L2("u"),
    "Sobolev": hsfd.Sobolev("u"),
    "Density": hsfd.Density("u"),
    "Simplex": hsfd.Simplex("u"),
    "Euclidean Simplex": hsfd.Simplex("u", metric="euclidean"),
    "Quantiles": hsfd.Quantiles("u"),
}
GOAL = 1.5  # in float64
ROUNDS = 5


class Layout(NamedTuple):
    """A way to store the operands, and the spaces that are timed on it."""

    spaces: tuple[str, ...]
    convert: Callable[[xr.DataArray], xr.DataArray] = lambda f: f
    width: int = 100
    dtype: type = np.float64


LAYOUTS = {
    "float64": Layout(tuple(SPACES)),
    # NumPy's formulas stay in float32, while hsfd sums and takes logs in float64.
    "float32": Layout(("L2", "Density"), dtype=np.float32),
    "30% land": Layout(("L2",), lambda f: f.where(f.u > 0.3)),
    "long elements, stored first": Layout(
        ("L2", "Density"), lambda f: f.copy(data=np.asfortranarray(f)), width=10_000
    ),
}


def operations(space: hsfd.Space, f: xr.DataArray, g: xr.DataArray) -> dict[str, tuple[Work, Work]]:
    """Pair each operation on (sample, u) arrays with its formula, which checks nothing."""
    a, b, w = f.values, g.values, space.measure(f).values.astype(f.dtype)
    has_land = np.isnan(a[0]).any()

    def integral(x: np.ndarray) -> np.ndarray:
        return np.nansum(x * w, axis=-1) if has_land else x @ w

    def dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if not isinstance(space, hsfd.Sobolev):
            return integral(x * y)
        dx = np.diff(x)
        return integral(x * y) + (dx * (dx if y is x else np.diff(y))) @ (1 / np.diff(f.u))

    def length(x: np.ndarray) -> np.ndarray:
        return np.sqrt(dot(x, x))

    def closed(x: np.ndarray) -> np.ndarray:
        return x / integral(x)[..., None]

    def centred_log(x: np.ndarray) -> np.ndarray:
        logs = np.log(x)
        return logs - integral(logs)[..., None] / w.sum()

    steps = np.ones(len(a), f.dtype)
    if space.geometry(f).transform:
        formulas = {
            "add": lambda: closed(a * b),
            "subtract": lambda: closed(a / b),
            "scale": lambda: closed(a**0.3),
            "inner": lambda: dot(centred_log(a), centred_log(b)),
            "norm": lambda: length(centred_log(a)),
            "distance": lambda: length(centred_log(a / b)),
            "zero": lambda: np.full_like(a, 1 / w.sum()),
            "mean": lambda: closed(np.exp(np.log(a).mean(axis=0))),
            "integrate": lambda: closed(np.exp((logs := steps @ np.log(a)) - logs.max())),
        }
    else:
        formulas = {
            "add": lambda: a + b,
            "subtract": lambda: a - b,
            "scale": lambda: 0.3 * a,
            "inner": lambda: dot(a, b),
            "norm": lambda: length(a),
            "distance": lambda: length(a - b),
            "zero": lambda: np.full_like(a, 0),
            "mean": lambda: f.mean("sample").values if has_land else a.mean(axis=0),
            "integrate": lambda: steps @ a,
        }
    calls = {
        "add": lambda: space.add(f, g),
        "subtract": lambda: space.subtract(f, g),
        "scale": lambda: space.scale(0.3, f),
        "inner": lambda: space.inner(f, g),
        "norm": lambda: space.norm(f),
        "distance": lambda: space.distance(f, g),
        "zero": lambda: space.zero(f),
        "mean": lambda: space.mean(f, "sample"),
        "integrate": lambda: space.integrate(f, "sample"),
    }
    return {name: (call, formulas[name]) for name, call in calls.items()}


def operands(layout: Layout, nbytes: int, seed: int) -> list[xr.DataArray]:
    """Two positive arrays (sample, u) of `nbytes` each."""
    shape = (nbytes // np.dtype(layout.dtype).itemsize // layout.width, layout.width)
    rng, coords = np.random.default_rng(seed), {"u": np.linspace(0, 1, layout.width)}
    draws = (0.5 + rng.random(shape, layout.dtype) for _ in "fg")
    return [layout.convert(xr.DataArray(values, coords, ("sample", "u"))) for values in draws]


def ratio(call: Work, formula: Work) -> float:
    """One work's least time over another's, in alternate runs.

    They take milliseconds. Other processes stretch the wall clock, and the CPU clock of the whole
    process may tick too slowly, so it is by that of the thread.
    """
    times = [
        [timeit(work, timer=thread_time, number=1) for work in (call, formula)]
        for _ in range(ROUNDS)
    ]
    return float(np.divide(*np.min(times, axis=0)))


def rows(run: Run) -> Iterator[Row]:
    """A row for each space and layout, of each operation's time over its formula's."""
    for title, layout in LAYOUTS.items():
        f, g = operands(layout, run.shrink(100 * 10**6), run.seed)
        for name in filter(run.wants, layout.spaces):
            pairs = operations(SPACES[name], f, g).items()
            ratios = {call: ratio(*pair) for call, pair in pairs}
            has_goal = layout.dtype is np.float64
            missed = {call for call in ratios if has_goal and ratios[call] > GOAL}
            cells = {k: f"**{r:.2f}**" if k in missed else f"{r:.2f}" for k, r in ratios.items()}
            goal, met = (f"at most {GOAL}", verdict(not missed)) if has_goal else ("none", "")
            yield {"Space": name, "Data": title, **cells, "Goal": goal, "Met": met}
