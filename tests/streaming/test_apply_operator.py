import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hsfd.geometry import Geometry
from hsfd.streaming.passes import apply_operator, read_elements
from hsfd.streaming.responses import Responses


def plain(data):
    return Responses(data, Geometry(), np.ones(108), 0)


def append_mask(products, missing):
    return np.vstack([products, missing])


@pytest.mark.parametrize("lazy", [False, True])
def test_products(lay_out, field, weights, operator, lazy):
    found = apply_operator(plain(lay_out(field)), weights, operator, lazy=lazy)
    used = weights > 0
    assert isinstance(found, dask.array.Array) == lazy
    assert_allclose(found, np.tensordot(operator[:, used], field[used], 1))


@pytest.mark.parametrize("lazy", [False, True])
def test_finish_gets_zero_filled_products_and_the_mask(lay_out, field, weights, operator, lazy):
    responses = plain(lay_out(field))
    found = np.asarray(
        apply_operator(responses, weights, operator, finish=append_mask, rows=13, lazy=lazy)
    )
    assert_allclose(found[:6], np.tensordot(operator, np.nan_to_num(field), 1), atol=1e-12)
    missing = np.isnan(field) & (weights > 0)[:, None, None]
    assert_array_equal(found[6:], np.packbits(missing, axis=0))


def test_a_large_lazy_result_reads_the_domain_in_parts(monkeypatch, field, operator):
    monkeypatch.setattr("hsfd.budgets.SWEEP_BYTES", 6 * 8 * 36)
    source = dask.array.from_array(field, (10, -1, -1))
    found = apply_operator(plain(source), np.ones(50), operator, lazy=True)
    assert found.chunks == ((6,), (3, 3, 3), (12,))
    assert_allclose(found, np.tensordot(operator, field, 1))


@pytest.mark.parametrize("elements", [[], [1, 79], [96, 3, 30, 3]])
def test_read_elements(lay_out, field, elements):
    found = read_elements(plain(lay_out(field)), np.array(elements, dtype=int))
    assert_array_equal(found, field.reshape(50, 108, 1)[:, elements])
