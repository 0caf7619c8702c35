"""The commands give what the Python calls give, and report mistakes in one line."""

import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import LocalCluster

import hsfd
from hsfd.cli.commands import main

FIT = "fit all.nc -y t -x x -t 'Smooth(0.5, degree=1)'"


@pytest.fixture(params=["loaded", "in chunks"])
def either_size(request, monkeypatch):
    if request.param == "in chunks":
        monkeypatch.setattr(hsfd.budgets, "LOAD_BYTES", 0)


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A record as one file and as two halves, and an index with stamps of its own."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    months = pd.date_range("2000", periods=72, freq="MS")
    record = xr.Dataset(
        {
            "t": (("time", "part"), rng.uniform(1, 2, (60, 3)), {"units": "K"}),
            "x": ("time", rng.uniform(size=60)),
            "w": ("time", rng.uniform(size=60)),
            "fold": ("time", np.arange(60) % 3),
        },
        {"time": months[:60] + pd.Timedelta("14D"), "part": ["a", "b", "c"]},
    )
    index = xr.DataArray(rng.normal(size=72), {"time": months}, name="nino")
    record.to_netcdf("all.nc")
    record.isel(time=slice(30)).to_netcdf("early.nc")
    record.isel(time=slice(30, None)).to_netcdf("late.nc")
    index.to_netcdf("index.nc")
    return record, index


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return command


def assert_same_fit(path, expected):
    saved = hsfd.open_fit(path)
    assert saved.terms == expected.terms
    np.testing.assert_allclose(saved.coefficients, expected.coefficients, atol=1e-10)


def test_fit_show_and_predict_over_several_files(data, run, either_size):
    record, index = data
    printed = run(
        "fit late.nc early.nc -y t -X index.nc -x enso=nino -x season=time -x x --align month "
        "-t 'season=Periodic(year)' -t x=linear -t 'enso:x=Interaction((2, 0.5))' --weights w "
        "--space 'Simplex(part, total=100)' --cv fold -o fit.nc"
    )
    X = {"enso": index, "season": record.time, "x": record.x}
    terms = {
        "season": hsfd.Periodic("year"),
        "x": hsfd.Linear(),
        ("enso", "x"): hsfd.Interaction((2, 0.5)),
    }
    options = {"weights": record.w, "cv": record.fold, "align": "month"}
    expected = record.t.hsbf.fit(X, terms=terms, space=hsfd.Simplex("part", total=100), **options)
    assert_same_fit("fit.nc", expected)
    assert run("show fit.nc").out in printed.out

    xr.merge([index[:60], record.x.assign_coords(time=index.time[:60])]).to_netcdf("new.nc")
    run("predict fit.nc new.nc -o out.nc")
    new = xr.load_dataset("new.nc")
    wanted = expected.predict({"enso": new.nino, "season": new.time, "x": new.x})
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), wanted)
    new.rename(nino="enso").to_netcdf("new.nc")
    run("predict fit.nc new.nc -o out.nc")
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), wanted)


def test_predict_from_files_with_different_stamps(data, run):
    record, index = data
    run("fit all.nc -y t -X index.nc -x x -x nino -x trend=time --align month -o fit.nc")
    run("predict fit.nc early.nc late.nc index.nc -o out.nc")
    wanted = hsfd.open_fit("fit.nc").predict({"x": record.x, "nino": index, "trend": record.time})
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), wanted)


def test_files_without_sample_labels_are_joined_in_order(data, run, either_size):
    record, _ = data
    for name in ("early.nc", "late.nc"):
        xr.load_dataset(name).drop_vars("time").to_netcdf(name)
    run("fit early.nc late.nc -y t -x x --dim time --cv 'Blocks(10)' --lazy -o fit.nc")
    assert_same_fit("fit.nc", record.t.hsbf.fit(record.x, cv=hsfd.Blocks(10)))


def monthly(name, values, stamp, **others):
    """Write monthly means from 2000 on, stamped a share of the way through their bounds."""
    edges = pd.date_range("2000", periods=len(values) + 1, freq="MS")
    time = ("time", edges[:-1] + stamp * (edges[1:] - edges[:-1]), {"bounds": "time_bnds"})
    bounds = (("time", "nv"), np.c_[edges[:-1], edges[1:]])
    record = xr.Dataset({name: ("time", values), "time_bnds": bounds, **others}, {"time": time})
    record.to_netcdf(f"{name}.nc", encoding={"time": {"units": "hours since 2000-01-01"}})


