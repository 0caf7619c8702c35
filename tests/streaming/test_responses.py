import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from hsfd.geometry import Geometry
from hsfd.streaming.passes import apply_operator
from hsfd.streaming.responses import open_responses

DIMS = ("time", "lat", "lon")


def opened(da, dims=DIMS):
    return open_responses(da.variable, dims, Geometry(), np.ones(da.size // da.time.size), 0)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr("hsfd.budgets.LOAD_BYTES", 1000)
    monkeypatch.setattr("hsfd.budgets.SLAB_BYTES", 10 * 108 * 8)
    monkeypatch.setattr("hsfd.budgets.OVERSIZED_CHUNK_BYTES", 20 * 108 * 8)
    monkeypatch.setattr("hsfd.budgets.PART_BYTES", 10 * 108 * 8)


@pytest.fixture
def dataset(field):
    return xr.Dataset({"y": (DIMS, field)})


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("encoding", [{}, {"zlib": True, "chunksizes": (4, 9, 6)}])
def test_a_file_is_read_in_pieces(dataset, field, tmp_path, encoding, chunks):
    dataset.to_netcdf(tmp_path / "y.nc", encoding={"y": encoding})
    with xr.open_dataset(tmp_path / "y.nc", chunks=chunks) as file:
        found = opened(file.y, ("time", "lon", "lat"))
        assert found.chunked
        assert np.prod(found.data.chunksize) <= 10 * 108
        assert not encoding or found.data.chunksize[0] % 4 == 0
        assert_array_equal(found.data, field.transpose(0, 2, 1))


def test_a_lazily_sliced_file_stays_on_disk(dataset, field, tmp_path):
    dataset.to_netcdf(tmp_path / "y.nc")
    with xr.open_dataset(tmp_path / "y.nc") as file:
        found = opened(file.y.isel(time=slice(3, None, 2), lat=[0, 5, 6]))
        assert found.chunked
        assert_array_equal(found.data, field[3::2, [0, 5, 6]])


def test_loaded_and_small_files_are_not_chunked(dataset, tmp_path):
    dataset.to_netcdf(tmp_path / "y.nc")
    with xr.open_dataset(tmp_path / "y.nc") as file:
        assert not opened(file.y.isel(time=[0])).chunked
        assert not opened(file.y.load()).chunked


def test_many_files_and_zarr(dataset, field, operator, tmp_path):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    xr.save_mfdataset([dataset.isel(time=slice(20)), dataset.isel(time=slice(20, 50))], paths)
    dataset.chunk(time=7, lon=5).to_zarr(tmp_path / "y.zarr", consolidated=False)
    for source in [
        xr.open_mfdataset(paths, combine="nested", concat_dim="time"),
        xr.open_zarr(tmp_path / "y.zarr", consolidated=False),
        xr.open_zarr(tmp_path / "y.zarr", consolidated=False, chunks=None),
    ]:
        with source:
            found = apply_operator(opened(source.y), np.ones(50), operator)
        assert_allclose(found, np.tensordot(operator, field, 1))


@pytest.mark.parametrize(
    "selection", [{}, {"time": slice(3, 47)}, {"time": slice(1, None, 2), "lat": 5}]
)
def test_large_files_are_read_in_parts_and_once(dataset, tmp_path, monkeypatch, selection):
    monkeypatch.setattr("hsfd.budgets.OVERSIZED_CHUNK_BYTES", 1000)
    monkeypatch.setattr("hsfd.budgets.PART_BYTES", 900)
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    xr.save_mfdataset([dataset.isel(time=slice(20)), dataset.isel(time=slice(20, 50))], paths)
    sizes, read = [], xr.backends.netCDF4_.NetCDF4ArrayWrapper.__getitem__

    def record(stored, index):
        values = read(stored, index)
        sizes.append(values.nbytes)
        return values

    expected = dataset.y.isel(selection)
    with xr.open_mfdataset(paths, combine="nested", concat_dim="time") as files:
        monkeypatch.setattr(xr.backends.netCDF4_.NetCDF4ArrayWrapper, "__getitem__", record)
        assert_array_equal(opened(files.y.isel(selection), expected.dims).data.compute(), expected)
    assert max(sizes) <= 900
    assert sum(sizes) == expected.nbytes


@pytest.mark.parametrize("change", [lambda y: y[::-1], lambda y: y.copy(data=y.data + 1)])
def test_large_chunks_that_are_not_plain_reads_keep_their_values(dataset, tmp_path, change):
    dataset.to_netcdf(tmp_path / "y.nc")
    with xr.open_dataset(tmp_path / "y.nc", chunks={}) as file:
        assert_array_equal(opened(change(file.y)).data, change(dataset.y))


@pytest.mark.parametrize(
    ("selection", "lengths"),
    [
        ({}, (10, 10, 10, 10, 10)),
        ({"time": slice(3, 47)}, (10, 7, 10, 10, 7)),
        ({"time": slice(0, 6, 2)}, (3,)),
    ],
)
def test_single_steps_are_joined_within_each_file(dataset, tmp_path, selection, lengths):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    xr.save_mfdataset([dataset.isel(time=slice(20)), dataset.isel(time=slice(20, 50))], paths)
    with xr.open_mfdataset(paths, chunks={"time": 1}, combine="nested", concat_dim="time") as files:
        found = opened(files.y.isel(selection)).data
        assert found.chunks[0] == lengths
        assert_array_equal(found, dataset.y.isel(selection))


@pytest.mark.parametrize("change", [lambda y: y, lambda y: y.where(y > 4) - 273])
def test_ragged_runs_are_read_in_parts(dataset, tmp_path, monkeypatch, change):
    dated, paths = dataset.assign_coords(time=range(50)), [tmp_path / "a.nc", tmp_path / "b.nc"]
    runs = [dated, dated.isel(time=slice(7, 41))]
    xr.save_mfdataset(runs, paths)
    steps, read = [], xr.backends.netCDF4_.NetCDF4ArrayWrapper.__getitem__

    def record(stored, index):
        steps.append(len(values := read(stored, index)))
        return values

    with xr.open_mfdataset(paths, combine="nested", concat_dim="run", join="outer") as files:
        monkeypatch.setattr(xr.backends.netCDF4_.NetCDF4ArrayWrapper, "__getitem__", record)
        found = opened(change(files.y), (("run", "time"), "lat", "lon")).data.compute()
    expected = change(xr.concat(runs, "run", join="outer").y)
    assert_array_equal(found, expected.values.reshape(100, 9, 12))
    assert max(steps) <= 10
    assert sum(steps) <= 50 + 34 + 10  # Padding repeats the run's last step, and then masks it.
