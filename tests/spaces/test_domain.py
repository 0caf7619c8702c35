"""Flattening a response's domain, and the geometries that a fit works with."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.optimize import brentq, isotonic_regression

from hsfd.spaces.density import Density
from hsfd.spaces.domain import Domain
from hsfd.spaces.elements import map_elements
from hsfd.spaces.l2 import L2
from hsfd.spaces.quantiles import Quantiles
from hsfd.spaces.simplex import Simplex
from hsfd.spaces.sobolev import Sobolev

LEVELS = [0.1, 0.2, 0.5, 0.6, 0.9]
WEIGHTS = np.array([0.05, 0.2, 0.2, 0.2, 0.15])


@pytest.fixture
def da():
    coords = {"u": LEVELS, "time": np.arange(4), "site": ["a", "b"], "lat": [10.0, 50.0, 60.0]}
    values = np.random.default_rng(0).uniform(1, 2, (5, 4, 2, 3))
    return xr.DataArray(values, coords, attrs={"units": "MW", "history": "x"}).assign_coords(z=2)


def test_layout_and_labels(da):
    da.lat.encoding = {"dtype": "int16"}
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("read values")):
        domain = Domain.of(da.chunk(2), "time", Simplex("u"))
        domain.require_same(da.chunk(2).transpose(), "time")
        arranged = da.chunk(2).transpose("time", *domain.dims)
        labelled = domain.label(arranged.data, {"time": da.indexes["time"]}, name=None, attrs={})
    assert (domain.dims, domain.shape) == (("lat", "site", "u"), (3, 2, 5))
    assert (domain.attrs, domain.units) == ({"units": "MW"}, "1")
    assert domain.locate(16) == "u=0.2, site='b', lat=50.0"
    assert domain.describe_measure() == {"u": "counting", "site": "counting", "lat": "cell area"}
    xr.testing.assert_identical(labelled, da.transpose("time", ...).drop_attrs())
    assert labelled.lat.encoding == {}
    assert da.lat.encoding == {"dtype": "int16"}


def test_a_new_dimension_may_share_a_scalar_coordinates_name(da):
    domain = Domain.of(da, "time", "l2")
    labelled = domain.label(np.zeros((2, 3, 2, 5)), {"z": pd.Index([7, 8])}, name="z2", attrs={})
    assert labelled.z.values.tolist() == [7, 8]


@pytest.mark.parametrize("space", [L2("u"), Sobolev("u", 2), Density("u"), Simplex("u")], ids=repr)
def test_gram_matrix_is_the_inner_product_over_the_whole_domain(da, space):
    domain = Domain.of(da, "time", space)
    values = da.transpose("time", *domain.dims).values
    flat = map_elements(domain.geometry.encode, values, element_ndim=domain.element_ndim)
    gram = domain.gram(flat)
    areas = np.diff(np.sin(np.deg2rad([-10, 30, 55, 65])))
    by_cell = space.inner(da[:, 0], da[:, 1]).values
    assert_allclose(gram[0, 1], (by_cell * areas / areas.sum()).sum())
    assert not domain.gram(flat * np.nan).any()


def test_mismatches_are_refused(da):
    with pytest.raises(ValueError, match="ambiguous"):
        Domain.of(da, "time", "simplex")
    with pytest.raises(ValueError, match="sample dimension"):
        Domain.of(da, "time", Density("time"))
    domain = Domain.of(da, "time", "l2")
    with pytest.raises(ValueError, match="'a' in the fit and 'b'"):
        domain.require_same(da.isel(site=[1, 0]), "time")
    with pytest.raises(ValueError, match="the fit needs"):
        domain.require_same(da.isel(site=0), "time")


def test_projection_onto_densities_is_the_nearest(da):
    rows = np.random.default_rng(1).normal(size=(30, 5)) * 3
    rows[0] = np.nan
    projected = Density("u", metric="euclidean").geometry(da).project(rows)
    assert np.isnan(projected[0]).all()
    for row, result in zip(rows[1:], projected[1:], strict=True):
        level = brentq(lambda t, row=row: np.maximum(row - t, 0) @ WEIGHTS - 1, -99, 99)
        assert_allclose(result, np.maximum(row - level, 0), atol=1e-9)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [3, 0, 4, 2, 1]])
def test_projection_onto_quantiles_is_isotonic_regression(da, order):
    rows = np.random.default_rng(2).normal(size=(50, 5))
    expected = np.array([isotonic_regression(row, weights=WEIGHTS).x for row in rows])
    rows[7] = expected[7] = np.nan
    geometry = Quantiles("u").geometry(da.isel(u=order))
    assert_allclose(geometry.project(rows[:, order]), expected[:, order])


@pytest.mark.parametrize(
    ("space", "values", "position", "message"),
    [
        (Quantiles("u"), [1, 2, 2, 1.5, 3], 3, "decreases"),
        (Simplex("u", metric="euclidean"), [0, 1, -1, 0, 0], 2, "negative"),
        (Simplex("u", metric="euclidean"), [0] * 5, 0, "cannot be normalised"),
        (Simplex("u", zeros=0.1), [0] * 5, 0, "cannot be normalised"),
        (Density("u"), [1, -np.inf, 1, 1, 1], 1, "infinite"),
        (Quantiles("u"), [1, 2, 3, 4, 9.97e36], 4, "never written"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_faults_of_responses(da, space, values, position, message, dtype):
    geometry = space.geometry(da)
    codes = geometry.faults(np.array([[np.nan] * 5, [1, 2, 3, 4, 5], values], dtype))
    assert np.flatnonzero(codes)[0] == 10 + position
    assert message in geometry.explain(codes[2, position], "y", "here")
