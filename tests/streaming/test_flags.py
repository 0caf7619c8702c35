"""Lazy results judge flags as the whole array would be judged, whatever the chunks."""

from collections import Counter

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

X = {"x": np.linspace(-1, 1, 200)}
CHUNKS = [{"day": 1}, {"day": 50}, {"site": 1}]


@pytest.fixture
def record(rng):
    return xr.DataArray(rng.normal(40, 3, (200, 4)), dims=("day", "site"))


@pytest.fixture
def fit(record):
    return record.hsbf.fit(X, dim="day", terms=hsfd.Linear())


@pytest.mark.parametrize("chunks", CHUNKS)
def test_a_usual_flag_is_real_beside_like_values_in_other_chunks(fit, record, chunks):
    record[10, 1], record[150, 3] = 999, 1040
    assert_allclose(fit.residuals(record.chunk(chunks), X), record - fit.predict(X).values)


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize(
    ("values", "attrs"), [(999, {}), ([150, 151, 152, 153], {"valid_range": [0, 100]})]
)
def test_flags_that_fill_a_chunk_are_refused(fit, record, chunks, values, attrs):
    record[70] = values
    lazy = fit.residuals(record.chunk(chunks).assign_attrs(attrs), X)
    with pytest.raises(ValueError, match=r"is (999|150) at .*day.*70"):
        lazy.compute()


@pytest.mark.parametrize(("attrs", "reads"), [({}, 1), ({"valid_range": [200, 350]}, 2)])
def test_only_a_doubt_costs_a_read(fit, record, attrs, reads):
    seen = []

    def note(block, block_id=None):
        seen.append(block_id[0])
        return block

    data = record.chunk(day=50).data.map_blocks(note, meta=np.empty((0, 0)))
    fit.residuals(record.copy(data=data).assign_attrs(attrs), X).compute()
    assert Counter(seen) == dict.fromkeys(range(4), reads)
