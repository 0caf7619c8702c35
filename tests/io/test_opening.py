"""Old files open, and files that are not whole fits are refused."""

import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd

FORMAT_1 = Path(__file__).with_name("format_1") / "lines.nc"


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path / "fit.nc"))


@pytest.mark.parametrize("chunks", [None, "auto", {}, {"depth": 2}])
def test_format_1_gives_the_truth_that_it_was_fitted_to(chunks):
    fit = hsfd.open_fit(FORMAT_1, chunks=chunks)
    date = pd.to_datetime(["2001-04-11"])  # day 100
    predicted = fit.predict({"x": [1.5], "group": ["b"], "trend": date, "season": date})
    assert (predicted.chunks is None) == (chunks is None)
    np.testing.assert_allclose(predicted, [[1.5 + 10 + 1, 3 + 20, 4.5 + 30 - 1]])
    np.testing.assert_allclose(fit.intercept, [2 + 5 + 3.95, 4 + 10, 6 + 15 - 3.95])
    assert list(predicted.depth) == [0, 5, 20]
    assert predicted.attrs["units"] == "K"
    assert fit.bandwidths["season"] == 120
    assert sorted(fit.selection.bandwidth_x) == [2, 3]


def test_plain_xarray_reads_format_1():
    with xr.open_dataset(FORMAT_1) as file:
        np.testing.assert_allclose(file.component_x.sel(x=3), [1, 2, 3])
        np.testing.assert_allclose(file.component_group.sel(group="b"), [5, 10, 15])


def test_the_file_is_closed(path):
    fit = hsfd.open_fit(path)
    netCDF4.Dataset(path, "w").close()  # HDF5 refuses this while the file is open
    np.testing.assert_allclose(fit.components["x"].sel(x=3), [1, 2, 3])


def test_a_lazy_fit_keeps_its_values_when_its_file_is_replaced(path, small):
    lazy = hsfd.open_fit(path, chunks="auto")
    small[0].hsbf.fit(small[1]).to_netcdf(path)
    np.testing.assert_allclose(lazy.components["x"].sel(x=3), [1, 2, 3])


def test_a_file_that_is_open_opens_again(small, tmp_path):
    # Variable-length strings would crash the netCDF library here.
    da, X = small
    fit = da.assign_coords(run="first", lon=["a", "b", "c"]).hsbf.fit(X)
    fit.to_netcdf(tmp_path / "fit.nc")
    with netCDF4.Dataset(tmp_path / "fit.nc") as file:
        assert not [name for name, variable in file.variables.items() if variable.dtype is str]
    lazy = hsfd.open_fit(tmp_path / "fit.nc", chunks="auto")
    for _ in range(3):
        xr.testing.assert_identical(hsfd.open_fit(tmp_path / "fit.nc").intercept, lazy.intercept)


def test_unknown_chunks():
    with pytest.raises(ValueError, match="chunks names 'lat'.*depth"):
        hsfd.open_fit(FORMAT_1, chunks={"lat": 1})


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.nc"):
        hsfd.open_fit(tmp_path / "absent.nc")


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="fit.nc.*truncated"):
        hsfd.open_fit(path)


def test_a_file_of_data(path, small):
    small[0].to_netcdf(path)
    with pytest.raises(ValueError, match="not an hsfd fit"):
        hsfd.open_fit(path)


def test_a_newer_version(path):
    with netCDF4.Dataset(path, "a") as file:
        file.hsfd_format_version = 3
    with pytest.raises(ValueError, match="version 3, newer.*Upgrade"):
        hsfd.open_fit(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{", ""),
        ('"Smooth"', '"Popen"'),
        ('"type": "dict"', '"type": "eval"'),
        ('"size": 9', '"size": 9000000000'),
        ('"component_x"', '"absent"'),
        ('"training"', '"other"'),
        ('"used": 80', '"used": "80"'),
    ],
)
def test_a_damaged_description(path, old, new):
    file = xr.load_dataset(path)
    text = file.hsfd_description.item()
    assert old in text
    file.assign(hsfd_description=text.replace(old, new, 1)).to_netcdf(path)
    with pytest.raises(ValueError, match="fit.nc.* is damaged"):
        hsfd.open_fit(path)