def test_records_that_share_bounds_and_bookkeeping_stay_apart(data, run):
    x, days = data[0].x.values, ("time", np.full(60, 30))
    monthly("y", 2 * x, 0.5, average_DT=days)
    monthly("x", x, 0, average_DT=days)
    run("fit y.nc -y y -X x.nc -x x -x trend=time -t Linear --align month -o fit.nc")
    run("predict fit.nc y.nc x.nc -o out.nc")
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), xr.load_dataset("y.nc").y)


@pytest.mark.parametrize(("y_stamp", "x_stamp"), [(1, 0), (0, 1), (1, 1), (0, 0)])
def test_bounds_tell_which_month_a_stamp_stands_for(data, run, y_stamp, x_stamp):
    x = data[0].x.values
    monthly("y", 2 * x, y_stamp)
    monthly("x", x, x_stamp)
    run("fit y.nc -y y -X x.nc -x x -t Linear --align month -o fit.nc")
    fit = hsfd.open_fit("fit.nc")
    assert float(fit.contrast("x", 1, 0)) == pytest.approx(2)
    assert fit.training.stamps == ["start", "end"][y_stamp]


def test_stamps_stand_in_for_absent_bounds(data, run):
    x = data[0].x.values
    monthly("y", 2 * x, 1)
    monthly("x", x, 0)
    xr.load_dataset("y.nc", decode_times=False).drop_vars("time_bnds").to_netcdf("y.nc")
    line = "fit y.nc -y y -X x.nc -x x -t Linear --align month -o fit.nc"
    assert "stamps" in run(line, status=1).err
    run(f"{line} --stamps end")
    assert float(hsfd.open_fit("fit.nc").contrast("x", 1, 0)) == pytest.approx(2)


def test_the_files_of_a_record_may_each_have_a_variable_of_their_own(data, run):
    for name in ("early", "late"):
        xr.load_dataset(f"{name}.nc").rename(w=name).to_netcdf(f"{name}.nc")
    run("fit all.nc -y t -x trend=time -t Linear -o fit.nc")
    run("predict fit.nc early.nc late.nc -o out.nc")
    assert xr.load_dataset("out.nc").sizes["time"] == 60


def test_files_join_across_2262(data, run, either_size):
    time = xr.date_range("2240", periods=40, freq="YS", use_cftime=True)
    days = [(stamp - time[0]).days for stamp in time]
    record = xr.DataArray(np.outer(days, [1.0, 2.0]), {"time": time}, ("time", "cell"), "t")
    record[:20].to_netcdf("early.nc")
    record[20:].to_netcdf("late.nc")
    assert not run("fit late.nc early.nc -y t -x trend=time -t Linear -o fit.nc").err
    run("predict fit.nc early.nc late.nc -o out.nc")
    np.testing.assert_allclose(xr.load_dataset("out.nc", decode_times=False).t, record, atol=1e-6)


@pytest.mark.parametrize("counter", [{}, {"step": np.arange(30)}], ids=["none", "restarts"])
def test_files_join_by_an_auxiliary_time(data, run, counter):
    record, _ = data
    for name in ("early.nc", "late.nc"):
        piece = xr.load_dataset(name).swap_dims(time="step")
        piece.assign_coords(counter).to_netcdf(name)
    run("fit late.nc early.nc -y t -x x -x trend=time -t Linear -o fit.nc")
    X = {"x": record.x, "trend": record.time}
    expected = record.t.hsbf.fit(X, terms=hsfd.Linear())
    assert_same_fit("fit.nc", expected)
    run("predict fit.nc late.nc early.nc -o out.nc")
    np.testing.assert_allclose(xr.load_dataarray("out.nc"), expected.predict(X))
    shutil.copy("late.nc", "again.nc")
    assert "overlap" in run("fit early.nc late.nc again.nc -y t -x x -o fit.nc", status=1).err


def test_the_grid_mapping_reaches_the_fit_and_the_prediction(data, run, either_size):
    record = data[0].assign(crs=((), 0, {"grid_mapping_name": "transverse_mercator"}))
    record.t.attrs["grid_mapping"] = "crs"
    record.to_netcdf("all.nc")
    run(f"{FIT} --space simplex -o fit.nc")
    run("predict fit.nc all.nc -o out.nc")
    for path, name in [("fit.nc", "clr_component_x"), ("out.nc", "t")]:
        file = xr.load_dataset(path)
        assert file[file[name].grid_mapping].grid_mapping_name == "transverse_mercator"


def test_a_functional_predictor(data, run, either_size):
    record, _ = data
    record = record.assign(c=np.sin(9 * record.t).rename(part="level"))
    record.to_netcdf("curves.nc")
    run("fit curves.nc -y t -x c -t 'c=Functional(2)' -o fit.nc")
    run("predict fit.nc curves.nc -o out.nc")
    expected = record.t.hsbf.fit({"c": record.c}, terms={"c": hsfd.Functional(2)})
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), expected.predict({"c": record.c}))


