"""Predictors by cell, weights by cell and Huber's loss."""

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import minimize
from xarray.testing import assert_allclose

import hsfd
from hsfd import Categorical, Linear, Periodic, Smooth

pytestmark = pytest.mark.filterwarnings("ignore:.*outside")

COMMON = Smooth(0.3, degree=1, grid=15, bounds=(0, 1))


def example(n=150, cells=4, seed=0, noise=0.2):
    """A response, and predictors of which x, z, angle and state are by cell."""
    rng = np.random.default_rng(seed)
    coords = {"t": np.arange(n), "cell": 10 * np.arange(cells)}

    def field(values):
        return xr.DataArray(values, coords, ("t", "cell"))

    own, shape = rng.uniform(-2, 2, (n, cells)), (n, cells)
    X = xr.Dataset(
        {
            "x": field(10 * np.arange(cells) + own * np.linspace(1, 2, cells)),
            "z": field(rng.normal(1, 1, shape)),
            "angle": field(rng.uniform(0, 720, shape)),
            "state": field(rng.choice(["dry", "wet", "snow"], shape)),
            "u": ("t", rng.uniform(size=n)),
            "day": ("t", rng.choice(["work", "rest"], n)),
        }
    )
    y = field(np.sin(2 * own) + noise * rng.normal(size=shape)) + X.u**2 + (X.state == "wet")
    return y.rename("y"), X


def with_gaps(array, share, seed=1):
    return array.where(np.random.default_rng(seed).uniform(size=array.shape) > share)


MODELS = {
    "smooth": {"x": Smooth(1.0, degree=1, grid=21), "u": COMMON, "day": Categorical()},
    "default grid": {"x": Smooth(1.0, degree=1), "u": COMMON},
    "paper": {"x": Smooth(1.5, degree=0, penalty=0, grid=11)},
    "share": {"x": Smooth("25%", debias=True), "z": Smooth("50%", degree=0, grid=9), "u": COMMON},
    "bounds": {"x": Smooth(3.0, degree=1, grid=40, bounds=(-5, 40))},
    "cycle": {"angle": Periodic(360, 90, degree=1, grid=12), "state": Categorical(), "z": Linear()},
    "by factor": {"x": Smooth(2.0, degree=1, grid=9, by="day"), "day": Categorical()},
    "by own factor": {"u": Linear(by="state"), "state": Categorical(), "x": Linear()},
    "by own number": {"u": Smooth(0.4, degree=1, grid=9, bounds=(0, 1), by="z"), "z": Linear()},
}


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("terms", MODELS.values(), ids=MODELS)
def test_each_cell_equals_a_fit_to_that_cell(terms, gaps):
    y, X = example()
    X, weights = X[list(terms)], None
    if gaps:
        y, weights = with_gaps(y, 0.1), 0.2 + np.cos(y.t + y.cell) ** 2
        X = X.assign({name: with_gaps(X[name], 0.05, 2) for name in X if X[name].ndim > 1})
    fit = y.hsbf.fit(X, dim="t", terms=terms, weights=weights)
    new = example(30, seed=5)[1][list(terms)]
    predicted = fit.predict(new, extrapolate="linear")
    for cell in range(4):
        own = None if weights is None else weights[:, cell]
        alone = y[:, cell].hsbf.fit(X.isel(cell=cell), terms=terms, weights=own)
        expected = alone.predict(new.isel(cell=cell), extrapolate="linear")
        np.testing.assert_allclose(predicted[:, cell], expected, atol=1e-6)
        if "x" in terms:
            component, expected = fit.components["x"].isel(cell=cell), alone.components["x"]
            np.testing.assert_allclose(component, expected, atol=1e-6)
            np.testing.assert_allclose(component.x, expected.x)
            slopes = fit.derivative("x").isel(cell=cell)
            np.testing.assert_allclose(slopes, alone.derivative("x"), atol=1e-6)


