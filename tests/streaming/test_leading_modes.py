import numpy as np
import xarray as xr
from numpy.testing import assert_allclose

import hsfd  # noqa: F401


def test_modes_of_nearly_equal_variance_are_iterated_until_they_are_right(monkeypatch, rng):
    monkeypatch.setattr("hsfd.budgets.EXACT_SIDE", 0)
    monkeypatch.setattr("hsfd.budgets.MODE_READS", 4)
    noise = rng.normal(size=(400, 500))
    found = xr.DataArray(noise, dims=("s", "cell")).hsbf.fpca("s", 3)
    expected = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)[2][:3]
    modes = found.modes.transpose(..., "cell").values
    cosines = np.sum(modes * expected, axis=1) / np.linalg.norm(modes, axis=1)
    assert_allclose(np.abs(cosines), 1, atol=1e-4)
