"""A term and a space from outside the package fit, infer and plot, and are refused by files."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import hsfd
from hsfd.geometry import Geometry
from hsfd.sbf.basis import Basis
from hsfd.sbf.grids import Line, interpolation, row_products
from hsfd.terms.continuous import ContinuousTerm
from hsfd.terms.series import Modes
from hsfd.terms.term import BoundTerm, no_choice

KNOTS = np.linspace(0, 1, 5)


@dataclass(frozen=True, repr=False)
class Spline(ContinuousTerm):
    """Least squares on a broken line with evenly spaced knots."""

    kind = "spline"

    def margin(self, predictor):
        return hsfd.Linear().margin(predictor)

    def bind_alone(self, predictor, *, centred):
        margin = self.margin(predictor)
        basis = Hats(Line(len(KNOTS), margin.values.min(), margin.values.max()))
        return BoundTerm(predictor.name, self, (margin,), no_choice(basis), no_choice(basis), basis)

    def modes(self, grid, x, tuning):
        return HatModes(grid, grid.size)


@dataclass(frozen=True, eq=False)
class Hats(Basis):
    grid: Line

    @property
    def grids(self):
        return (self.grid,)

    def tabulate(self, values):
        columns = self.evaluation(values)
        return columns, row_products(columns, columns)

    def form(self, sums, unit):
        gram = sums.reshape(len(sums), self.size, self.size)
        totals = gram.sum(axis=2, keepdims=True)
        return Dense(gram + totals @ totals.mT / totals.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Dense:
    blocks: np.ndarray

    def dense(self):
        return self.blocks.copy()

    def apply(self, vectors):
        return (self.blocks @ vectors[..., None])[..., 0]


class HatModes(Modes):
    @property
    def frequencies(self):
        return np.zeros(self.count)

    def at(self, x):
        return np.c_[np.ones(len(x)), interpolation([self.grid], x[:, None])[:, 1:]]


@dataclass(frozen=True, eq=False)
class LogOdds(Geometry):
    def lift(self, vectors):
        return logit(vectors)

    def decode(self, coordinates):
        return expit(coordinates)


@dataclass(frozen=True, repr=False)
class Proportions(hsfd.Space):
    """Curves between 0 and 1, in which effects add on the log-odds scale."""

    kind = "proportions"
    dim: str

    @property
    def element_dims(self):
        return ()

    def own_dims(self):
        return (self.dim,)

    def geometry(self, like):
        return LogOdds()


@pytest.fixture(scope="module")
def record():
    rng = np.random.default_rng(0)
    x = np.r_[0, 1, rng.random(298)]
    odds = np.outer(4 * abs(x - 0.5), [1, 0.5, -1]) + rng.normal(0, 0.2, (300, 3))
    da = xr.DataArray(expit(odds), {"hour": [0, 1, 2]}, ("day", "hour"))
    return da, {"x": x}, odds


def least_squares(x, y):
    hats = np.stack([np.interp(x, KNOTS, row) for row in np.eye(len(KNOTS))], axis=1)
    heights = np.linalg.lstsq(hats, y)[0]
    return hats @ heights, heights - y.mean(axis=0)


def test_they_fit_as_least_squares_on_log_odds_does(record):
    da, X, odds = record
    fit = da.hsbf.fit(X, space=Proportions("hour"), terms={"x": Spline()})
    assert_allclose(fit.predict(X), expit(least_squares(X["x"], odds)[0]))
    assert_allclose(logit(fit.residuals(da, X)), odds - least_squares(X["x"], odds)[0], atol=1e-9)


def test_they_fit_chunks_with_gaps(record):
    da, X, odds = record
    seen = np.random.default_rng(1).random(da.shape) > 0.1
    fit = da.where(seen).chunk(day=70).hsbf.fit(X, space=Proportions("hour"), terms={"x": Spline()})
    own = seen[:, 1]
    expected = least_squares(X["x"][own], odds[own, 1])[0]
    assert_allclose(fit.predict(X).values[own, 1], expit(expected))


def test_inference_follows_the_terms_own_basis(record):
    da, X, odds = record
    fit = da.hsbf.fit(X, space=Proportions("hour"), terms={"x": Spline()})
    inference = fit.infer(da, X)
    assert_allclose(inference.band("x").corrected, least_squares(X["x"], odds)[1], atol=1e-6)
    # The effect is a symmetric V, in which a straight line would find nothing.
    assert inference.test().pvalue["x"] < 1e-6
    band = inference.prediction_band(X)
    assert float(((band.lower < da) & (da < band.upper)).mean()) == pytest.approx(0.9, abs=0.04)
    for figure in (fit.plot(), inference.plot()):
        assert any(axes.has_data() for axes in figure.axes)
        plt.close(figure)


def test_the_space_gets_its_operations(record):
    da, _, odds = record
    space = Proportions("hour")
    assert_allclose(space.add(da, da), expit(2 * odds))
    assert_allclose(space.mean(da, "day"), expit(odds.mean(axis=0)))
    assert_allclose(space.norm(da), np.sqrt(np.trapezoid(odds**2)))


@pytest.mark.parametrize(
    "options, name",
    [({"space": Proportions("hour")}, "Proportions"), ({"terms": Spline()}, "Spline")],
)
def test_saving_is_refused_by_name(record, tmp_path, options, name):
    da, X, _ = record
    with pytest.raises(TypeError, match=name):
        da.hsbf.fit(X, **options).to_netcdf(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())
