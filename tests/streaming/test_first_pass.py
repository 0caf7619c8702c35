from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

from hsfd.geometry import Geometry
from hsfd.spaces.simplex import LogRatioGeometry
from hsfd.spaces.sobolev import SobolevGeometry
from hsfd.streaming.first_pass import first_pass
from hsfd.streaming.responses import Responses

MEASURE = np.linspace(0.5, 2, 108)


@dataclass(frozen=True, eq=False)
class Logs(Geometry):
    """Twelve positive parts as centred logs, measured by their eleven differences."""

    @property
    def size(self):
        return 12

    def encode(self, values):
        return np.log(values) - np.log(values).mean(axis=-1, keepdims=True)

    def embed(self, coordinates):
        return np.diff(coordinates, axis=-1)

    def faults(self, values):
        return 7 * (values <= 0)


def plain(data):
    return Responses(data, Geometry(), MEASURE, 0)


def centred_rows(values, weights, measure):
    """Scaled anomalies with zeros in the gaps, and the variance, through masked arrays."""
    flat = np.ma.masked_invalid(values.reshape(len(values), -1))
    flat[weights == 0] = np.ma.masked
    rows = (flat - np.ma.average(flat, axis=0, weights=weights)) * np.sqrt(measure)
    return rows.filled(0), np.ma.average(rows**2, axis=0, weights=weights).sum()


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_statistics_match_their_definitions(lay_out, field, weights, operator, form):
    spoiled = field.copy()
    spoiled[weights == 0] = np.inf
    found = first_pass(plain(lay_out(spoiled)), weights, operator=form(operator), factor_width=108)

    used = weights > 0
    observed = ~np.isnan(field).reshape(50, -1) & used[:, None]
    rows, variance = centred_rows(field, weights, MEASURE)
    assert found.fault is None
    assert found.sketch is None
    assert_array_equal(found.observed_by_sample, observed.sum(axis=1))
    assert_array_equal(found.observed_by_element, observed.sum(axis=0))
    assert_allclose(found.variance, variance)
    assert_allclose(found.factor, rows, atol=1e-12)
    assert_allclose(found.products, np.tensordot(operator[:, used], field[used], 1))


def test_sketch_ignores_layout_and_fills_gaps_with_means(lay_out, field, weights):
    rows, _ = centred_rows(field, weights, np.ones(108))
    expected = first_pass(plain(rows), weights, factor_width=16, seed=3)
    found = first_pass(plain(lay_out(field)), weights, factor_width=16, seed=3)
    assert found.sketch is not None
    assert found.factor.shape == (50, 16)
    assert_allclose(found.factor, expected.factor, atol=1e-11)


def test_elements_split_across_chunks_are_encoded_whole(lay_out, rng, weights, operator):
    parts = rng.uniform(1, 9, (50, 9, 12))
    parts[:, 4] = parts[30, 1] = np.nan
    responses = Responses(lay_out(parts), Logs(), MEASURE[:9], 1)
    found = first_pass(responses, weights, operator=operator, factor_width=99)

    rows, variance = centred_rows(np.diff(np.log(parts)), weights, MEASURE[:9].repeat(11))
    assert_allclose(found.products, np.tensordot(operator, Logs().encode(parts), 1))
    assert_allclose(found.factor, rows, atol=1e-12)
    assert_allclose(found.variance, variance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.inf, -np.inf, 9.969209968386869e36])
def test_first_fault_is_found(lay_out, field, weights, dtype, bad):
    values = field.astype(dtype)
    values[7, 0, 0] = values[31, 8, 11] = values[31, 5, 1] = values[40, 0, 0] = bad
    fault = first_pass(plain(lay_out(values)), weights, factor_width=16).fault
    assert (fault.sample, fault.cell) == (31, 61)
    assert fault.code == Geometry().faults(np.array([bad]))[0]


def test_a_cell_that_was_never_written_is_a_fault(field):
    values = field.astype(np.float32)
    values[:, 0, 3] = 9.969209968386869e36
    fault = first_pass(plain(values), np.ones(50)).fault
    assert (fault.sample, fault.cell) == (0, 3)


def test_fault_inside_an_element(lay_out):
    parts = np.ones((50, 9, 12))
    parts[20, 3, 5] = 0
    fault = first_pass(Responses(lay_out(parts), Logs(), np.ones(9), 1), np.ones(50)).fault
    assert (fault.sample, fault.cell, fault.code) == (20, 41, 7)


@pytest.mark.parametrize(
    ("dtype", "level", "spread"),
    [
        ("float32", 101_325, 1),
        (">f4", 101_325, 1),
        ("float32", 0, 1e-24),
        ("float32", 0, 1e24),
        ("float64", 1e9, 1),
        ("int16", 0, 9000),
        ("uint8", 128, 30),
    ],
)
def test_accuracy_follows_the_variation_not_the_level(rng, dtype, level, spread):
    values = (level + spread * rng.uniform(-3, 3, (3000, 108))).astype(dtype)
    operator = rng.normal(size=(4, 3000))
    operator -= operator.mean(axis=1, keepdims=True)
    found = first_pass(plain(values), np.ones(3000), operator=operator)

    anomalies = values.astype(np.float64) - level
    expected = operator @ anomalies
    assert_allclose(found.products, expected, atol=1e-5 * expected.std())
    assert_allclose(found.variance, anomalies.var(axis=0) @ MEASURE, rtol=1e-5)


def test_constant_response_has_exactly_no_variance(lay_out, weights):
    assert first_pass(plain(lay_out(np.full((50, 9, 12), 0.1))), weights).variance == 0


def test_scalar_response():
    responses = Responses(np.array([1.0, 2.0, 6.0]), Geometry(), np.ones(1), 0)
    found = first_pass(responses, np.ones(3), operator=np.ones((1, 3)), factor_width=4)
    assert_allclose(found.products, [9])
    assert_allclose(found.factor, [[-2], [-1], [3]])


def test_weights_must_keep_a_sample(field):
    with pytest.raises(ValueError, match="at least one positive"):
        first_pass(plain(field), np.zeros(50))


@pytest.mark.parametrize(
    "geometry",
    [LogRatioGeometry(np.ones(12)), SobolevGeometry(np.ones(12), np.linspace(0, 1, 12), 1)],
)
def test_factor_has_the_distances_of_the_geometry(lay_out, rng, geometry):
    parts = rng.uniform(1, 9, (50, 9, 12)).astype(np.float32)
    parts[:, :4] = np.nan
    found = first_pass(
        Responses(lay_out(parts), geometry, np.ones(9), 1), np.ones(50), factor_width=300
    )
    embedded = geometry.embed(geometry.encode(parts[:, 4:].astype(np.float64))).reshape(50, -1)
    assert_allclose(pdist(found.factor), pdist(embedded))
