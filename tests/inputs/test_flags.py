"""Packed values are decoded; flags and changed units are refused; real extremes are not."""

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

LINE = {"x": hsfd.Linear()}
X = {"x": np.linspace(-1, 1, 80)}
LAYOUTS = [None, {"day": 27, "site": 1}]


def record(level=40.0, spread=3.0, **attrs):
    values = level + spread * np.random.default_rng(4).normal(size=(80, 4))
    coords = {"day": 100 + np.arange(80), "site": list("abcd")}
    return xr.DataArray(values, coords, attrs=attrs)


def fit(da, chunks=None, **options):
    return (da.chunk(chunks) if chunks else da).hsbf.fit(X, dim="day", terms=LINE, **options)


def unpacked(da):
    return xr.decode_cf(da.to_dataset(name="v")).v


@pytest.fixture
def packed():
    """Unsigned bytes stored as signed ones, and the values that they stand for."""
    counts = np.random.default_rng(1).integers(100, 200, (80, 4), np.uint8)
    counts[3, 2] = 255
    attrs = {"scale_factor": 0.5, "add_offset": 200.0, "_FillValue": np.int8(-1)}
    attrs |= {"_Unsigned": "true", "valid_range": np.array([0, 250], np.uint8).view(np.int8)}
    raw = record().copy(data=counts.view(np.int8)).assign_attrs(attrs)
    return raw, record().copy(data=np.where(counts == 255, np.nan, 200 + counts / 2))


@pytest.mark.parametrize("chunks", LAYOUTS)
def test_a_packed_response_is_decoded_everywhere(packed, chunks):
    raw, values = packed
    raw = raw.chunk(chunks) if chunks else raw
    model = fit(raw)
    assert_allclose(model.intercept, values.mean("day"))
    assert_allclose(model.residuals(raw, X), values - model.predict(X).values)
    assert_allclose(model.mse(raw, X), model.mse(values, X))
    got, expected = (model.infer(da, X).band("x").stderr for da in (raw, values))
    assert_allclose(got, expected)
    got, expected = (da.hsbf.cross_validate(X, 2, method="mean").error for da in (raw, values))
    assert_allclose(got, expected)


def test_a_large_packed_file_is_decoded_lazily(packed, tmp_path, monkeypatch):
    raw, values = packed
    raw.to_netcdf(tmp_path / "raw.nc")
    monkeypatch.setattr("hsfd.budgets.LOAD_BYTES", 0)
    with xr.open_dataarray(tmp_path / "raw.nc", mask_and_scale=False) as opened:
        model = fit(opened)
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("The file was read.")):
            residuals = model.residuals(opened, X)
        assert_allclose(residuals, values - model.predict(X).values)


def test_packed_predictors_and_weights_are_decoded(packed):
    raw, values = (da.drop_vars("site") for da in packed)
    y = 3 * values[:, 0]
    assert_allclose(y.hsbf.fit({"x": raw[:, 0]}, terms=LINE).contrast("x", 1, 0), 3)
    assert_allclose(fit(y, weights=raw[:, 1]).intercept, np.average(y, weights=values[:, 1]))
    terms = {"curve": hsfd.Functional(n_components=1)}
    model = y.hsbf.fit({"curve": values[:, :2]}, terms=terms)
    assert_allclose(model.predict({"curve": raw[:, :2]}), model.predict({"curve": values[:, :2]}))


@pytest.mark.parametrize("prepare", [lambda da: da, unpacked])
def test_the_valid_range_of_packed_data_is_in_packed_units(packed, prepare):
    raw, values = packed
    assert_allclose(fit(prepare(raw)).intercept, values.mean("day"))
    raw[5, 1] = np.uint8(253).view(np.int8)
    with pytest.raises(ValueError, match=r"326.5 at day=105, site='b', .* 200 to 325"):
        fit(prepare(raw))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "flag",
    [
        *(-99.99, -999, -999.9, -1000, 9999, -7777, 999999.9, 9999999, -32766, -32768, -327.68),
        *(1e10, 1e20, 9.999e20, -9e33, -1e34, -3.4e38),
    ],
)
def test_a_sentinel_is_named_and_the_remedy_works(flag, dtype):
    da = record().astype(dtype)
    da[60, 2] = flag
    with pytest.raises(ValueError, match=r"at day=160, site='c'.*NaN") as error:
        fit(da)
    side, threshold = str(error.value).split("da.where(da ")[1].split(")")[0].split()
    kept = da > float(threshold) if side == ">" else da < float(threshold)
    assert np.argwhere(~kept.values).tolist() == [[60, 2]]


