"""Packed, masked and 360-day files, as xarray opens them."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

pytestmark = pytest.mark.realdata

FILES = [
    ("packed/ERA5land_Rwanda_20160101.nc", "t2m"),
    ("ukmo/A1B_north_america.nc", "air_temperature"),
    ("ukmo/ostia_monthly.nc", "surface_temperature"),
]


@pytest.mark.parametrize(("file", "variable"), FILES)
def test_written_residuals_are_those_of_least_squares(data_dir, reopened, tmp_path, file, variable):
    da = xr.load_dataset(data_dir / file)[variable]
    X = {"trend": da.time}
    fit = reopened(da.hsbf.fit(X, terms={"trend": hsfd.Linear()}))
    fit.residuals(da, X).to_netcdf(tmp_path / "residuals.nc")

    times = da.indexes["time"]
    elapsed = np.asarray((times - times[0]).total_seconds())
    design = np.vander(elapsed / elapsed[-1], 2)
    values = da.values.astype(float).reshape(len(times), -1)
    expected = values - design @ (np.linalg.pinv(design) @ values)
    written = xr.load_dataarray(tmp_path / "residuals.nc")
    assert_allclose(written, expected.reshape(da.shape), atol=1e-4)


@pytest.mark.parametrize(("file", "variable"), FILES[::2])
def test_a_file_opened_without_decoding_is_decoded(data_dir, file, variable):
    da = xr.load_dataset(data_dir / file, mask_and_scale=False)[variable]
    fit = da.hsbf.fit({"trend": da.time}, terms={"trend": hsfd.Linear()})
    decoded = xr.load_dataset(data_dir / file)[variable]
    assert_allclose(fit.intercept, decoded.astype(float).mean("time"), rtol=1e-6)