def test_a_predictor_equal_in_all_cells_gives_the_shared_fit():
    y, X = example()
    terms = {"u": Smooth(0.2, degree=1), "day": Categorical()}
    shared = y.hsbf.fit(X[["u", "day"]], terms=terms)
    fit = y.hsbf.fit({"u": X.u.broadcast_like(y), "day": X.day}, terms=terms)
    assert fit.components["u"].dims == fit.components["u"].u.dims == ("u_point", "cell")
    np.testing.assert_allclose(fit.components["u"], shared.components["u"], atol=1e-8)
    assert_allclose(fit.predict(X), shared.predict(X), atol=1e-8)
    assert fit.summary().share.values == pytest.approx(shared.summary().share.values, rel=1e-4)
    assert fit.summary().edf.values == pytest.approx(shared.summary().edf.values, rel=0.15)


def test_linear_terms_are_least_squares_in_each_cell():
    y, X = example()
    fit = y.hsbf.fit(X[["x", "z", "u"]], terms=Linear())
    for cell in range(4):
        design = np.c_[np.ones(len(y)), X.x[:, cell], X.z[:, cell], X.u]
        slopes = np.linalg.lstsq(design, y[:, cell].values)[0]
        np.testing.assert_allclose(
            fit.residuals(y, X)[:, cell], y[:, cell] - design @ slopes, atol=1e-8
        )
        assert float(fit.contrast("x", 100, 0)[cell]) == pytest.approx(100 * slopes[1])
    assert fit.mse(y, X) == pytest.approx(float((fit.residuals(y, X) ** 2).mean()), rel=0.1)


@pytest.mark.parametrize("options", [{}, {"cv": 5}, {"cv": "loo"}, {"loss": "huber"}])
def test_a_chosen_bandwidth_follows_each_cell_and_refits_alike(options):
    y, X = example(300)
    truth = example(300, noise=0)[0]
    X = X[["x", "u", "state"]].assign(x=X.x * 100.0 ** np.arange(4))
    fit = y.hsbf.fit(X, **options)
    assert np.sqrt(((fit.predict(X) - truth) ** 2).mean("t")).max() < 0.08
    again = y.hsbf.fit(X, terms=fit.terms, loss=options.get("loss", "squared"))
    assert again.selection.empty
    assert_allclose(again.predict(X), fit.predict(X), atol=1e-7)


@pytest.mark.parametrize("bandwidth", [1.0, "20%"])
def test_a_large_domain_is_binned_with_little_change(bandwidth):
    y, X = example(400, cells=340)
    terms = {"x": Smooth(bandwidth, degree=1), "u": COMMON}
    X, some = X[["x", "u"]], {"cell": [0, 100, 339]}
    exact = y[some].hsbf.fit(X[some], terms=terms).predict(X[some])
    assert_allclose(y.hsbf.fit(X, terms=terms).predict(X)[some], exact, atol=0.02)


@pytest.mark.parametrize("chunks", [{"t": 40}, {"cell": 3}])
def test_chunked_equals_in_memory(chunks, monkeypatch):
    y, X = example()
    y, X = with_gaps(y, 0.05), X[["x", "u"]].assign(wet=X.state == "wet")
    options = {"weights": 1 + X.wet, "loss": "huber"}
    expected = y.hsbf.fit(X, **options)
    monkeypatch.setattr(hsfd.budgets, "SWEEP_BYTES", 15_000)
    fit = y.chunk(t=70).hsbf.fit(X.chunk(chunks), **options)
    predicted = fit.predict(X.chunk(chunks))
    assert predicted.chunks is not None
    assert_allclose(predicted, expected.predict(X), atol=1e-8)
    assert_allclose(fit.residuals(y.chunk(t=70), X), expected.residuals(y, X), atol=1e-8)
    assert expected.mse(y, X.chunk(chunks)) == pytest.approx(expected.mse(y, X))


def test_several_sample_dimensions_and_a_predictor_on_part_of_the_domain():
    rng = np.random.default_rng(0)
    y = xr.DataArray(rng.normal(size=(3, 2, 40, 5)), dims=("lon", "member", "time", "lat"))
    X = {"x": xr.DataArray(rng.normal(size=(5, 40)), dims=("lat", "time")), "z": y.shift(time=1)}
    fit = y.hsbf.fit(X, dim=("member", "time"), terms=Linear())
    assert fit.components["x"].dims == ("x_point", "lon", "lat")
    design = np.c_[np.ones(78), np.tile(X["x"][4, 1:], 2), y[2, :, :-1, 4].values.ravel()]
    expected = design @ np.linalg.lstsq(design, y[2, :, 1:, 4].values.ravel())[0]
    predicted = fit.predict(X).transpose(*y.dims)
    np.testing.assert_allclose(predicted[2, :, 1:, 4].values.ravel(), expected)
    assert predicted.isel(time=0).isnull().all()


