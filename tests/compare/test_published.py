"""The paper's estimator on the paper's data, against its Tables 3 and 4."""

import numpy as np
import pytest

import hsfd

pytestmark = [pytest.mark.realdata, pytest.mark.usefixtures("data_dir")]

PAPER = {"terms": hsfd.Smooth(degree=0, penalty=0), "cv": 10}


@pytest.mark.parametrize(
    ("method", "published", "tolerance"),
    [("sbf", 315.54, 0.06), ("knn", 361.99, 0.06), ("nw", 425.19, 0.06), ("linear", 704.90, 1e-4)],
)
def test_electricity(method, published, tolerance):
    data = hsfd.datasets.electricity()
    curves = data.consumption.assign_coords(hour=np.linspace(0, 1, 24))
    curves = curves.hsbf.smooth("hour", grid=277, bandwidth=1 / 24 + 0.002)
    X = data[["temperature", "cloudiness"]]
    result = curves.hsbf.cross_validate(X, "loo", method=method, **PAPER)
    assert float(result.error.mean()) == pytest.approx(published, rel=tolerance)


def test_election():
    data = hsfd.datasets.election()
    result = data.share.hsbf.cross_validate(data.drop_vars("share"), 10, space="simplex", **PAPER)
    assert float(result.error.mean()) == pytest.approx(0.82, rel=0.06)
