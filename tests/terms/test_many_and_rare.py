import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd


@pytest.mark.parametrize("term", [hsfd.Smooth(by="f"), hsfd.Linear(by="f")], ids=repr)
def test_level_with_one_sample_gets_its_mean_and_no_curve(term):
    x = np.random.default_rng(0).uniform(size=81)
    f = np.array(["up", "down"] * 40 + ["once"])
    y = np.select([f == "up", f == "down"], [2 * x, 1 - x], 7.0)
    fit = xr.DataArray(y, dims="sample").hsbf.fit({"x": x, "f": f}, terms={"x": term})
    assert_allclose(fit.predict({"x": x, "f": f}), y, atol=1e-7)
    assert_allclose(fit.components["x"].sel(f="once"), 0, atol=1e-12)


def test_twenty_terms_are_tuned_to_their_own_smoothness():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(20, 1600))
    truth = np.sin(12 * x[::4]).sum(axis=0) + x[1::4].sum(axis=0)
    da = xr.DataArray(truth + rng.normal(0, 0.3, 1600), dims="sample")
    train, test = ({f"x{j}": x[j, rows] for j in range(20)} for rows in np.s_[:800, 800:])
    fit = da[:800].hsbf.fit(train)
    bandwidths = np.array(list(fit.bandwidths.values()))
    assert bandwidths[::4].max() < 0.1 < np.median(bandwidths[1::4])
    error = fit.mse(da[800:], test, extrapolate="linear")
    assert error < 1.4 * 0.3**2
    assert fit.training.cv_error == pytest.approx(error, rel=0.2)