def test_each_composition_has_its_own_predictor():
    y, X = example()
    shares = np.exp(y * xr.DataArray([1, 0, -0.5], dims="part"))
    terms, space = {"x": Smooth(1.0, degree=1, grid=11)}, hsfd.Simplex("part")
    fit = shares.hsbf.fit(X[["x"]], dim="t", space=space, terms=terms)
    alone = shares[:, 2].hsbf.fit(X[["x"]].isel(cell=2), space=space, terms=terms)
    np.testing.assert_allclose(fit.predict(X)[:, 2], alone.predict(X.isel(cell=2)), atol=1e-8)
    with pytest.raises(
        ValueError, match=r"'x' varies along 'part', inside one composition.*Reduce"
    ):
        shares.hsbf.fit({"x": shares}, dim="t", space=space)


def test_a_cell_with_a_constant_predictor_or_without_a_level_keeps_its_other_terms():
    y, X = example()
    X["x"][:, 0], X["state"][:, 1], y[:, 3] = 0, "dry", np.nan
    fit = y.hsbf.fit(X[["x", "state", "u"]], terms={"u": Linear()})
    np.testing.assert_allclose(fit.components["x"][:, 0], 0, atol=1e-8)
    np.testing.assert_allclose(fit.components["state"][:, 1], 0, atol=1e-8)
    alone = y[:, 0].hsbf.fit(X[["state", "u"]].isel(cell=0), terms={"u": Linear()})
    np.testing.assert_allclose(fit.predict(X)[:, 0], alone.predict(X.isel(cell=0)), atol=1e-7)
    assert fit.predict(X).isnull().all("t").values.tolist() == [False, False, False, True]


def test_each_cell_continues_from_its_own_range():
    _, X = example()
    slopes = xr.DataArray([1.0, -2, 3, 0.5], {"cell": X.cell})
    fit = (X.x * slopes + 0.01 * X.z).hsbf.fit(X[["x"]], dim="t")
    edge = X.x.max("t")
    beyond = {"x": edge + xr.DataArray([0.0, 2, 0, 0], {"cell": X.cell})}
    with pytest.warns(UserWarning, match="1 of 4 values lie outside their cell's range of 'x'"):
        np.testing.assert_allclose(fit.predict(beyond)[0], beyond["x"] * slopes, atol=0.05)
    np.testing.assert_allclose(fit.predict(beyond, extrapolate="hold")[0], edge * slopes, atol=0.05)
    assert fit.predict(beyond, extrapolate="nan")[0].isnull().values.tolist() == [0, 1, 0, 0]
    with pytest.raises(ValueError, match="outside"):
        fit.predict(beyond, extrapolate="raise")
    np.testing.assert_allclose(fit.contrast("x", edge + 1, edge - 1), 2 * slopes, atol=0.05)


@pytest.mark.parametrize("chunks", [None, {"cell": 2}])
def test_a_saved_fit_is_the_same(tmp_path, chunks):
    y, X = example()
    X, y = X[["x", "u", "state", "angle"]], with_gaps(y, 0.05)
    fit = y.hsbf.fit(X, terms={"angle": Periodic(360)}, weights=1 + 0 * y, loss="huber")
    fit.to_netcdf(tmp_path / "fit.nc")
    opened = hsfd.open_fit(tmp_path / "fit.nc", chunks=chunks)
    new = X.assign(x=X.x + 1)
    assert_allclose(opened.predict(new), fit.predict(new))
    assert_allclose(opened.components["x"], fit.components["x"])
    assert (repr(opened), opened.terms) == (repr(fit), fit.terms)