def test_on_a_cluster(data, run):
    record, _ = data
    options = {
        "processes": False,
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=1, **options) as cluster:
        run(f"{FIT} --lazy --scheduler {cluster.scheduler_address} -o fit.nc")
        tasks = cluster.scheduler.n_tasks
        run(f"predict fit.nc all.nc --scheduler {cluster.scheduler_address} -o out.nc")
        assert 0 < tasks < cluster.scheduler.n_tasks
    expected = record.t.hsbf.fit(record.x, terms=hsfd.Smooth(0.5, degree=1)).predict(record.x)
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), expected)


def test_extrapolation_warns_in_one_line_or_fails(data, run):
    run(f"{FIT} -o fit.nc")
    xr.Dataset({"far": ("case", [0.5, 9.0])}).to_netcdf("far.nc")
    (line,) = run("predict fit.nc far.nc -x x=far -o out.nc").err.splitlines()
    assert line.startswith("hsfd: warning: 1 of 2 rows")
    run("predict fit.nc far.nc -x x=far --extrapolate raise -o other.nc", status=1)
    assert not Path("other.nc").exists()


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("command", "victim"),
    [
        (FIT, "all.nc"),
        (f"{FIT} -X index.nc", "index.nc"),
        ("predict fit.nc all.nc", "fit.nc"),
        ("predict fit.nc all.nc", "all.nc"),
    ],
)
def test_an_input_is_never_overwritten(data, run, command, victim, link):
    run(f"{FIT} -o fit.nc")
    before, output = Path(victim).read_bytes(), "alias.nc" if link else victim
    if link:
        link(Path(output), victim)
    assert "is the input" in run(f"{command} -o {output}", status=1).err
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "COMMAND"),
        ("fit all.nc -y t -o f.nc", 2, "--predictor"),
        ("fit absent.nc -y t -x x -o f.nc", 1, "absent.nc"),
        ("fit text.nc -y t -x x -o f.nc", 1, "as netCDF"),
        ("fit all.nc -y sst -x x -o f.nc", 1, "no variable 'sst'"),
        ("fit all.nc -y t -x x -x x=w -o f.nc", 1, "twice"),
        ("fit all.nc early.nc -y t -x x -o f.nc", 1, "overlap at time=2000-01-15"),
        ("fit early.nc celsius.nc -y t -x x -o f.nc", 1, "one unit"),
        ("fit all.nc -y t -X index.nc -x nino -o f.nc", 1, "align"),
        ("fit all.nc -y t -x x -t x=Wiggly -o f.nc", 1, "Cannot read --term"),
        ("fit all.nc -y t -x x -t 'x=Smooth(print(1))' -o f.nc", 1, "Cannot read --term"),
        ("fit all.nc -y t -x x -t 'x=Smooth(width=1)' -o f.nc", 1, "width"),
        ("fit all.nc -y t -x x --space 'Simplex(' -o f.nc", 1, "Cannot read --space"),
        (f"{FIT} -o absent/f.nc", 1, "No such folder"),
        ("fit absent.nc -y t -x x -o f.CSV", 1, "'f.nc'"),
        ("predict absent.nc all.nc -o f.zarr", 1, "is netCDF"),
        ("demo -o f.txt", 1, "is netCDF"),
        ("show all.nc", 1, "not an hsfd fit"),
    ],
)
def test_mistakes_take_one_line(data, run, line, status, words):
    Path("text.nc").write_text("time,t\n")
    late = xr.load_dataset("late.nc")
    late.t.attrs["units"] = "degC"
    late.to_netcdf("celsius.nc")
    (message,) = run(line, status).err.splitlines()
    assert message.startswith("hsfd: error: ")
    assert words in message
    assert not Path("f.nc").exists()


def test_demo_replaces_only_its_own_file(data, run):
    printed = run("demo")
    assert not printed.err
    errors = dict(line.strip().rsplit(maxsplit=1) for line in printed.out.splitlines()[-5:-2])
    assert 75 < float(errors["this fit"]) < 100  # the noise is 80 MW
    assert "season" in hsfd.open_fit("hsfd-demo.nc").components
    run("demo")
    run(f"{FIT} -o mine.nc")
    for other in ("all.nc", "mine.nc"):
        assert "--force" in run(f"demo -o {other}", status=1).err
    run("demo -o mine.nc --force")


