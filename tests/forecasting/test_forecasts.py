"""Forecasts, bands around them, and draws."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import skew

import hsfd
from hsfd import budgets

pytestmark = pytest.mark.filterwarnings("ignore:.* outside ")


def red(rho, *shape, seed=0):
    """Unit AR(1) noise along the first axis."""
    white = np.random.default_rng(seed).normal(size=shape)
    white[0] /= np.sqrt(1 - rho**2)
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], white, axis=0)


def record(errors, freq="D"):
    """Return a response with these errors, and its predictors."""
    time = pd.date_range("2001", periods=len(errors), freq=freq)
    x = xr.DataArray(np.random.default_rng(9).uniform(size=len(time)), {"time": time})
    errors = xr.DataArray(errors, dims=("time", "cell", "part")[: errors.ndim])
    return (errors + 2 * x).rename("y"), xr.Dataset({"x": x})


def trained(da, X, count=None, **options):
    past = da.isel(time=slice(count))
    return past.hsbf.fit(X, terms={"x": hsfd.Linear()}, **options).infer(past, X, draws=9)


def rms(values):
    return float(np.sqrt(np.nanmean(np.square(values))))


def covered(band, da):
    return float(((band.lower <= da) & (da <= band.upper)).where(da.notnull()).mean())


@pytest.fixture(scope="module")
def curves():
    da, X = record(0.8 * red(0.8, 2500, 1, seed=1) + 0.6 * red(0.8, 2500, 6))
    return da, X, trained(da, X, 500)


@pytest.mark.parametrize("lead", [1, 3])
def test_a_known_operator_is_recovered(lead):
    operator = np.array([[0.5, 0.4, 0], [-0.4, 0.6, 0.2], [0, 0, 0.8]])
    errors = np.random.default_rng(0).normal(size=(6000, 3))
    for step in range(1, len(errors)):
        errors[step] += operator @ errors[step - 1]
    da, X = record(errors)
    inference, X = trained(da, X), X.isel(time=slice(lead + 1))
    base = inference.fit.predict(X)
    found = [(inference.forecast(X, base[:1] + impulse) - base)[-1] for impulse in np.eye(3)]
    assert np.abs(np.transpose(found) - np.linalg.matrix_power(operator, lead)).max() < 0.06


def test_each_cell_of_a_large_field_has_its_own_memory():
    errors = np.concatenate([red(0.9, 400, 10, 20), red(0, 400, 10, 20, seed=1)], axis=1)
    da, X = record(errors)
    left = (da - trained(da, X, 300).forecast(X, da))[300:]
    assert rms(left[:, :10]) == pytest.approx(np.sqrt(1 - 0.9**2), rel=0.04)
    assert rms(left[:, 10:]) == pytest.approx(1, rel=0.04)


def test_the_latest_change_is_used():
    innovations = np.random.default_rng(0).normal(size=(1000, 2))
    da, X = record(lfilter([1], [1, -1.2, 0.5], innovations, axis=0))
    left = da - trained(da, X, 500).forecast(X, da)
    assert rms(left[500:]) == pytest.approx(rms(innovations[500:]), rel=0.02)  # 15% more without


def test_a_weekly_memory_is_used():
    da, X = record(red(0.9, 120, 7, 3).reshape(-1, 3))
    assert rms((da - trained(da, X, 600).forecast(X, da, lead=2))[600:]) < 0.7


@pytest.mark.parametrize("lead", [1, 2, 9, 20])
def test_a_row_sees_only_what_its_lead_allows(curves, lead):
    da, X, inference = curves
    changed = da.copy()
    changed[600:] += 50
    changed[603, 2] = np.nan

    def results(history):
        band = inference.prediction_band(X, history=history, lead=lead)
        return band.assign(draws=inference.simulate(X, 2, history=history, lead=lead))

    before, after = results(da), results(changed)
    blind = {"time": slice(600 + lead)}
    xr.testing.assert_allclose(before[blind], after[blind], rtol=1e-12, atol=1e-12)
    assert (before.upper != after.upper)[600 + lead].all()
    xr.testing.assert_allclose(before.estimate[:lead], inference.fit.predict(X)[:lead])


def test_a_later_gap_changes_no_forecast():
    da, X = record(red(0.9, 120, 7, 3).reshape(-1, 3))
    inference, history = trained(da, X, 600), da.copy()
    history[620:645] = np.nan
    before = inference.forecast(X, history, lead=20)
    history[700:] = np.nan
    xr.testing.assert_allclose(inference.forecast(X, history, lead=20)[:720], before[:720])


def test_it_falls_back_to_the_prediction(curves):
    da, X, inference = curves
    prediction = inference.fit.predict(X)
    for history in (da[:0], da * np.nan):
        xr.testing.assert_equal(inference.forecast(X, history), prediction)
    assert rms(inference.forecast(X, da, lead=60) - prediction) < 0.2
    da, X = record(red(0, 800, 6))
    inference = trained(da, X, 400)
    assert rms(inference.forecast(X, da) - inference.fit.predict(X)) < 0.07


def test_a_level_shift_is_followed_even_after_white_errors():
    errors = red(0, 440, 6)
    errors[420:] += 4
    da, X = record(errors)
    left = da - trained(da, X, 400).forecast(X, da)
    assert abs(left[427:434].mean()) < 0.8


def test_bands_have_the_width_of_their_lead():
    # One record's coverage has a standard deviation of 2 points, so this takes the mean of eight.
    leads, found = np.array([1, 4]), []
    for seed in range(20, 36, 2):
        da, X = record(0.8 * red(0.8, 1500, 1, seed=seed + 1) + 0.6 * red(0.8, 1500, 6, seed=seed))
        inference = trained(da, X, 500)
        for lead in leads:
            band = inference.prediction_band(X, history=da, lead=lead).isel(time=slice(500, None))
            found.append([covered(band, da), float((band.upper - band.lower).mean())])
    coverage, widths = np.reshape(found, (-1, 2, 2)).mean(axis=0).T
    assert coverage == pytest.approx(0.9, abs=0.02)
    assert widths == pytest.approx(2 * 1.645 * np.sqrt(1 - 0.8 ** (2 * leads)), rel=0.05)


def test_missing_days_lengthen_the_lead(curves):
    da, X, inference = curves
    expected = inference.prediction_band(X, history=da, lead=3).isel(time=702)
    for history in (da[:700], da.where(da.time < da.time[700]), da[699::-1]):
        found = inference.prediction_band(X, history=history).isel(time=702)
        xr.testing.assert_allclose(found, expected)


def test_missing_cells_are_filled_from_their_past_and_their_neighbours(curves):
    da, X, inference = curves
    gappy = da.where(np.random.default_rng(0).uniform(size=da.shape) > 0.25)
    for model in (inference, trained(gappy, X, 500)):
        band = model.prediction_band(X, history=gappy).isel(time=slice(500, None))
        assert rms(band.estimate - da) < 0.67  # 0.6 without gaps, and 0.72 with zeros in them
        assert covered(band, da) == pytest.approx(0.9, abs=0.03)
        assert model.simulate(X, 3, history=gappy).notnull().all()


def test_the_band_follows_recent_errors_and_every_predictor():
    rng = np.random.default_rng(0)
    da, X = record(np.zeros((1100, 4)))
    X["z"] = "time", rng.uniform(size=1100)
    size = np.exp(X.x + X.z) * xr.where(X.time < X.time[900], 1, 3)
    da = da + size * xr.DataArray(rng.normal(size=da.shape), dims=da.dims)
    band = trained(da, X, 800).prediction_band(X, history=da)
    ratio = ((band.upper - band.lower) / (2 * 1.645 * size)).mean("cell")
    for part in (ratio[800:900], ratio[930:]):
        assert float(part.mean()) == pytest.approx(1, abs=0.12)
        assert float(part.std()) < 0.18


def test_bands_after_white_errors_are_as_wide_with_a_history_as_without():
    da, X = record(red(0, 900, 20))
    inference = trained(da, X, 600)
    for history in (None, da):
        band = inference.prediction_band(X, history=history).isel(time=slice(600, None))
        assert float((band.upper - band.lower).mean()) == pytest.approx(2 * 1.645, rel=0.025)


@pytest.mark.parametrize("cells", [100, 2100], ids=["all refitted", "some refitted"])
def test_bands_allow_for_a_fit_that_hides_a_fifth_of_the_noise(cells):
    da, X = record(red(0, 240, cells))
    X = X.assign({f"z{j}": ("time", z) for j, z in enumerate(red(0, 23, 240, seed=1))})
    past = da[:120]
    inference = past.hsbf.fit(X, terms=hsfd.Linear()).infer(past, X, draws=9)
    later = inference.prediction_band(X).isel(time=slice(120, None))
    assert covered(later, da) == pytest.approx(0.9, abs=0.02)  # 0.81 from in-sample errors
    # The training samples' small errors are no sign of calm days to come.
    first = inference.prediction_band(X, history=past).isel(time=120)
    widths = [float((own.upper - own.lower).mean()) for own in (first, later.isel(time=0))]
    assert widths[0] == pytest.approx(widths[1], rel=0.05)


def test_each_cell_has_its_own_spread_along_a_predictor():
    rng, (da, X) = np.random.default_rng(0), record(np.zeros((1000, 8)))
    X["z"] = "time", rng.uniform(size=1000)
    size = np.exp(2 * X.z + X.x * xr.DataArray([1, -1] * 4, dims="cell"))
    da = da + size * red(0, 1000, 8, seed=1)
    band = trained(da, X).prediction_band(X)
    ratio = (band.upper - band.lower) / (2 * 1.645 * size)
    assert float(np.log(ratio).std()) < 0.17  # 0.29 if the cells moved alike


def test_the_spread_follows_a_factor_of_many_levels():
    rng, station = np.random.default_rng(0), np.arange(4500) % 300
    size = np.where(station % 2, 3.0, 1.0)
    da = xr.DataArray(size[:, None] * rng.normal(size=(4500, 2)), dims=("time", "cell"))
    X = {"station": station.astype(str)}
    band = da.hsbf.fit(X).infer(da, X, draws=9).prediction_band(X)
    widths = (band.upper - band.lower).values
    assert widths[1::2].mean() > 1.5 * widths[::2].mean()


def test_a_row_uses_only_its_own_run_however_runs_are_stored():
    da, X = record(red(0.8, 200, 3, 2))
    da = da.rename(cell="member").assign_coords(member=["a", "b", "c"])
    inference = trained(da, X, dim=("member", "time"))
    whole = inference.forecast(X, da)
    X = X.broadcast_like(da.member)
    assert rms(whole - da) < 0.65
    alone = inference.forecast(X, da.sel(member=["b"]))
    xr.testing.assert_allclose(alone.sel(member="b"), whole.sel(member="b"))
    xr.testing.assert_allclose(alone.sel(member="c"), inference.fit.predict(X).sel(member="c"))

    stack = {"sample": ("time", "member")}
    order = {"sample": np.random.default_rng(0).permutation(600)}
    da, X = da.stack(stack)[order], X.stack(stack)[order]
    stacked = da.hsbf.fit(X, terms={"x": hsfd.Linear()}).infer(da, X).forecast(X, da)
    assert rms(stacked.unstack() - whole) < 1e-9


def test_the_history_of_another_run_is_refused():
    da, X = record(red(0.8, 100, 2, 2))
    da = da.rename(cell="member").assign_coords(member=["a", "b"])
    inference, X = trained(da, X, dim=("member", "time")), X.broadcast_like(da.member)
    own = X.sel(member="a")
    for given in (own, own.x, {"x": own.x}):
        for history in (da.sel(member="b"), da.sel(member=["b"]), da):
            with pytest.raises(ValueError, match="X is for member='a', but the history has 'b'"):
                inference.forecast(given, history)
    expected = inference.forecast(X, da)
    np.testing.assert_allclose(inference.forecast(own, da[:, 0]), expected.sel(member="a"))
    shared = inference.forecast(own.drop_vars("member"), da[:, 1])
    np.testing.assert_allclose(shared, expected.sel(member="b"))


def test_paths_have_the_errors_spread_shape_and_correlations():
    common = np.exp(0.5 * red(0.7, 1500, 1, seed=1))
    errors = (common + 0.3 * red(0.7, 1500, 4)) * [1, 2, 3, 4]
    da, X = record(errors)
    inference = trained(da, X)
    draws = (inference.simulate(X, 20) - inference.fit.predict(X)).values

    def facts(values):
        flat = values.reshape(-1, 4)
        lagged = np.corrcoef(values[..., 1:, 0].ravel(), values[..., :-1, 0].ravel())[0, 1]
        return [*flat.std(axis=0) / [1, 2, 3, 4], np.corrcoef(flat.T)[0, 1], lagged]

    assert facts(draws) == pytest.approx(facts(errors), abs=0.03)
    assert skew(draws.ravel()) == pytest.approx(skew((errors - errors.mean(0)).ravel()), rel=0.15)


def test_draws_keep_the_weather_that_members_share():
    errors = 0.8 * red(0, 400, 1, 2, seed=1) + 0.6 * red(0, 400, 2, 2)
    da, X = record(errors)
    da, X = da.rename(cell="member"), X.expand_dims(member=2)
    inference = trained(da, X, dim=("member", "time"))
    draws = inference.simulate(X, 10) - inference.fit.predict(X)
    assert float(xr.corr(draws.isel(member=0), draws.isel(member=1))) == pytest.approx(
        0.64, abs=0.07
    )


def test_draws_from_errors_with_gaps_keep_their_spread_and_correlation():
    da, X = record(0.9 * red(0, 600, 1, seed=1) + 0.436 * red(0, 600, 20))
    inference = trained(da.where(np.random.default_rng(0).uniform(size=da.shape) > 0.3), X)
    draws = (inference.simulate(X, 5) - inference.fit.predict(X)).values.reshape(-1, 20)
    assert np.corrcoef(draws.T)[np.triu_indices(20, 1)].mean() == pytest.approx(0.81, abs=0.05)
    assert draws.std() == pytest.approx(float((da - inference.fit.predict(X)).std()), rel=0.04)


def test_draws_past_a_history_widen_and_hang_together(curves):
    da, X, inference = curves
    X = X.isel(time=slice(505))
    draws = inference.simulate(X, 500, history=da[:500])[:, 500:, 0]
    growth = np.sqrt((1 - 0.8**8) / (1 - 0.8**2))
    assert float(draws[:, 3].std() / draws[:, 0].std()) == pytest.approx(growth, rel=0.15)
    assert np.corrcoef(draws[:, 3], draws[:, 4])[0, 1] > 0.65


def test_bands_and_draws_widen_beyond_the_data():
    da, X = record(red(0, 300, 3))
    inference, new = da.hsbf.fit(X).infer(da, X), {"x": [0.5, 4]}
    band, spread = inference.prediction_band(new), inference.simulate(new, 400).std("draw")
    width = band.upper - band.lower
    assert (width[1] > 1.3 * width[0]).all()
    np.testing.assert_allclose(spread, width / (2 * 1.645), rtol=0.15)


@pytest.mark.parametrize("with_history", [False, True])
def test_draws_depend_on_the_seed_and_not_on_chunks(curves, with_history):
    da, X, inference = curves
    X, options = X.isel(time=slice(60)), {"history": da[:50] if with_history else None}
    draws = inference.simulate(X, 5, seed=3, **options)
    assert draws.dims == ("draw", "time", "cell")
    assert (draws != inference.simulate(X, 5, seed=4, **options)).mean() > 0.7
    lazy = inference.simulate(X, 5, seed=3, chunks={"draw": 2, "time": 7, "cell": 4}, **options)
    assert lazy.data.chunksize == (2, 7, 4)
    xr.testing.assert_allclose(lazy, draws, rtol=1e-12)


@pytest.mark.parametrize("budget", [2**28, 0], ids=["history loaded", "history too large"])
def test_chunked_data_give_the_same_lazily(monkeypatch, budget):
    monkeypatch.setattr(budgets, "FIELD_BYTES", 2**17)  # so that only stretches are kept
    errors = 0.7 * red(0.6, 260, 1, 1, seed=1) + 0.7 * red(0.6, 260, 15, 20)
    errors[:, 0], errors[np.random.default_rng(0).uniform(size=errors.shape) < 0.02] = (
        np.nan,
        np.nan,
    )
    da, X = record(errors, "MS")
    results = []
    for data in (da, da.chunk(time=70, cell=8)):
        if data.chunks:
            monkeypatch.setattr(budgets, "EAGER_BYTES", budget)
            monkeypatch.setattr(budgets, "CHUNK_BYTES", 2**18)
        inference = trained(data, X, 200)
        band = inference.prediction_band(X, history=data)
        with dask.config.set(scheduler=lambda *args, **options: pytest.fail("it was computed")):
            paths = inference.simulate(X, 3)
        results.append(band.assign(paths=paths, draws=inference.simulate(X, 3, history=data)))
    assert all(values.chunks for values in results[1].values())
    xr.testing.assert_allclose(*results, atol=1e-5)
    assert covered(results[0].isel(time=slice(200, None)), da) == pytest.approx(0.9, abs=0.05)
    assert (results[0].to_array().notnull() == da.notnull().any("time")).all()


@pytest.mark.parametrize(
    ("space", "is_valid"),
    [
        (hsfd.Simplex("cell"), lambda v: (v > 0).all() and np.allclose(v.sum("cell"), 1)),
        (
            hsfd.Density("cell"),
            lambda v: (
                (v > 0).all() and np.allclose(v.dot(hsfd.Density("cell").measure(v), dim="cell"), 1)
            ),
        ),
        (hsfd.Quantiles("cell"), lambda v: (v.diff("cell") >= 0).all()),
        (hsfd.L2(bounds=(0, None)), lambda v: (v >= 0).all()),
        (hsfd.Positive(), lambda v: (v > 0).all()),
    ],
)
def test_every_space(space, is_valid):
    da, X = record(red(0.9, 300, 5))
    da = np.exp(da / 2).assign_coords(cell=np.linspace(0.1, 0.9, 5))
    da = da.cumsum("cell") if isinstance(space, hsfd.Quantiles) else da
    if isinstance(space, hsfd.Simplex | hsfd.Density):
        da = space.scale(1, da)
    inference = trained(da, X, 200, space=space)
    band = inference.prediction_band(X, history=da)
    assert rms((band.estimate - da)[200:]) < 0.7 * rms((inference.fit.predict(X) - da)[200:])
    assert covered(band, da) == pytest.approx(0.9, abs=0.06)
    assert is_valid(inference.forecast(X, da))
    assert is_valid(inference.simulate(X, 5))
    draws = inference.simulate(X, 5, history=da)
    assert is_valid(draws)
    xr.testing.assert_allclose(inference.simulate(X, 5, history=da, chunks={"cell": 2}), draws)


def test_rows_without_labels_continue_the_history(curves):
    da, X, inference = curves
    kept = np.delete(np.arange(41), [30, 38])
    expected = inference.forecast(X.isel(time=kept), da[kept[:-1]])
    found = inference.forecast({"x": X.x.values[kept]}, da[kept[:-1]])
    np.testing.assert_allclose(found, expected)


def test_a_bad_history_is_refused_with_its_cause(curves):
    da, X, inference = curves
    with pytest.raises(ValueError, match="history does not lie on the fit's grid.*cell"):
        inference.forecast(X, da[:, :4])
    with pytest.raises(ValueError, match="X must have a row for every sample of the history"):
        inference.forecast(X.isel(time=slice(800, None)), da)
    late = da.time + np.timedelta64(10, "h") * (np.arange(len(da)) == 40)
    with pytest.raises(ValueError, match="regular time stamps, but time=2001-02-10"):
        inference.forecast(X.assign_coords(time=late), da.assign_coords(time=late))
    with pytest.raises(ValueError, match="lead must be a whole number of at least 1"):
        inference.forecast(X, da, lead=0)
    with pytest.raises(ValueError, match="infinite"):
        inference.forecast(X, da.where(da < 4, np.inf))


@pytest.mark.parametrize("chunks", [None, {"time": 150, "cell": 5}])
def test_the_spread_follows_each_cells_own_predictor(chunks):
    rng, (da, X) = np.random.default_rng(0), record(np.zeros((500, 12)))
    X["own"] = da.dims, rng.uniform(size=da.shape)
    size = np.exp(1.5 * X.own)
    da = da + np.sin(3 * X.own) + size * red(0, *da.shape, seed=1)
    X["own"][-1, 0] = 3
    if chunks:
        da, X = da.chunk(chunks), X.chunk(chunks)
    inference = trained(da, X, 400)
    for history in (None, da):
        band = inference.prediction_band(X, history=history).compute()
        ratio = ((band.upper - band.lower) / (2 * 1.645 * size))[400:-1]
        assert float(ratio.mean()) == pytest.approx(1, abs=0.06)
        assert float(ratio.std()) < 0.15
        width = (band.upper - band.lower)[:, 0]
        assert width[-1] > 1.3 * width[:-1].max()


def test_lazy_draws_hold_few_chunks_at_once(curves, monkeypatch):
    monkeypatch.setattr(budgets, "CHUNK_BYTES", 2**16)
    draws, held = curves[2].simulate(curves[1], 64, chunks="auto"), []

    def count(key, result, graph, state, worker):
        arrays = [each for each in state["cache"].values() if isinstance(each, np.ndarray)]
        held.append(sum(each.shape == draws.data.chunksize[1:] for each in arrays))

    with dask.callbacks.Callback(posttask=count):
        draws.data.store(np.empty(draws.shape), scheduler="synchronous")
    assert 0 < max(held) < draws.data.numblocks[1] / 2  # of the chunks of centres and of scales


def test_the_members_of_a_weather_ensemble_share_the_history(curves):
    da, X, inference = curves
    X, history = X.isel(time=slice(40)), da[:35]
    weather = X + xr.DataArray([0.0, -0.1], {"member": ["b", "a"]}) * (X.time > history.time[-1])
    found = inference.forecast(weather, history)
    for member in "ab":
        expected = inference.forecast(weather.sel(member=member), history)
        np.testing.assert_allclose(found.sel(member=member), expected)


def test_dates_under_another_name_keep_the_training_step(curves):
    da, X, inference = curves
    da, X = da[:40:2], X.isel(time=slice(0, 40, 2))
    found = inference.forecast(X.rename(time="valid"), da.rename(time="valid"))
    np.testing.assert_allclose(found, inference.forecast(X, da))


def test_leads_that_share_an_operator_do_not_borrow_the_daily_cycle():
    da, X = record(red(0.9, 100, 24, 20).reshape(-1, 20), "h")
    left = da - trained(da, X, 2000).forecast(X.isel(time=slice(2224)), da[:2200])
    assert rms(left[-8:]) < 0.8  # 1 from predict, and 1.4 from the operator of 24 steps


def test_one_outage_in_training_leaves_the_memory():
    errors = red(0.8, 1000, 1)
    errors[300] = -40
    da, X = record(errors)
    assert rms((da - trained(da, X, 700).forecast(X, da))[700:]) < 0.66  # 0.6 at best


def test_draws_of_rain_have_the_wet_seasons_spread():
    da, X = record(0.7 * red(0.4, 4000, 1, seed=1) + 0.7 * red(0.4, 4000, 10))
    da = (da - 1).clip(0) ** 2
    inference = da.hsbf.fit(X, space=hsfd.L2(bounds=(0, None))).infer(da, X, draws=9)
    wet = X.x > 0.7
    assert rms(inference.simulate(X, 4)[:, wet]) == pytest.approx(rms(da[wet]), rel=0.1)


DAYS = pd.date_range("2001", "2012")


@pytest.mark.parametrize(
    "stamps",
    [
        DAYS[DAYS.day.isin([1, 11, 21])],
        DAYS[DAYS.day_of_year % 8 == 1],
        (months := pd.date_range("1950", "2020", freq="MS"))[months.month <= 3],
    ],
    ids=["dekads", "8-day composites", "one season's months"],
)
def test_the_uneven_steps_of_a_calendar_are_regular(stamps):
    da, X = (each.assign_coords(time=stamps) for each in record(red(0.8, len(stamps), 6)))
    assert rms(da - trained(da, X).forecast(X, da)) < 0.85  # 1 without a memory


def test_a_history_is_not_matched_by_position_against_its_labels(curves):
    da, X, _ = curves
    rows, X_rows = (each.swap_dims(time="row") for each in (da, X))
    model = rows.hsbf.fit(X_rows, terms=hsfd.Linear()).infer(rows, X_rows, draws=9)
    assert rms((model.forecast(X_rows, rows[400:500]) - rows.values)[401:500]) < 0.65
    given = {"x": X.x.values, "date": X.time.values}
    model = da.hsbf.fit(given, terms=hsfd.Linear()).infer(da, given, draws=9)
    assert rms((model.forecast(given, da[:500]) - da.values)[:500]) < 0.65
    with pytest.raises(ValueError, match="first rows of X, but its 'time' differs"):
        model.forecast(given, da[400:500])