def test_weights_by_cell_with_shared_terms_are_each_cell_s_own():
    y, X = example(cells=15)
    weights = np.maximum(np.sin(y.t * (1 + y.cell)) + 0.9, 0)
    terms = {"u": COMMON, "day": Categorical()}
    predicted = y.hsbf.fit(X[["u", "day"]], terms=terms, weights=weights).predict(X)
    for cell in (0, 14):
        alone = y[:, cell].hsbf.fit(X[["u", "day"]], terms=terms, weights=weights[:, cell])
        np.testing.assert_allclose(predicted[:, cell], alone.predict(X), atol=1e-6)


def test_huber_minimises_its_loss():
    y, X = example(noise=1)
    y, design = y[:, 0].copy(), np.c_[np.ones(len(y)), X.u]
    y[::15] += 30
    residuals = y.hsbf.fit(X[["u"]], terms=Linear(), loss="huber").residuals(y, X).values
    sizes = np.abs(residuals)
    limit = np.median(sizes) + 3.3 * np.median(np.abs(sizes - np.median(sizes)))

    def loss(line):
        size = np.abs(y.values - design @ line)
        return np.where(size < limit, size**2 / 2, limit * (size - limit / 2)).sum()

    np.testing.assert_allclose(y - residuals, design @ minimize(loss, [0, 0]).x, atol=0.01)


@pytest.mark.parametrize("names", [["x", "u", "state"], ["u"]])
def test_huber_ignores_faulty_readings(names):
    y, X = example(400, cells=12)
    y = y + 10
    faulty = y.where(np.random.default_rng(3).uniform(size=y.shape) > 0.005, 10 * y)
    new, X_new = example(400, cells=12, seed=7)
    clean, robust, plain = (
        response.hsbf.fit(X[names], loss=loss).mse(new + 10, X_new) ** 0.5
        for response, loss in [(y, "squared"), (faulty, "huber"), (faulty, "squared")]
    )
    assert robust < 1.03 * clean < plain / 1.1


def test_huber_downweights_whole_compositions():
    y, X = example(300)
    shares = np.exp(y)
    faulty = shares.copy()
    faulty[::30, 0] *= 1e6
    clean = shares.hsbf.fit(X[["u"]], space="simplex").predict(X)
    robust = faulty.hsbf.fit(X[["u"]], space="simplex", loss="huber").predict(X)
    plain = faulty.hsbf.fit(X[["u"]], space="simplex").predict(X)
    assert np.abs(robust - clean).mean() < np.abs(plain - clean).mean() / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.assign_coords(cell=x.cell + 1), "'x' is on another grid.*interp_like"),
        (lambda x: x[:, :3], "'x' is on another grid.*interp_like"),
        (lambda x: x.rename(cell="station"), "'x' has dimensions.*response's grid"),
        (lambda x: x.expand_dims(level=2), "'x' has dimensions.*response's grid"),
        (lambda x: x.where(x.t != 7, -9999), "'x' is -9999 at t=7, cell=0"),
        (lambda x: x.where(x.t != 7, np.inf), "'x' is infinite at cell=0"),
        (lambda x: 0 * x + x.cell, "'x' is constant or missing over the samples of each cell"),
    ],
)
def test_a_wrong_predictor_is_named(change, message):
    y, X = example()
    with pytest.raises(ValueError, match=message):
        y.hsbf.fit({"x": change(X.x), "u": X.u})


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["x"], {}, "no predictor shows which holds the samples.*dim='t'"),
        (["x", "u"], {"terms": {("x", "u"): hsfd.Interaction()}}, "cannot take a predictor by"),
        (["x", "u"], {"terms": {"x": Smooth(bounds=(-5, 25))}}, "outside bounds"),
        (["x", "u"], {"solver": "backfitting"}, "solver='direct'"),
        (["u"], {"loss": "l1"}, "'squared' or 'huber'"),
        (["u"], {"weights": example()[0]}, "weights is negative at cell=0"),
    ],
)
def test_a_wrong_option_is_named(names, options, message):
    y, X = example()
    with pytest.raises(ValueError, match=message):
        y.hsbf.fit(X[names], **options)


