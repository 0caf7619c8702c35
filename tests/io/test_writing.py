"""Saving is atomic, streams, and works from threads and under every scheduler."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import hsfd

GIVEN = hsfd.Smooth(0.8, degree=1)


@pytest.fixture
def fit(small):
    da, X = small
    return da.hsbf.fit(X, terms=GIVEN)


def assert_holds(path, fit):
    np.testing.assert_allclose(hsfd.open_fit(path).coefficients, fit.coefficients, atol=1e-12)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_midway_leaves_the_old_file_and_nothing_else(fit, tmp_path, failure):
    def fail(block, block_id):
        if block_id[1] == 1:
            raise failure
        return block

    lazy = dask.array.from_array(fit.coefficients, (-1, 1, 1)).map_blocks(fail, meta=np.empty(0))
    path = tmp_path / "fit.nc"
    path.write_bytes(b"old")
    with pytest.raises(failure), dask.config.set(scheduler="synchronous"):
        replace(fit, coefficients=lazy).to_netcdf(path)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_gives_a_clear_error(tmp_path):
    script = """
import resource, sys, numpy as np, xarray as xr, hsfd
x = np.linspace(0, 1, 20)
da = xr.DataArray(np.outer(x, np.ones(3000)), dims=("sample", "cell"))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
for compute in (True, False):
    try:
        da.hsbf.fit({"x": x}, compute=compute).to_netcdf(sys.argv[1])
    except OSError as error:
        print(error)
"""
    path = tmp_path / "fit.nc"
    path.write_bytes(b"old")
    assert run(script, path).count("disk has room") == 2
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_symlink_is_followed_and_permissions_are_kept(fit, tmp_path):
    real, link = tmp_path / "real.nc", tmp_path / "link.nc"
    real.touch(0o640)
    link.symlink_to(real)
    fit.to_netcdf(link)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert_holds(real, fit)


def test_places_that_cannot_take_a_file(fit, tmp_path):
    with pytest.raises(FileNotFoundError, match="No such folder.*absent"):
        fit.to_netcdf(tmp_path / "absent" / "fit.nc")
    with pytest.raises(IsADirectoryError):
        fit.to_netcdf(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        fit.to_netcdf(tmp_path / "pipe")


def test_a_lazy_fit_can_replace_its_source_and_then_its_own_file(small, fit, tmp_path):
    da, X = small
    path = tmp_path / "data.nc"
    da.to_netcdf(path)
    with xr.open_dataarray(path, chunks={"time": 20}) as source:
        source.hsbf.fit(X, terms=GIVEN, compute=False).to_netcdf(path)
    lazy = hsfd.open_fit(path, chunks={"lon": 1})
    lazy.to_netcdf(path)
    assert_holds(path, fit)
    assert_holds(path, lazy.compute())


@pytest.mark.parametrize("space", ["l2", hsfd.Simplex("lon")], ids=repr)
def test_saving_a_lazy_fit_reads_each_chunk_once(small, tmp_path, space):
    da, X = small
    reads = []

    def read(block, block_id):
        reads.append(block_id)
        return block

    data = da.chunk(time=20, lat=1).data.map_blocks(read, meta=np.empty((0, 0, 0)))
    lazy = da.copy(data=data).hsbf.fit(X, space=space, terms=GIVEN, compute=False)
    reads.clear()
    lazy.to_netcdf(tmp_path / "fit.nc")
    assert len(reads) == len(set(reads)) == 6
    assert_holds(tmp_path / "fit.nc", da.hsbf.fit(X, space=space, terms=GIVEN))


def test_other_processes_write(small, fit, tmp_path):
    da, X = small
    lazy = da.chunk(lon=1).hsbf.fit(X, terms=GIVEN, compute=False)
    with dask.config.set(scheduler="processes", num_workers=2):
        lazy.to_netcdf(tmp_path / "first.nc")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        hsfd.open_fit(tmp_path / "first.nc", chunks=1).to_netcdf(tmp_path / "second.nc")
    assert_holds(tmp_path / "second.nc", fit)


def test_two_threads_saving_to_one_path_leave_one_whole_fit(small, tmp_path):
    da, X = small
    fits = [(da + shift).hsbf.fit(X, terms=GIVEN) for shift in (0, 100)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda fit: fit.to_netcdf(tmp_path / "fit.nc"), fits * 4))
    saved = hsfd.open_fit(tmp_path / "fit.nc").coefficients
    assert any(np.array_equal(saved, fit.coefficients) for fit in fits)


def test_saving_and_opening_while_another_thread_reads(tmp_path):
    # In a process of its own, as the failure is a crash.
    script = """
import sys, threading, numpy as np, xarray as xr, hsfd
x = np.linspace(0, 1, 200)
da = xr.DataArray(np.outer(x, np.ones(2000)), dims=("sample", "cell"), name="v")
da.to_netcdf(sys.argv[1], encoding={"v": {"zlib": True, "chunksizes": (1, 2000)}})
source, fit = xr.open_dataarray(sys.argv[1], cache=False), da.hsbf.fit({"x": x})
done = threading.Event()
def read():
    while not done.wait(0.001):
        source.values
threading.Thread(target=read).start()
try:
    for _ in range(15):
        fit.to_netcdf(sys.argv[1] + ".fit")
        hsfd.open_fit(sys.argv[1] + ".fit")
finally:
    done.set()
print("done")
"""
    assert run(script, tmp_path / "data.nc") == "done\n"


def run(script, path):
    command = [sys.executable, "-c", script, str(path)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
