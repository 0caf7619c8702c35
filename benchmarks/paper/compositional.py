"""The rivals of Table 4. All have the mean ``softmax(0, x B)``, and differ in how B is fitted.

Each takes predictors ``(n, d)``, compositions ``(n, parts)`` and new predictors ``(m, d)``, and
returns predicted compositions ``(m, parts)``.
"""

from collections.abc import Callable
from functools import wraps

import numpy as np
from scipy.optimize import least_squares, minimize
from scipy.special import digamma, gammaln, log_softmax, rel_entr, softmax

from benchmarks.paper.protocol import FOLDS, shuffled

_ALPHAS = np.arange(-5, 6) / 5


def _logit_model(estimate: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Turn an estimator of B from a design matrix into a predictor."""

    @wraps(estimate)
    def predict(X: np.ndarray, shares: np.ndarray, X_new: np.ndarray, **options: float):
        design, new = (np.c_[np.ones(len(x)), (x - X.mean(0)) / X.std(0)] for x in (X, X_new))
        return softmax(_logits(new, estimate(design, shares, **options)), axis=1)

    return predict


def _logits(design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return np.c_[np.zeros(len(design)), design @ coefficients.reshape(design.shape[1], -1)]


def _log_ratio_fit(design: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(design, np.log(shares[:, 1:] / shares[:, :1]))[0].ravel()


@_logit_model
def kullback_leibler(design: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Minimise the divergence of the fitted shares from the observed."""

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(_logits(design, coefficients), axis=1)
        return -np.sum(shares * logs), (design.T @ (np.exp(logs) - shares))[:, 1:].ravel()

    return minimize(loss, _log_ratio_fit(design, shares), jac=True).x


@_logit_model
def dirichlet(design: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Maximise the likelihood of a Dirichlet distribution with one precision."""
    logs = np.log(shares)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        precision, mean = np.exp(parameters[0]), softmax(_logits(design, parameters[1:]), axis=1)
        shape = precision * mean
        likelihood = len(shares) * gammaln(precision) + np.sum(shape * logs - gammaln(shape))
        by_log_shape = shape * (logs - digamma(shape) + digamma(precision))
        by_logit = by_log_shape - mean * by_log_shape.sum(axis=1, keepdims=True)
        return -likelihood, -np.r_[by_log_shape.sum(), (design.T @ by_logit)[:, 1:].ravel()]

    return minimize(loss, np.r_[1.0, _log_ratio_fit(design, shares)], jac=True).x[1:]


@_logit_model
def power_least_squares(design: np.ndarray, shares: np.ndarray, *, alpha: float) -> np.ndarray:
    """Least squares after closing the shares' powers. At 1 that is on the shares themselves."""
    start = _log_ratio_fit(design, shares)
    if alpha == 0:
        return start
    target = softmax(alpha * np.log(shares), axis=1)

    def powers(coefficients: np.ndarray) -> np.ndarray:
        return softmax(alpha * _logits(design, coefficients), axis=1)

    def jacobian(coefficients: np.ndarray) -> np.ndarray:
        fitted = powers(coefficients)
        by_logit = alpha * fitted[:, :, None] * (np.eye(shares.shape[1]) - fitted[:, None, :])
        return np.einsum("ipq,ij->ipjq", by_logit[..., 1:], design).reshape(shares.size, -1)

    return least_squares(lambda b: (powers(b) - target).ravel(), start, jacobian, method="lm").x


def alpha_regression(X: np.ndarray, shares: np.ndarray, X_new: np.ndarray) -> np.ndarray:
    """Use the power in [-1, 1] whose cross-validated Kullback-Leibler divergence is least."""
    folds = shuffled(len(X), seed=0)

    def divergence(alpha: float) -> float:
        return sum(
            rel_entr(
                shares[held], power_least_squares(X[~held], shares[~held], X[held], alpha=alpha)
            ).sum()
            for held in np.equal.outer(range(FOLDS), folds)
        )

    return power_least_squares(X, shares, X_new, alpha=min(_ALPHAS, key=divergence))
