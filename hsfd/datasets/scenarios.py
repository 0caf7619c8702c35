"""The simulation scenarios of Jeon and Park (2020), section 5.2."""

from itertools import combinations, product

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.messages import check_count

# Each log mean maps predictors (..., d) and points (T,) to (..., T), up to a constant.


def _additive(X: FloatArray, u: FloatArray) -> FloatArray:
    """Equation (5.2), without the minus sign that the paper misprints before the exponential."""
    j = np.arange(1, X.shape[-1] + 1)
    return -(j * X**j) @ u ** j[:, None]


def _interaction(X: FloatArray, u: FloatArray) -> FloatArray:
    """Equation (5.3)."""
    pairs = np.sum([a * b for a, b in combinations(np.moveaxis(X, -1, 0), 2)], axis=0)
    return _additive(X, u) - pairs[..., None] * u**2


def _single_index(X: FloatArray, u: FloatArray) -> FloatArray:
    """Equation (5.4)."""
    return np.log(np.log(X.sum(axis=-1, keepdims=True) / 2 * u + 2))


_LOG_MEANS = {"additive": _additive, "interaction": _interaction, "single-index": _single_index}
SCENARIOS = tuple(_LOG_MEANS)


def densities(scenario: str = "additive", n: int = 100, d: int = 2, seed: int = 0) -> xr.Dataset:
    """Draw densities on [-1/2, 1/2] that depend on independent uniform predictors.

    Parameters
    ----------
    scenario : {"additive", "interaction", "single-index"}
        Equation (5.2), (5.3) or (5.4) of Jeon and Park (2020). The paper calls the last two
        non-additive I and II.
    n : int
        The number of samples.
    d : int
        The number of predictors: 2 or 3, or any number in the additive scenario, where the
        effect of predictor j shrinks as 2^-j.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    xarray.Dataset
        The predictors ``x1`` to ``xd`` (sample); the response ``density`` and its noise-free
        ``true_mean`` (sample, u), on 101 points; ``true_intercept`` (u) and ``true_components``
        (predictor, x, u), centred over the predictors' distribution. Where the scenario is not
        additive these two give the nearest additive model, which is what backfitting estimates.

    Examples
    --------
    >>> data = densities("additive", n=50, d=3)
    >>> data.density.shape, data.x3.shape
    ((50, 101), (50,))
    """
    if scenario not in SCENARIOS:
        raise ValueError(f"scenario must be one of {SCENARIOS}, not {scenario!r}.")
    check_count("n", n)
    check_count("d", d)
    if scenario != "additive" and d not in (2, 3):
        raise ValueError(f"The {scenario} scenario is defined for d=2 and d=3, not d={d}.")

    rng = np.random.default_rng(seed)
    u, grid = np.linspace(-0.5, 0.5, 101), np.linspace(0, 1, 101)
    X = rng.uniform(size=(n, d))
    log_mean = _LOG_MEANS[scenario](X, u)
    log_error = -rng.uniform(-1, 1, size=(n, 1)) * u**4
    intercept, components = _main_effects(scenario, d, grid, u)

    def as_density(dims: tuple[str, ...], logs: FloatArray, long_name: str) -> xr.Variable:
        values = np.exp(logs)
        values /= np.trapezoid(values, u)[..., None]
        return xr.Variable((*dims, "u"), values, {"long_name": long_name, "units": "1"})

    predictors = {
        f"x{j}": xr.Variable("sample", x, {"long_name": f"predictor {j}", "units": "1"})
        for j, x in enumerate(X.T, start=1)
    }
    return xr.Dataset(
        {
            "density": as_density(("sample",), log_mean + log_error, "density"),
            **predictors,
            "true_mean": as_density(("sample",), log_mean, "density without noise"),
            "true_intercept": as_density((), intercept, "mean density"),
            "true_components": as_density(("predictor", "x"), components, "additive component"),
        },
        coords={"sample": np.arange(n), "u": u, "predictor": list(predictors), "x": grid},
        attrs={"title": f"Generated densities, {scenario} scenario"},
    )


def _main_effects(
    scenario: str, d: int, grid: FloatArray, u: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The log mean's expectation (T,), and its change given each predictor (d, grid, T)."""
    if scenario == "additive":
        j = np.arange(1, d + 1)[:, None, None]
        expected = -j / (j + 1) * u**j
        return expected.sum(axis=(0, 1)), -j * (grid[:, None] * u) ** j - expected

    # Eight Gauss-Legendre nodes an axis integrate these analytic functions to rounding error.
    nodes, weights = np.polynomial.legendre.leggauss(8)
    nodes, weights = (nodes + 1) / 2, weights / 2
    others = np.array(list(product(nodes, repeat=d - 1)))
    mass = np.prod(list(product(weights, repeat=d - 1)), axis=1)

    def given(j: int, x: FloatArray) -> FloatArray:
        X = np.insert(np.tile(others, (len(x), 1, 1)), j, x[:, None], axis=-1)
        return mass @ _LOG_MEANS[scenario](X, u)

    intercept = weights @ given(0, nodes)
    return intercept, np.stack([given(j, grid) for j in range(d)]) - intercept