@pytest.mark.parametrize("command", ["", "demo", "fit", "predict", "show"])
def test_help_has_examples(run, command):
    assert f"examples:\n  hsfd {command}" in run(f"{command} --help").out


def test_running_the_module():
    done = subprocess.run([sys.executable, "-m", "hsfd", "--version"], capture_output=True)
    assert done.stdout.decode().split() == ["hsfd", hsfd.__version__]


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("file", "variable", "term"),
    [
        ("hadisst/HadISST_sst_5x5.nc", "sst", hsfd.Periodic("year")),
        ("ukmo/A1B_north_america.nc", "air_temperature", hsfd.Linear()),
        ("packed/ERA5land_Rwanda_20160101.nc", "t2m", hsfd.Periodic("day")),
    ],
)
def test_real_files(data_dir, tmp_path, run, file, variable, term):
    source, fit, out = data_dir / file, tmp_path / "fit.nc", tmp_path / "out.nc"
    run(f'fit {source} -y {variable} -x when=time -t "when={term}" -o {fit}')
    run(f"predict {fit} {source} -o {out}")
    da = xr.load_dataset(source, decode_coords="all")[variable]
    expected = da.hsbf.fit({"when": da.time}, terms={"when": term}).predict({"when": da.time})
    xr.testing.assert_allclose(xr.load_dataset(out)[variable], expected)


def test_a_daily_forecast(data, run, either_size):
    record, _ = data
    run("fit early.nc -y t -x x -x season=time -t 'season=Periodic(year)' --infer -o model.nc")
    record[["t"]].isel(time=slice(58)).to_netcdf("recent.nc")
    record[["x"]].to_netcdf("weather.nc")
    run("forecast model.nc recent.nc weather.nc --last 3 --lead 2 --level 0.8 --draws 5 -o out.nc")
    X, given = {"x": record.x, "season": record.time}, {"history": record.t[:58], "lead": 2}
    fit = record.t[:30].hsbf.fit(X, terms={"season": hsfd.Periodic("year")})
    inference, found = fit.infer(record.t[:30], X), xr.load_dataset("out.nc")
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "t": inference.forecast(X, **given),
            "t_upper": inference.prediction_band(X, 0.8, **given).upper,
            "t_draws": inference.simulate(X, 5, **given),
        }
    for name, values in expected.items():
        xr.testing.assert_allclose(found[name], values.isel(time=slice(57, None)))
    assert found.t.units == "K"


def test_a_predictor_by_cell_with_a_robust_loss(tmp_path):
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.normal(size=(60, 3)), dims=("time", "site"))
    data = xr.Dataset({"x": x, "y": x * [1, 2, 3] + 0.1 * rng.normal(size=x.shape)})
    source, saved, output = (str(tmp_path / name) for name in ("in.nc", "fit.nc", "out.nc"))
    data.to_netcdf(source)
    options = ["--response", "y", "--predictor", "x", "--dim", "time", "--loss", "huber"]
    assert main(["fit", source, *options, "--output", saved]) == 0
    assert main(["predict", saved, source, "--output", output]) == 0
    expected = data.y.hsbf.fit(data[["x"]], dim="time", loss="huber").predict(data)
    np.testing.assert_allclose(xr.load_dataarray(output), expected, atol=1e-8)


def test_files_join_however_each_spells_and_stores_the_same_things(data):
    record = data[0].assign_coords(part=[0.1, 0.2, 0.3])
    record["t"][59, 0] = 2.5
    early, late = record.isel(time=slice(30)), record.isel(time=slice(30, None))
    early.assign(t=early.t.assign_attrs(valid_range=[1.0, 2.0])).to_netcdf("early.nc")
    late = late.assign_coords(part=late.part.astype("f4"))
    late.assign(t=late.t.assign_attrs(units="kelvin")).to_netcdf("late.nc")
    assert main(shlex.split("fit early.nc late.nc -y t -x x -t Linear -o fit.nc")) == 0
    xr.testing.assert_allclose(hsfd.open_fit("fit.nc").intercept, record.t.mean("time"))


@pytest.mark.filterwarnings("default:.*name no dates")
def test_times_in_months_stay_numbers(data, capsys):
    months = xr.Variable("time", np.arange(60) + 0.5, {"units": "months since 1960-01-01"})
    data[0].assign(t=("time", 2 * months.values)).assign_coords(time=months).to_netcdf("iri.nc")
    assert main(shlex.split("fit iri.nc -y t -x trend=time -t Linear -o fit.nc")) == 0
    assert "stay numbers" in capsys.readouterr().err
    assert hsfd.open_fit("fit.nc").contrast("trend", 2, 1) == pytest.approx(2)
