"""What all methods of cross_validate share: labels, omissions, chunks and errors."""

import dask
import numpy as np
import pytest
import xarray as xr

import hsfd

METHODS = ["sbf", "nw", "knn", "linear", "mean"]


def test_the_result_is_labelled_like_the_response(da, X):
    field = da.expand_dims(lat=[10.0, 50.0]).transpose("u", "time", "lat")
    result = field.hsbf.cross_validate(X[::-1], 3, method="linear")
    assert result.prediction.dims == field.dims
    assert result.prediction.coords.equals(field.coords)
    assert result.prediction.attrs["units"] == "MW"
    assert result.attrs == {"method": "linear", "folds": "3 shuffled folds"}
    distance = hsfd.L2(("u", "lat")).distance(field, result.prediction)
    np.testing.assert_allclose(result.error, distance**2 / np.ptp(da.u.values))


@pytest.mark.parametrize("method", METHODS)
def test_a_scalar_response(da, X, method):
    result = da.isel(u=0).hsbf.cross_validate(X, hsfd.Blocks(24), method=method)
    np.testing.assert_allclose(result.error, (da.isel(u=0) - result.prediction) ** 2)


@pytest.mark.parametrize("method", METHODS)
def test_held_out_responses_do_not_reach_their_predictions(da, X, labels, method):
    changed = da.copy()
    changed[labels == 0] = 5 - 3 * da[labels == 0]
    before, after = (y.hsbf.cross_validate(X, labels, method=method) for y in (da, changed))
    np.testing.assert_allclose(after.prediction[labels == 0], before.prediction[labels == 0])
    assert not np.allclose(after.prediction[labels == 1], before.prediction[labels == 1])


@pytest.mark.parametrize("method", METHODS)
def test_samples_left_out_are_nan_with_one_warning(da, X, method):
    weights = np.ones(72)
    weights[0], da[0], da[1], X.iloc[2, 0] = 0, np.inf, np.nan, np.nan
    with pytest.warns(UserWarning, match="Left out 2 of 72") as caught:
        result = da.hsbf.cross_validate(X, 3, method=method, weights=weights)
    assert len(caught) == 1
    assert result.isel(time=slice(3)).to_array().isnull().all()
    expected = da[3:].hsbf.cross_validate(X, 3, method=method)
    xr.testing.assert_allclose(result.isel(time=slice(3, None)), expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("space", ["l2", "density"])
def test_chunks_change_nothing(da, gappy, X, method, space):
    response = gappy if space == "l2" else da
    chunked = response.chunk(time=25, u=2).hsbf.cross_validate(X, 3, method=method, space=space)
    assert chunked.prediction.chunks is not None
    expected = response.hsbf.cross_validate(X, 3, method=method, space=space)
    xr.testing.assert_allclose(chunked.compute(), expected)


@pytest.mark.parametrize(
    ("method", "gaps", "passes"), [("sbf", False, 3), ("sbf", True, 3), ("nw", True, 3)]
)
def test_all_folds_share_the_passes(da, gappy, X, method, gaps, passes):
    reads = []

    def read(block):
        reads.append(block.size)
        return block

    source = (gappy if gaps else da).chunk(time=24)
    source = source.copy(data=source.data.map_blocks(read, meta=np.empty((0, 0))))
    with dask.config.set(scheduler="synchronous"):
        source.hsbf.cross_validate(X, 6, method=method).compute()
    assert sum(reads) == passes * da.size


def test_the_default_folds_are_blocks_where_errors_persist():
    rng = np.random.default_rng(0)
    x, wander = rng.uniform(size=400), np.convolve(rng.normal(size=419), np.ones(20), "valid")
    da = xr.DataArray(x + wander, {"time": xr.date_range("2001", periods=400)})
    assert "blocks" in da.hsbf.cross_validate({"x": x}, None, method="mean").attrs["folds"]


@pytest.mark.parametrize(
    ("folds", "options", "error", "words"),
    [
        (3, {"bandwith": 1, "k": 2}, TypeError, "'bandwith' or 'k'"),
        (3, {"method": "forest"}, ValueError, "'knn'.*'forest'"),
        (1, {}, ValueError, "folds=1"),
        (100, {}, ValueError, "too few samples for 100 folds"),
        ([0, 1], {}, ValueError, "folds"),
        (2, {"cv": 40}, ValueError, "Without fold 1 of 2.*40 folds"),
    ],
)
def test_bad_options(da, X, folds, options, error, words):
    with pytest.raises(error, match=words):
        da.hsbf.cross_validate(X, folds, **options)


def test_too_many_folds_of_chunked_data_are_refused():
    x = np.arange(6000.0)
    with pytest.raises(ValueError, match="too many for chunked data"):
        xr.DataArray(x, dims="sample").chunk().hsbf.cross_validate({"x": x}, "loo", method="mean")
