"""Ridge regression that chooses its own penalties, for rows in time order."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hsfd.arrays import TINY, FloatArray, IntArray

_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Ridge:
    """A regression of k targets on p features.

    Attributes
    ----------
    inverse, coefficients
        ``(p, p)``: of the features' Gram matrix plus the penalties; and ``(p, k)``.
    df
        The degrees of freedom that it takes from each target, allowing for serial correlation.
    """

    inverse: FloatArray
    coefficients: FloatArray
    df: float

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
        for _ in range(_ROUNDS):
            inverse = np.linalg.inv(gram + np.diag(penalties[groups]))
            coefficients = inverse @ moments
            # The residuals' sum of squares and their lag-1 autocorrelation, from the sums alone.
            left = (total + np.vdot(coefficients, gram @ coefficients - 2 * moments)).clip(TINY)
            rho = (neighbours + np.vdot(coefficients, lagged @ coefficients - crossed)) / left
            df = np.bincount(groups, 1 - penalties[groups] * inverse.diagonal()).clip(1e-12)
            # So many terms of an AR(1) are worth one independent term in a sum.
            serial = (persistence * rho).clip(0, 0.99)
            factors = (1 + serial) / (1 - serial)
            noise = factors * left / max(len(features) - df.sum(), 1)
            signal = np.bincount(groups, np.vecdot(coefficients, coefficients)) / df
            penalties = (noise / (signal + TINY)).clip(typical * 1e-8, typical * 1e8)
        inverse = np.linalg.inv(gram + np.diag(penalties[groups]))
        return cls(inverse, inverse @ moments, min(float(factors @ df), len(features) / 2))
