import numpy as np
import pytest
import xarray as xr

from hsfd.datasets.generated import field, generation_mix, load_curves
from hsfd.datasets.scenarios import densities


@pytest.mark.parametrize("generate", [densities, field, generation_mix, load_curves])
def test_data_is_seeded_described_and_writable(generate, tmp_path):
    data = generate(n=30, seed=1)
    xr.testing.assert_identical(data, generate(n=30, seed=1))
    assert not data.equals(generate(n=30, seed=2))
    for variable in data.data_vars.values():
        assert "long_name" in variable.attrs
        assert "units" in variable.attrs or variable.dtype.kind != "f"
    data.to_netcdf(tmp_path / "data.nc")
    # pandas 2 can call indexes of the same times unequal if their units differ.
    loaded = xr.load_dataset(tmp_path / "data.nc")
    xr.testing.assert_equal(*(one.drop_indexes(data.xindexes) for one in (loaded, data)))


@pytest.mark.parametrize(("generate", "name"), [(load_curves, "demand"), (field, "sst")])
@pytest.mark.parametrize("persistence", [0.0, 0.7])
def test_errors_have_the_size_and_persistence_asked_for(generate, name, persistence):
    data = generate(2000, noise=2.0, persistence=persistence)
    errors = (data[name] - data.true_mean).values
    variance = np.nanmean(errors**2)
    assert np.sqrt(variance) == pytest.approx(2.0, rel=0.06)
    assert np.nanmean(errors[1:] * errors[:-1]) / variance == pytest.approx(persistence, abs=0.05)


def test_demand_rises_in_cold_and_heat_and_falls_on_days_off():
    data = load_curves(1500)
    daily = data.demand.mean("hour")
    mild = daily[abs(data.temperature - 17) < 2].mean()
    assert daily[data.temperature < 3].mean() > mild + 200
    assert daily[data.temperature > 27].mean() > mild + 200
    assert daily[data.weekday == "Sun"].mean() < daily[data.weekday == "Wed"].mean() - 200
    assert daily[data.holiday].mean() < daily[~data.holiday].mean() - 100
    np.testing.assert_array_equal(data.weekday, data.day.dt.strftime("%a"))


def test_field_is_missing_exactly_on_land():
    data = field(24)
    assert 0.05 < data.land.mean() < 0.4
    assert (data.sst.isnull() == data.land).all()


def test_mix_sums_to_one_and_only_solar_at_night_is_zero():
    share = generation_mix().share
    np.testing.assert_allclose(share.sum("fuel"), 1)
    assert (share.drop_sel(fuel="solar") > 0).all()
    solar = share.sel(fuel="solar")
    assert (solar[solar.time.dt.hour == 0] == 0).all()
    assert (solar[solar.time.dt.hour == 12] > 0).all()


@pytest.mark.parametrize(
    ("generate", "options", "message"),
    [
        (load_curves, {"slots": 0}, "slots must be a whole number of at least 1"),
        (load_curves, {"persistence": 1.0}, "persistence .* between -1 and 1"),
        (generation_mix, {"noise": np.nan}, "noise .* 0 or more"),
        (field, {"shape": 10}, "shape must be"),
    ],
)
def test_bad_options_are_named(generate, options, message):
    with pytest.raises(ValueError, match=message):
        generate(**options)
