"""The estimator of Jeon and Park (2020), against their program and their equations."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

REFERENCE = Path(__file__).parents[1] / "reference"
GRID = np.linspace(0, 1, 31)
BANDWIDTHS = {"a": 0.17, "b": 0.26}
KERNELS = {
    "epanechnikov": lambda u: 3 / 4 * (1 - u**2),
    "biweight": lambda u: 15 / 16 * (1 - u**2) ** 2,
    "triangular": lambda u: 1 - abs(u),
}


class Equations:
    """Section 2.4 as written, with every integral done by the trapezoid rule on GRID."""

    def __init__(self, da, X, kernel="epanechnikov"):
        self.da, self.centred = da, da.values - da.values.mean(axis=0)
        self.kernels = {}
        for name, h in BANDWIDTHS.items():
            u = (GRID - X[name].to_numpy()[:, None]) / h
            baseline = KERNELS[kernel](u) * (abs(u) < 1) / h
            self.kernels[name] = baseline / np.trapezoid(baseline, GRID)[:, None]
        self.density = {name: K.mean(axis=0)[:, None] for name, K in self.kernels.items()}

    def marginal(self, j):
        """The Nadaraya-Watson estimate minus the mean, which is also the starting value."""
        return self.kernels[j].T @ self.centred / len(self.centred) / self.density[j]

    def right_side(self, j, m):
        """The right side of (2.4)."""
        total = self.marginal(j)
        for k in m.keys() - {j}:
            joint = self.kernels[j].T @ self.kernels[k] / len(self.centred)
            total -= np.trapezoid(joint[:, :, None] * m[k], GRID, axis=1) / self.density[j]
        return total

    def iterate(self, tol):
        """Run (2.6) under the stopping rule of section 5; return the components and changes."""
        m, history = {j: self.marginal(j) for j in BANDWIDTHS}, []
        while not history or max(history[-1]) >= tol:
            history.append([])
            for j in m:
                old, m[j] = m[j], self.right_side(j, m)
                squares = np.trapezoid((m[j] - old) ** 2 * self.density[j], self.da.u.values)
                history[-1].append(np.trapezoid(squares, GRID))
        return m, np.array(history)


def paper_terms(bandwidths=BANDWIDTHS, grid=GRID.size, **options):
    return {
        name: hsfd.Smooth(h, degree=0, penalty=0, grid=grid, bounds=(0, 1), **options)
        for name, h in bandwidths.items()
    }


@pytest.mark.parametrize("solver", ["direct", "backfitting"])
@pytest.mark.parametrize("space", ["l2", "density", "simplex"])
def test_matches_the_authors_program(space, solver):
    reference = xr.load_dataset(REFERENCE / f"{space}.nc")
    terms = paper_terms(reference.bandwidth.to_series().to_dict(), grid=41)
    fit = reference.Y.hsbf.fit(reference.X, space=space, terms=terms, solver=solver)
    for name, component in fit.components.items():
        assert_allclose(component[name], reference.grid, atol=1e-12)
        assert_allclose(component, reference.components.sel(predictor=name), rtol=0, atol=1e-8)
    assert_allclose(fit.predict(reference.X_new), reference.prediction, rtol=0, atol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS)
def test_components_solve_the_backfitting_equation(curves, kernel):
    da, X = curves
    fit = da.hsbf.fit(X, terms=paper_terms(kernel=kernel))
    equations = Equations(da, X, kernel)
    m = {name: component.values for name, component in fit.components.items()}
    for name in BANDWIDTHS:
        assert_allclose(m[name], equations.right_side(name, m), atol=1e-11)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("solver", ["direct", hsfd.Backfitting(tol=1e-2)], ids=["direct", "early"])
def test_components_meet_the_centring_constraint(curves, kernel, solver):
    da, X = curves
    fit = da.hsbf.fit(X, terms=paper_terms(kernel=kernel), solver=solver)
    for name, density in Equations(da, X, kernel).density.items():
        assert_allclose(np.trapezoid(fit.components[name] * density, GRID, axis=0), 0, atol=1e-12)
    assert_allclose(fit.intercept, da.mean("sample"), atol=1e-12)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-9])
def test_iteration_starts_and_stops_as_in_the_paper(curves, tol):
    da, X = curves
    components, history = Equations(da, X).iterate(tol)
    fit = da.hsbf.fit(X, terms=paper_terms(), solver=hsfd.Backfitting(tol=tol))
    assert_allclose(fit.convergence[list(BANDWIDTHS)], history, rtol=1e-7)
    for name, expected in components.items():
        assert_allclose(fit.components[name], expected, atol=1e-11)


def test_iteration_converges_geometrically(curves):
    da, X = curves
    fit = da.hsbf.fit(X, terms=paper_terms(), solver=hsfd.Backfitting(tol=1e-20))
    changes = fit.convergence.max(axis=1).to_numpy()
    ratios = changes[1:] / changes[:-1]
    assert len(ratios) >= 5
    assert ratios.max() < 0.5
    assert_allclose(ratios[-3:], ratios[-1], rtol=0.01)


def test_running_out_of_iterations_is_an_error(curves):
    da, X = curves
    with pytest.raises(ValueError, match=r"not converge in 2 iterations.*max_iter"):
        da.hsbf.fit(X, terms=paper_terms(), solver=hsfd.Backfitting(tol=1e-20, max_iter=2))


@pytest.mark.parametrize("options", [{"tol": 0}, {"max_iter": 0}, {"max_iter": 2.5}], ids=str)
def test_unusable_stopping_rule_is_refused(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        hsfd.Backfitting(**options)


def test_direct_solver_has_no_history(curves):
    da, X = curves
    assert da.hsbf.fit(X, terms=paper_terms()).convergence is None


def test_prediction_interpolates_between_grid_points(curves):
    da, X = curves
    fit = da.hsbf.fit(X, terms=paper_terms())
    expected = fit.intercept.values + sum(
        fit.components[name].interp({name: X[name].to_numpy()}).values for name in X
    )
    assert_allclose(fit.predict(X), expected, atol=1e-12)
