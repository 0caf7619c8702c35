"""The rivals, the protocol and the output of the benchmark that regenerates the paper."""

from functools import partial

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import softmax

from benchmarks.markdown import refreshed, table
from benchmarks.paper import compositional, functional, protocol, simulations, theory
from benchmarks.paper.__main__ import main
from benchmarks.paper.published import Case

LEAST_SQUARES = partial(compositional.power_least_squares, alpha=1)


@pytest.mark.parametrize(
    "rival", [compositional.kullback_leibler, LEAST_SQUARES, compositional.alpha_regression]
)
def test_noise_free_logits_are_recovered(rival):
    X = np.random.default_rng(0).normal(size=(45, 2)) * [1, 100]
    shares = softmax(X @ [[0, 1, -1], [0, 0.01, 0.005]] + [0, 0.3, 1], axis=1)
    np.testing.assert_allclose(rival(X[5:], shares[5:], X[:5]), shares[:5], rtol=1e-6)


def two_groups():
    """With one indicator the model is saturated, so each group is fitted on its own."""
    shares = np.random.default_rng(1).dirichlet([4, 2, 6], size=60)
    return np.repeat([[0.0], [1.0]], 30, axis=0), shares


@pytest.mark.parametrize(
    ("rival", "power"),
    [
        (compositional.kullback_leibler, 1),
        (LEAST_SQUARES, 1),
        (partial(compositional.power_least_squares, alpha=-0.6), -0.6),
    ],
)
def test_a_saturated_model_gives_group_means(rival, power):
    X, shares = two_groups()
    closed = shares**power / np.sum(shares**power, axis=1, keepdims=True)
    expected = closed[:30].mean(axis=0) ** (1 / power)
    np.testing.assert_allclose(rival(X, shares, X[:1])[0], expected / expected.sum(), rtol=1e-4)


def test_power_zero_gives_geometric_means():
    X, shares = two_groups()
    expected = stats.gmean(shares[:30])
    predicted = compositional.power_least_squares(X, shares, X[:1], alpha=0)
    np.testing.assert_allclose(predicted[0], expected / expected.sum())


def test_dirichlet_maximises_the_likelihood():
    X, shares = two_groups()

    def means(parameters):
        return softmax(np.c_[[0, 0], parameters[1:].reshape(2, 2)], axis=1)

    def loss(parameters):
        groups = zip(np.split(shares, 2), np.exp(parameters[0]) * means(parameters), strict=True)
        return -sum(stats.dirichlet.logpdf(group.T, shape).sum() for group, shape in groups)

    expected = means(optimize.minimize(loss, np.zeros(5)).x)
    np.testing.assert_allclose(compositional.dirichlet(X, shares, X[[0, -1]]), expected, rtol=1e-4)


def test_multiple_index_is_exact_for_a_line_in_one_index():
    X = np.random.default_rng(2).normal(size=(40, 2))
    X[5:] /= X[5:].std(axis=0)
    curves = 3 + np.outer(X.sum(axis=1), [1, -2, 0.5])
    predicted = functional.multiple_index(X[5:], curves[5:], X[:5])
    np.testing.assert_allclose(predicted, curves[:5], atol=1e-6)


def test_candidates_start_just_above_the_widest_gap_of_any_fold():
    study, rows = protocol.simulation("additive", 2, 100, seed=0), slice(100)
    options = study.paper_options(rows, seed=0)
    x, everywhere = study.X["x1"][rows], np.linspace(0, 1, 4001)[:, None]
    farthest = max(np.abs(everywhere - x[options["cv"] != k]).min(axis=1).max() for k in range(10))
    expected = farthest + 0.001 + 0.01 * np.arange(21)
    np.testing.assert_allclose(options["terms"]["x1"].bandwidth, expected, atol=2e-4)


def test_a_replication_ranks_the_methods_as_the_paper_does():
    errors = simulations.replicate(Case("additive", 3, 100), seed=0, full_grid=False)
    assert 0.05 < errors["sbf"] < 0.5 * min(errors["nw"], errors["knn"])


def test_the_theory_has_uniform_correlated_predictors():
    X = theory.predictors(np.random.default_rng(0), 50_000, 2)
    assert stats.kstest(X[:, 0], "uniform").statistic < 0.01
    assert np.corrcoef(X.T)[0, 1] == pytest.approx(0.9**2 / 3, abs=0.02)


def test_only_the_given_parts_of_a_page_are_refreshed():
    page = "a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nkept\n<!-- end -->"
    expected = page.replace("old", "\n| x | y |\n| --- | --- |\n| 1 | 2 |\n")
    assert refreshed(page, {"one": table([{"x": 1, "y": 2}])}) == expected


def test_missing_data_skip_only_their_parts(tmp_path, monkeypatch):
    monkeypatch.setenv("HSFD_DATA", str(tmp_path))
    with pytest.raises(SystemExit, match="election was skipped.*HSFD_DATA"):
        main(["--quick", "--output", str(tmp_path), "--only", "election", "theory"])
    assert "| 8 | -0.8 |" in (tmp_path / "rates.md").read_text()
