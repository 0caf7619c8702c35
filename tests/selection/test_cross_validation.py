"""Cross-validation from sums over folds, against least squares without each fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hsfd.sbf.basis import Constant, Indicators
from hsfd.sbf.grids import Levels, Line
from hsfd.sbf.tabulation import Design
from hsfd.selection.cross_validation import CrossValidation
from hsfd.terms.linear import Slope


@pytest.mark.parametrize("by_value", [False, True])
@pytest.mark.parametrize("varied", [1, 2])
def test_error_is_that_of_least_squares_without_each_fold(by_value, varied):
    rng = np.random.default_rng(0)
    x, level = rng.integers(0, 9, (60, 1)) / 8, rng.integers(0, 3, (60, 1))
    y, weights, labels = rng.normal(size=(60, 2)), rng.uniform(0.5, 2, 60), rng.integers(0, 4, 60)
    y -= np.average(y, axis=0, weights=weights)

    columns, errors = np.hstack([x, level == np.arange(3)]), np.zeros(60)
    for fold in range(4):
        out = labels == fold
        root = np.sqrt(weights * ~out)[:, None]
        predicted = columns @ np.linalg.lstsq(root * columns, root * y)[0]
        errors[out] = np.square(y - predicted).sum(axis=1)[out]

    bases = [Constant(), Slope(Line(2, 0.0, 1.0)), Indicators(Levels(3))]
    design = Design([np.empty((60, 0)), x, level.astype(float)], weights)
    validation = CrossValidation(design, y, labels, by_value=by_value)
    expected = np.average(errors, weights=weights)
    assert_allclose(validation.errors(bases, varied, [bases[varied]]), expected)