@pytest.mark.parametrize("chunks", [None, {"t": 60}])
def test_cross_validation_equals_refits(chunks):
    y, X = example()
    X, folds, terms = X[["x", "u", "state"]], y.t % 3, {"x": Smooth("30%", degree=1), "u": Linear()}
    found = (y.chunk(chunks) if chunks else y).hsbf.cross_validate(X, folds, terms=terms)
    expected = y[folds != 1].hsbf.fit(X, terms=terms).predict(X)[folds == 1]
    np.testing.assert_allclose(found.prediction[folds == 1], expected, atol=1e-8)
    errors = ((y - expected) ** 2).mean("cell")
    np.testing.assert_allclose(found.error[folds == 1], errors)


def test_a_backtest_and_a_linear_yardstick_by_cell():
    y, X = example()
    X = X[["x", "u"]].assign(rare=X.day.where(X.t != 140, "odd"))
    found = y.hsbf.cross_validate(X, hsfd.Rolling(100, 25), method="linear").prediction
    expected = y[:125].hsbf.fit(X, terms=Linear()).predict(X.isel(t=slice(125, 140)))
    np.testing.assert_allclose(found[125:140], expected, atol=1e-8)
    assert found[:100].isnull().all()
    assert found[100:].notnull().all()
    with pytest.raises(ValueError, match="'knn' cannot take predictors"):
        y.hsbf.cross_validate(X, 3, method="knn")