@pytest.mark.parametrize("chunks", LAYOUTS)
@pytest.mark.parametrize("days", [slice(None), slice(6, None)])
@pytest.mark.parametrize(("flag", "attrs"), [(-9999, {}), (254, {"valid_max": 100})])
def test_flags_that_fill_a_cell_are_found(flag, attrs, days, chunks):
    da = record(**attrs)
    da[days, 1:] = flag
    with pytest.raises(ValueError, match=f"is {flag} at day={100 + (days.start or 0)}, site='b'"):
        fit(da, chunks)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shift", [273.15, -273.15])
def test_a_sentinel_is_found_after_converting_temperatures(shift, dtype):
    da = record().astype(dtype)
    da[60, 2] = -999
    with pytest.raises(ValueError, match=r"at day=160, site='c'.*NaN"):
        fit(da + shift)


def test_one_sentinel_does_not_hide_another():
    da = record()
    da[2, 0], da[9, 3] = -999, -9999
    with pytest.raises(ValueError, match="is -999 at day=102"):
        fit(da)


def test_a_sentinel_is_found_behind_its_packing():
    da = record(0, 300, scale_factor=0.013, add_offset=285.0).astype("i2")
    da[8, 0] = -32767
    with pytest.raises(ValueError, match="at day=108, site='a'"):
        fit(unpacked(da))


@pytest.mark.parametrize("space", [hsfd.Simplex("site"), hsfd.Quantiles("site")])
def test_a_sentinel_is_found_in_other_spaces(space):
    da = record().cumsum("site").assign_coords(site=[0.2, 0.4, 0.6, 0.8])
    da[7] = -999
    with pytest.raises(ValueError, match=r"is -999 at day=107.*NaN"):
        fit(da, space=space)


def test_a_sample_of_weight_zero_may_hold_flags():
    da, x = record(), X["x"].copy()
    da[0], x[0] = -999, -999
    model = da.hsbf.fit({"x": x}, dim="day", terms=LINE, weights=np.arange(80) > 0)
    assert_allclose(model.intercept, da[1:].mean("day"))


@pytest.mark.parametrize("chunks", LAYOUTS)
def test_flags_in_new_responses_are_refused(chunks):
    da = record()
    model = fit(da)
    da[60, 2] = -999
    da = da.chunk(chunks) if chunks else da
    for use in (model.mse, lambda *data: model.residuals(*data).compute()):
        with pytest.raises(ValueError, match="is -999 at day=160, site='c'"):
            use(da, X)


def test_flags_in_predictors_are_refused():
    y, x = record()[:, 0], record(valid_range=[0, 100])[:, 1]
    model = y.hsbf.fit({"x": x}, terms=LINE)
    for flag in (-99.9, 254):
        spoiled = x.where(x.day != 111, flag)
        with pytest.raises(ValueError, match=f"'x' is {flag} at day=111"):
            y.hsbf.fit({"x": spoiled})
        with pytest.raises(ValueError, match=f"'x' is {flag} at position 11"):
            model.predict({"x": spoiled})
    with pytest.raises(ValueError, match="'x' is 9999"):
        model.predict({"x": 9999})
    with pytest.raises(ValueError, match="'curve' is -999 at day=111, site='a'"):
        y.hsbf.fit(
            {"curve": record().where(x.day != 111, -999)}, terms={"curve": hsfd.Functional()}
        )


def test_new_values_are_judged_beside_the_training_range():
    x = 1500 * X["x"]
    model = xr.DataArray(2 * x, dims="day").hsbf.fit({"x": x}, terms=LINE)
    assert_allclose(model.predict({"x": [-999, 1, 2]}), [-1998, 2, 4])


