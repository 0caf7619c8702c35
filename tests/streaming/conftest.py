import dask.array
import numpy as np
import pytest

LAYOUTS = {
    "memory": None,
    "one chunk": -1,
    "samples": (13, -1, -1),
    "steps": (1, -1, -1),
    "domain": (-1, 4, 5),
    "both": (17, 5, 3),
}


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a tiny record span many slabs, tiles and blocks."""
    monkeypatch.setattr("hsfd.budgets.SLAB_BYTES", 20 * 108 * 8)
    monkeypatch.setattr("hsfd.budgets.TILE_CELLS", 40)
    monkeypatch.setattr("hsfd.budgets.BLOCK_VALUES", 150)
    monkeypatch.setattr("hsfd.budgets.BLOCK_SAMPLES", 11)


@pytest.fixture(params=LAYOUTS.values(), ids=LAYOUTS.keys())
def lay_out(request, small_pieces):
    """Turn an array of three axes into one of the layouts."""
    chunks = request.param
    return lambda values: values if chunks is None else dask.array.from_array(values, chunks)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def field(rng):
    """Fifty samples of a 9 x 12 field with land, scattered gaps and a long outage."""
    values = 5 + rng.normal(size=(50, 9, 12))
    values[:, 2:4] = np.nan
    values[rng.random(50) < 0.2, 6, 7] = np.nan
    values[:30, 8, 0] = np.nan
    values.flags.writeable = False
    return values


@pytest.fixture
def weights(rng):
    """Uneven weights for `field`; the zeros cover its first sample and a whole slab."""
    weights = rng.uniform(0.5, 2, 50)
    weights[[0, 7]] = weights[13:26] = 0
    return weights


@pytest.fixture
def operator(rng, weights):
    return rng.normal(size=(6, 50)) * weights
