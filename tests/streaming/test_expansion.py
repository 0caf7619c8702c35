import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from hsfd.streaming.expansion import expand, map_slabs


def normalise(elements):
    return elements / elements.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("density", [0.02, 0.5])
def test_product_keeps_missing_cells_even_in_empty_rows(lay_out, rng, density):
    design = rng.normal(size=(300, 20)) * (rng.random((300, 20)) < density)
    design[5] = 0
    coefficients = rng.normal(size=(20, 9, 12))
    coefficients[:, 3] = np.nan
    found = expand(csr_array(design), lay_out(coefficients))
    assert_allclose(found, np.einsum("ml,lij->mij", design, coefficients), atol=1e-12)


@pytest.mark.parametrize("chunks", [None, "auto", {0: 7}, {2: 5}, (9, 2, 5)])
def test_a_function_sees_whole_elements(rng, chunks):
    design, coefficients = rng.random((30, 4)), rng.random((4, 3, 12))

    def shares(rows, origin, tile):
        return normalise(np.tensordot(rows, tile, 1))

    found = map_slabs(shares, design, coefficients, element_ndim=1, chunks=chunks)
    assert isinstance(found, dask.array.Array) == (chunks is not None)
    assert_allclose(found, normalise(np.tensordot(design, coefficients, 1)))


def test_requested_chunks_are_kept():
    found = expand(csr_array((30, 4)), np.ones((4, 3, 12)), element_ndim=1, chunks={0: 20, 2: 6})
    assert found.chunks == ((20, 10), (3,), (6, 6))


def test_automatic_chunks_are_small_enough_to_stream():
    found = expand(csr_array((100_000, 2)), np.ones((2, 180, 360)), lazy=True)
    assert 8 * np.prod(found.chunksize) <= 64 * 2**20


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("rows", [0, 3])
def test_scalar_response(lazy, rows):
    found = expand(csr_array(np.ones((rows, 2))), np.array([1.0, 2.0]), lazy=lazy)
    assert_allclose(found, np.full(rows, 3.0))