def storm():
    """Rain packed over all 16 bits, so that the one storm is stored as 32767."""
    counts = (record(0, 200) ** 2 // 400 - 32766).astype("i2")
    counts[30, 1] = 32767
    return unpacked(counts.assign_attrs(scale_factor=0.002, add_offset=65.532))


REAL = {
    "a low pressure": record(1015, 1).where(record().day != 150, 999),
    "a wide site beside narrow ones": (record(0, 1) * [1, 1, 1, 600]).where(
        (record().day != 150) | (record().site != "a"), -999
    ),
    "a storm": storm(),
    "a declared extreme": record(valid_range=[-1000, 9000]).where(record().day != 150, -999),
    "other units": record(valid_range=[185.0, 331.0]),
    "anomalies of rain": record(0, 1, valid_min=0),
    "anomalies with a tail below the range": record(0, 1, valid_range=[-1.8, 35]),
    "a rounded edge": record(valid_max=45.1).clip(max=45.1).astype("f4") + np.float32(2e-6),
}


@pytest.mark.parametrize("chunks", LAYOUTS)
@pytest.mark.parametrize("da", REAL.values(), ids=REAL)
def test_real_values_pass(da, chunks):
    model = fit(da, chunks)
    assert_allclose(model.intercept, da.astype(float).mean("day"), atol=1e-5)
    expected = da - model.predict(X).values
    assert_allclose(model.residuals(da.chunk(chunks) if chunks else da, X), expected, atol=1e-4)


def fit_in(units):
    x = record(units=units)[:, 0]
    return x.hsbf.fit({"x": x}, terms=LINE), x


@pytest.mark.parametrize(
    "pair",
    ["K,Kelvin", "degC,°C", "deg_C,degrees Celsius", "m/s,m s-1", "W/m^2,W m**-2", "mm/day,mm d-1"],
)
def test_another_spelling_of_a_unit_passes(pair):
    fitted, given = pair.split(",")
    model, x = fit_in(fitted)
    assert_allclose(model.predict({"x": x.assign_attrs(units=given)}), x)


@pytest.mark.parametrize("pair", ["MW,mW", "m/s,ms-1", "1,%", "1,1e-3", "m,0.1 m", "m2,m-2"])
def test_another_unit_is_refused(pair):
    fitted, given = pair.split(",")
    model, x = fit_in(fitted)
    with pytest.raises(ValueError, match=f"'x' is in '{given}', but was in '{fitted}'"):
        model.predict({"x": x.assign_attrs(units=given)})


def test_other_units_in_a_contrast_are_refused():
    degrees = record(units="degC")
    for x in (degrees[:, 0], degrees):
        model = degrees.hsbf.fit({"x": x}, dim="day", terms={"x": hsfd.Linear()})
        with pytest.raises(ValueError, match="'x' is in 'K'"):
            model.contrast("x", x[0].assign_attrs(units="K"), x[1])


def test_other_units_of_a_functional_predictor_are_refused():
    curves = record(units="degC")
    model = curves[:, 0].hsbf.fit({"c": curves}, terms={"c": hsfd.Functional(n_components=1)})
    with pytest.raises(ValueError, match="'c' is in 'K'"):
        model.predict({"c": curves.assign_attrs(units="K")})


@pytest.mark.parametrize("compute", [True, False])
def test_too_few_samples_in_every_cell_are_an_error(compute):
    da = xr.DataArray(np.where(np.repeat(np.eye(40), 2, axis=0), 1, np.nan), dims=("day", "site"))
    with pytest.raises(ValueError, match=r"No cell .* more than 2, and the terms need 3"):
        fit(da, compute=compute)


def test_a_level_missing_from_every_cell_is_an_error():
    group = np.arange(80) % 4
    da = record().where(group[:, None] != np.arange(4))
    with pytest.raises(ValueError, match=r"No cell .* lacks a level"):
        da.hsbf.fit({"group": group.astype(str)}, dim="day")


def test_a_second_code_does_not_hide_a_flag():
    da = record()
    da[3, :2] = [-9999, -9998]
    with pytest.raises(ValueError, match="-9999 at day=103"):
        fit(da)


def test_a_round_number_at_the_end_of_a_wide_range_is_real():
    da = record(level=0, spread=1) + np.linspace(-400, 400, 80)[:, None]
    da[0, 0] = -1000
    assert_allclose(fit(da).intercept, da.mean("day"), atol=1e-9)


def test_numbers_that_a_flag_has_turned_into_text_are_no_factor():
    text = np.repeat([*np.linspace(0.1, 3.9, 39).round(1).astype(str), "M"], 2)
    with pytest.raises(ValueError, match="'x' holds numbers as text"):
        record().hsbf.fit({"x": text}, dim="day")
    stated = record().hsbf.fit({"x": text}, dim="day", terms={"x": hsfd.Categorical()})
    identifiers = record().hsbf.fit({"x": (np.arange(80) // 2).astype(str)}, dim="day")
    assert_allclose(stated.summary().edf, identifiers.summary().edf)


@pytest.mark.parametrize(
    "pair",
    ["kg/(m2 s),kg m-2 s-1", "m s⁻¹,m·s^{-1}", "µg/m³,ug m-3", "MW,megawatts", "1,dimensionless"],
)
def test_typeset_and_spelled_out_units_pass(pair):
    fitted, given = pair.split(",")
    model, x = fit_in(fitted)
    assert_allclose(model.predict({"x": x.assign_attrs(units=given)}), x)