def test_new_predictors_are_matched_by_label_and_checked():
    y, X = example()
    fit = y.hsbf.fit(X[["x", "u"]].isel(cell=[2, 0, 3, 1]), terms=Linear())
    assert_allclose(fit.predict(X), y.hsbf.fit(X[["x", "u"]], terms=Linear()).predict(X))
    for wrong, message in [
        (X.rename(cell="station"), "'x' has .'station'. but not 'cell'"),
        (X.isel(cell=[0, 1]), "'x' is on another grid"),
        (X.assign(x=X.x.where(X.t != 3, np.inf)), "'x' is infinite"),
        (X.assign(u=X.x), "the fit had one value of it for each sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(wrong)


def ensemble():
    rng, dims = np.random.default_rng(0), ("time", "member", "cell")
    x, noise, chance = (xr.DataArray(own, dims=dims) for own in rng.random((3, 60, 3, 2)))
    return np.sin(4 * x) + noise, {"x": x.where(chance > 0.1), "wet": chance > 0.5}


def test_bands_do_not_follow_the_order_in_which_runs_are_read():
    y, X = ensemble()
    fit = y.hsbf.fit(X, dim=("member", "time"))
    expected = fit.infer(y, X, draws=9).band("x")
    assert_allclose(fit.infer(y.chunk(member=1), X, draws=9).band("x"), expected)


def test_a_chunk_for_each_member_does_not_become_one_for_each_row():
    y, X = ensemble()
    fit = y.hsbf.fit(X, dim=("member", "time"), terms={"x": Linear()})
    lazy = fit.predict(X | {"x": X["x"].chunk(member=1)})
    assert lazy.data.npartitions <= 3
    assert_allclose(lazy, fit.predict(X))


@pytest.mark.parametrize("names", [["x", "u"], ["u"]])
def test_a_lazy_fit_solves_no_cell_until_it_is_computed(names, monkeypatch):
    y, X = example()
    y, reads = with_gaps(y, 0.05), []
    expected = y.hsbf.fit(X[names], loss="huber")
    monkeypatch.setattr(hsfd.budgets, "SWEEP_BYTES", 10_000)
    watched = y.chunk(t=70).data.map_blocks(lambda block: reads.append(1) or block, meta=y.data)
    fit = y.copy(data=watched).hsbf.fit(X[names], loss="huber", compute=False)
    reads.clear()
    predicted = fit.predict(X)
    assert fit.intercept.chunks is not None
    assert not reads
    assert_allclose(predicted, expected.predict(X), atol=1e-8)
    assert reads
    assert fit.summary().share.values == pytest.approx(expected.summary().share.values, rel=0.01)


@pytest.mark.parametrize("start", [0, 777, 1501, 2988])
@pytest.mark.parametrize("kind", ["own", "shared", "weights", "huber"])
def test_a_bend_in_a_few_cells_is_seen_wherever_they_lie(kind, start):
    rng, region = np.random.default_rng(start), slice(start, start + 12)
    own, noise = rng.uniform(size=(100, 3000)), rng.normal(size=(100, 3000))
    u, options = rng.uniform(size=100), {}
    X = xr.Dataset({"own": (("t", "cell"), own), "u": ("t", u)})
    truth = u[:, None] * rng.normal(0, 3, 3000)
    truth[:, region] += 10 * np.sin(10 * (own[:, region] if kind == "own" else u[:, None]))
    y = X.own.copy(data=truth + noise)
    y[:, 1000:1003] *= xr.DataArray([30, 300, 3000], dims="cell")
    if kind in ("weights", "huber"):
        X, options = X[["u"]], {"loss": "huber"} if kind == "huber" else {"weights": 1 + X.own}
    errors = y.hsbf.fit(X, **options).predict(X).values - truth
    assert np.sqrt(np.mean(errors[:, region] ** 2)) < 2.5  # a line leaves 7


def test_neither_the_order_of_the_cells_nor_chunks_change_the_choice(monkeypatch):
    y, X = example(100, cells=300)
    y, X = y * (1 + np.cos(y.cell)), X[["x", "u", "state"]]
    expected, order = y.hsbf.fit(X), {"cell": np.random.default_rng(0).permutation(300)}
    shuffled = y[order].hsbf.fit(X[order])
    monkeypatch.setattr(hsfd.budgets, "TILE_BYTES", 100_000)
    assert y.chunk(t=40).hsbf.fit(X).training.cv_error == pytest.approx(expected.training.cv_error)
    assert shuffled.training.cv_error == pytest.approx(expected.training.cv_error, rel=0.02)


@pytest.mark.parametrize("name", ["cycle", "by factor", "by own factor", "by own number"])
def test_a_cell_of_a_large_domain_is_fitted_as_in_a_small_one(name):
    (y, X), terms, some = example(cells=100), MODELS[name], {"cell": [0, 99]}
    X = X[list(terms)]
    expected = y[some].hsbf.fit(X[some], dim="t", terms=terms).predict(X[some])
    assert_allclose(y.hsbf.fit(X, dim="t", terms=terms).predict(X)[some], expected, atol=1e-8)


def test_cells_that_cannot_be_fitted_sway_neither_the_bandwidth_nor_the_share():
    y, X = example(300, cells=8)
    X, some = X[["x"]].where(X.cell >= 30, 0), {"cell": slice(3, None)}
    options = {"dim": "t", "terms": Smooth(penalty=0)}
    fit, expected = y.hsbf.fit(X, **options), y[some].hsbf.fit(X[some], **options)
    assert fit.intercept.isnull().sum() == 3
    assert fit.bandwidths == expected.bandwidths
    assert fit.summary().share.values == pytest.approx(expected.summary().share.values)


def rms(values):
    return float(np.sqrt((values**2).mean()))


@pytest.mark.parametrize("kind", ["weights", "huber"])
def test_gaps_do_not_hide_a_fine_curve_from_the_tuning(kind):
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.uniform(size=400), dims="t")
    noise = xr.DataArray(rng.normal(0, 0.05, (400, 6)), dims=("t", "cell"))
    truth = np.sin(25 * x)
    y = with_gaps(truth + noise, 0.3)
    options = {"weights": xr.ones_like(y)} if kind == "weights" else {"loss": "huber"}
    plain, own = (rms(y.hsbf.fit({"x": x}, **o).predict({"x": x}) - truth) for o in ({}, options))
    assert own < 1.2 * plain


def test_noise_that_follows_a_cell_s_own_by_is_not_fitted():
    rng = np.random.default_rng(0)
    heat, sun, noise = (xr.DataArray(a, dims=("t", "cell")) for a in rng.random((3, 300, 16)))
    X = {"heat": heat, "sun": sun * (sun.cell >= 6)}
    y = X["sun"] * (1 - heat / 4 + 0.2 * (noise - 0.5))
    fit = y.hsbf.fit(X, dim="t", terms={"heat": Smooth(by="sun")})
    # The coefficient is a line, of 2 degrees of freedom, in the ten cells that have any sun.
    assert 10 / 16 * 1.5 < fit.summary().edf["heat"] < 10 / 16 * 3
