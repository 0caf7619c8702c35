"""The schema is whole and documented, released files open, and damage is noticed."""

import datetime as dt
import json
import runpy
import shutil
import subprocess
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd
from hsfd.inputs.xarray_internals import NetcdfLock
from hsfd.io.format_1 import from_format_1
from hsfd.io.schema import RECORDS
from hsfd.io.values import decode_value

HERE = Path(__file__).parent
SAVED = runpy.run_path(str(HERE / "saved_fits.py"))
GIVEN = hsfd.Smooth(0.8, degree=1)


@pytest.mark.parametrize("case", SAVED["CASES"], ids=lambda case: case.__name__)
def test_a_released_file_gives_the_released_results(case, round_trip):
    path, X = HERE / "format_1" / case.__name__, case()[1]
    fit = hsfd.open_fit(path.with_suffix(".nc"))
    found, released = SAVED["results"](fit, X), json.loads(path.with_suffix(".json").read_text())
    assert found["text"] == released["text"]
    assert list(found["numbers"]) == list(released["numbers"])
    for name, numbers in released["numbers"].items():
        np.testing.assert_allclose(found["numbers"][name], numbers, 1e-10, 1e-12, err_msg=name)
    if case.__name__ != "labels":  # xarray cannot compare arrays that hold pd.NA
        round_trip(fit, X)


def test_a_released_fit_holds_at_the_edge():
    fit = hsfd.open_fit(HERE / "format_1" / "stacked.nc")
    with pytest.warns(UserWarning, match="1 of 1"):
        np.testing.assert_allclose(fit.predict({"x": [-5.0]}), fit.predict({"x": [0.0]}))


def test_a_zone_that_was_saved_as_a_path_needs_no_such_file(tmp_path):
    file = xr.load_dataset(HERE / "format_1" / "dateutil.nc")
    text = file.hsfd_description.item().replace("/usr/share/", "/elsewhere/")
    assert "/elsewhere/" in text
    file.assign(hsfd_description=text).to_netcdf(tmp_path / "fit.nc")
    fit = hsfd.open_fit(tmp_path / "fit.nc")
    six = pd.DatetimeIndex(["2001-01-01 13:00"], tz="UTC")  # in Denver
    np.testing.assert_allclose(fit.predict({"hour": six}), fit.predict({"hour": [6.0]}))
    assert str(fit.weights.indexes["time"].tz) == "America/Denver"


@pytest.mark.parametrize(
    ("name", "old", "expected"),
    [
        ("offset", "7D", pd.Timedelta(days=7)),
        ("timedelta", [-1, 2, 3], dt.timedelta(-1, 2, 3)),
        ("numpy", ["int16", 3], 3),
        ("float", "-inf", -np.inf),
        ("missing", "NaT", pd.NaT),
        ("numpy time", ["<M8[D]", 1], np.datetime64("1970-01-02")),
    ],
)
def test_rare_values_of_format_1(name, old, expected):
    migrated = from_format_1(json.dumps({"label": {"type": name, "value": old}}))
    value = decode_value(migrated["fit"]["label"])
    assert value is expected or value == expected


@pytest.mark.parametrize("kind", RECORDS)
def test_every_key_is_documented(kind):
    record = RECORDS[kind]
    page = (HERE.parents[1] / "docs" / "files.md").read_text("utf-8")
    page = page.partition("### Records")[2]
    (row,) = [line for line in page.splitlines() if line.startswith(f"| `{kind}` |")]
    assert not [key for key in record.fields if f"`{key}`" not in row]


def test_a_term_or_space_from_elsewhere_is_refused(small, tmp_path):
    da, X = small
    term, space = type("Smooth", (hsfd.Smooth,), {})(0.8), type("Mine", (hsfd.L2,), {})()
    for options in ({"terms": term}, {"terms": GIVEN, "space": space}):
        with pytest.raises(TypeError, match="not one of hsfd's own terms and spaces"):
            da.hsbf.fit(X, **options).to_netcdf(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("chunks", [None, 1])
@pytest.mark.parametrize(
    "name", ["clr_intercept", "clr_component_x", "lon", "sample_weights", "hsfd_description"]
)
def test_one_flipped_bit_is_noticed(small, tmp_path, name, chunks):
    (da, X), path = small, tmp_path / "fit.nc"
    da.hsbf.fit(X, terms=GIVEN, space=hsfd.Simplex("lon"), weights=X["x"]).to_netcdf(path)
    with netCDF4.Dataset(path) as file:
        file.set_auto_chartostring(False)
        values = file[name][...].tobytes()
    content = bytearray(path.read_bytes())
    content[content.index(values) + 8] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="fit.nc.* is damaged.*checksum"):
        hsfd.open_fit(path, chunks=chunks).compute()


def test_a_lazy_fit_never_reads_another_that_took_its_place(small, tmp_path):
    (da, X), path = small, tmp_path / "fit.nc"
    da.hsbf.fit(X, terms=GIVEN).to_netcdf(path)
    with xr.set_options(file_cache_maxsize=1):
        lazy = hsfd.open_fit(path, chunks="auto")
        hsfd.open_fit(HERE / "format_1" / "lines.nc")  # xarray closes the first file
        (da + 1).hsbf.fit(X, terms=GIVEN).to_netcdf(path)
        with pytest.raises(ValueError, match="checksum"):
            lazy.compute()


@pytest.fixture(params=["standard", "360_day"])
def trend(request, small, tmp_path):
    """A file whose time grid runs from 2001 to 2002, in steps of no whole number of seconds."""
    time = xr.date_range("2001", periods=13, freq="MS", calendar=request.param)
    stale = {"valid_min": 1e9, "bounds": "gone", "formula_terms": "a: gone"}
    da = small[0][:13].assign_coords(time=("time", time, stale), lon=("lon", [0, 1, 2], stale))
    da.hsbf.fit({"t": da.time}, terms=hsfd.Smooth(200, grid=8)).to_netcdf(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_coordinates_have_common_units_and_no_stale_attributes(trend):
    with netCDF4.Dataset(trend) as file:
        assert file["t"].units.startswith("seconds since 2001-01-01")
        assert set(file["t"].ncattrs()) == {"units", "calendar"}
        assert not file["lon"].ncattrs()


@pytest.mark.parametrize("command", ["ncdump -t -v t", "cdo -s showdate"])
def test_other_programs_read_a_time_grid(trend, command):
    if not shutil.which(command.split()[0]):
        pytest.skip("not installed")
    done = subprocess.run([*command.split(), trend], capture_output=True, text=True, check=True)
    assert "2002-01-01" in done.stdout


def test_the_lock_is_the_one_that_xarray_reads_under():
    store = xr.backends.NetCDF4DataStore.open(str(HERE / "format_1" / "lines.nc"))
    with NetcdfLock(), NetcdfLock():
        assert not store.lock.acquire(blocking=False)
    store.close()
