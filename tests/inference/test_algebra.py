"""The shortcuts behind inference, against dense linear algebra."""

import numpy as np
import pytest
import xarray as xr

import hsfd


def test_cells_solved_together_each_get_their_own_least_squares():
    rng = np.random.default_rng(0)
    x, values = rng.normal(size=200), rng.normal(size=(200, 1500))
    # Most patterns have one cell, and others two or a hundred.
    patterns = np.r_[0:1000, 1000:1200, 1000:1200, np.full(100, 1200)]
    values[(rng.uniform(size=(200, 1201)) < rng.uniform(0, 0.5, 1201))[:, patterns]] = np.nan
    da, X = xr.DataArray(values, dims=("sample", "cell")), {"x": x}
    fit = da.hsbf.fit(X, dim="sample", terms={"x": hsfd.Linear()})
    contrast = fit.infer(da, X, block=1).contrast("x", 1, 0)

    centred = np.where(np.isnan(values), np.nan, x[:, None])
    centred -= np.nanmean(centred, axis=0)
    squares = np.nansum(centred**2, axis=0)
    slopes = np.nansum(centred * values, axis=0) / squares
    np.testing.assert_allclose(contrast.corrected, slopes, atol=1e-7)
    assert np.corrcoef(contrast.stderr, squares**-0.5)[0, 1] > 0.6
    assert np.mean(contrast.stderr * squares**0.5) == pytest.approx(1, abs=0.02)
