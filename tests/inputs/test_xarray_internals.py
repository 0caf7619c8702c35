"""These fail when xarray changes something that hsfd leans on, even if results stay right."""

import numpy as np
import pytest
import xarray as xr

from hsfd.inputs.xarray_internals import is_from_file, is_loaded

RECORD = xr.Dataset({"y": (("time", "lat"), np.arange(12.0).reshape(4, 3))})


@pytest.fixture(params=["netcdf4", "zarr"])
def opened(request, tmp_path):
    options = {"consolidated": False} if request.param == "zarr" else {}
    (RECORD.to_zarr if options else RECORD.to_netcdf)(tmp_path / "y", **options)
    with xr.open_dataset(tmp_path / "y", engine=request.param, **options) as file:
        yield file.y.variable


def test_a_variable_is_loaded_only_once_it_has_been_read_whole(opened):
    assert not is_loaded(opened[::2].T)
    assert not is_loaded(opened)
    assert not is_loaded(opened), "asking must not load it"
    assert opened.values.sum() == 66  # xarray caches this read
    assert is_loaded(opened)
    assert is_loaded(RECORD.y.variable[::2].T)


def test_a_variable_remembers_its_file_until_it_is_computed_on(opened):
    assert is_from_file(opened.chunk()[::2].T)
    assert not is_from_file(opened + 1)
    assert not is_from_file(RECORD.y.variable)
