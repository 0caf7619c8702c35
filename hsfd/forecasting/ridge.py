"""Ridge regression that chooses its own penalties, for rows in time order."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hsfd.arrays import TINY, FloatArray, IntArray

ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Ridge:
    """A regression on `features` ``(n, p)``.

    Attributes
    ----------
    inverse
        ``(p, p)``: of their Gram matrix plus the penalties.
    redundancy
        How many neighbouring rows are worth one independent row.
    """

    features: FloatArray
    inverse: FloatArray
    redundancy: float

    @classmethod
    def tuned(cls, features: FloatArray, groups: IntArray, targets: FloatArray) -> Self:
        """Give each group of features the penalty that REML prefers for `targets` ``(n, k)``.

        The update is that of Fellner and Schall (Wood and Fasiolo 2017), with the noise's variance
        raised for serial correlation. It all but removes a group that tells nothing.
        """
        gram, moments = features.T @ features, features.T @ targets
        lagged = features[1:].T @ features[:-1]
        crossed = features[1:].T @ targets[:-1] + features[:-1].T @ targets[1:]
        total, neighbours = np.vdot(targets, targets), np.vdot(targets[1:], targets[:-1])
        squares = np.bincount(groups, gram.diagonal()) + TINY
        persistence = np.bincount(groups, lagged.diagonal()) / squares
        penalties = typical = squares / np.bincount(groups)
        for _ in range(ROUNDS):
            inverse = np.linalg.inv(gram + np.diag(penalties[groups]))
            coefficients = inverse @ moments
            # The residuals' sum of squares and their lag-1 autocorrelation, from the sums alone.
            left = (total + np.vdot(coefficients, gram @ coefficients - 2 * moments)).clip(TINY)
            rho = (neighbours + np.vdot(coefficients, lagged @ coefficients - crossed)) / left
            df = np.bincount(groups, 1 - penalties[groups] * inverse.diagonal()).clip(1e-12)
            factors = redundancy(persistence * rho)
            noise = factors * left / max(len(features) - df.sum(), 1)
            signal = np.bincount(groups, np.vecdot(coefficients, coefficients)) / df
            penalties = (noise / (signal + TINY)).clip(typical * 1e-8, typical * 1e8)
        inverse = np.linalg.inv(gram + np.diag(penalties[groups]))
        return cls(features, inverse, float(factors @ df / df.sum()))

    def coefficients(self, targets: FloatArray) -> FloatArray:
        """Regress `targets` ``(n, k)``."""
        return self.inverse @ (self.features.T @ targets)

    def residuals(self, targets: FloatArray) -> FloatArray:
        """Return what the regression leaves of `targets`."""
        return targets - self.features @ self.coefficients(targets)

    @property
    def leverage(self) -> FloatArray:
        """``(n, 1)``: the share of each row's residual that it and its neighbours hide."""
        own = np.vecdot(self.features @ self.inverse, self.features)[:, None]
        return np.asarray(1 - (1 - own.clip(max=0.9)) ** self.redundancy).clip(max=0.9)


def autocorrelation(values: FloatArray) -> float:
    """Return the correlation of neighbouring rows, pooled over the columns."""
    return float(np.vdot(values[1:], values[:-1]) / (np.vdot(values, values) + TINY))


def redundancy(rho: FloatArray | float) -> FloatArray:
    """Return how many terms of an AR(1) are worth one independent term in a sum."""
    rho = np.clip(rho, 0, 0.99)
    return np.asarray((1 + rho) / (1 - rho))
