"""The regression of errors on the `features` of earlier ones, and on their leading modes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hsfd.arrays import TINY, FloatArray, as_run
from hsfd.forecasting.features import History
from hsfd.forecasting.modes import zero_gaps
from hsfd.forecasting.ridge import Ridge
from hsfd.streaming.draws import strips

# In standard errors: what counts as more than chance.
SIGNIFICANT = 2

_LEAST_PAIRS = 8


@dataclass(frozen=True, eq=False)
class Operator:
    """What predicts errors from those any of `leads` steps earlier.

    Attributes
    ----------
    own, shared
        ``(cells,)``: each cell's coefficient of its latest error; and those of the other features.
    coupling, on_scores
        ``(k, cells)``: the coefficients of the latest scores. And ``(k, k)``: what these and `own`
        do to the scores themselves.
    leverage
        The share of a training error that fitting all these hides.
    """

    leads: range
    own: FloatArray
    shared: FloatArray
    coupling: FloatArray
    on_scores: FloatArray
    leverage: float

    @classmethod
    def of(cls, training: History, leads: range) -> Self | None:
        """Fit the shared coefficients and the penalty to the picked cells, and then every cell."""
        modes, (rows, origins) = training.modes, training.pairs(leads)
        if len(rows) < max(_LEAST_PAIRS, leads.start):
            return None
        scores, later = training.scores.values[origins.latest], as_run(rows)
        counts = len(rows), len(rows) * modes.independent_cells
        features = [training.picked.feature(k, origins) for k in range(2 + len(origins.cycles))]
        target, scales = training.picked.values[later], modes.scales[modes.picked]
        picked = _Moments.of([*features, target], scores, scales)
        inverse: FloatArray = np.zeros((scores.shape[1],) * 2)
        for _ in range(2):  # the second time, on what the modes cannot tell
            shared = _shared_coefficients(picked.partial(inverse), counts[1])
            moments = picked.less(shared)
            rest = target - _own_coefficients(moments.partial(inverse), *counts) * features[0]
            for number in np.flatnonzero(shared):
                rest -= shared[number] * features[number + 1]
            ridge = Ridge.tuned(scores, np.zeros(len(inverse), int), rest / scales)
            inverse = ridge.inverse

        def in_strip(cut: slice) -> _Moments:
            past = training.past(modes.errors[:, cut], np.arange(cut.start, cut.stop))
            rest = past.add_features(past.values[later].copy(), -shared, origins)
            return _Moments.of([past.feature(0, origins), rest], scores, modes.scales[cut])

        if len(modes.picked) < len(modes.scales):
            parts = zip(*map(in_strip, strips(modes.errors)), strict=True)
            moments = _Moments(*(np.concatenate(each, axis=-1) for each in parts))
        own = _own_coefficients(moments.partial(inverse), *counts)
        left = moments.crossed[1] - own * moments.crossed[0]
        coupling = inverse @ left * zero_gaps(modes.scales)
        on_scores = (modes.vectors.T * own[modes.picked]) @ modes.vectors
        on_scores += coupling[:, modes.picked] @ modes.weights
        return cls(leads, own, shared, coupling, on_scores, ridge.df / len(rows))

    @property
    def free(self) -> float:
        """The share of a lasting level that the cycles do not carry forward."""
        return float(1 - self.shared[1:].sum())


class _Moments(NamedTuple):
    """Each cell's products of p standardised columns: ``(p, p, t)``, and with the scores."""

    gram: FloatArray
    crossed: FloatArray

    @classmethod
    def of(cls, columns: list[FloatArray], scores: FloatArray, scales: FloatArray) -> Self:
        gram, factors = np.empty((len(columns), len(columns), len(scales))), 1 / scales
        for p, q in zip(*np.triu_indices(len(columns)), strict=True):
            gram[p, q] = gram[q, p] = np.einsum("tc,tc->c", columns[p], columns[q])
        factors[np.isnan(factors)] = 0
        crossed = np.stack([scores.T @ own for own in columns])
        return cls(gram * factors * factors, crossed * factors)

    def less(self, shared: FloatArray) -> Self:
        """Keep the first column, and the last less the `shared` multiples of the others."""
        pair = np.array([np.eye(len(self.gram))[0], [0, *-shared, 1]])
        gram = np.einsum("ap,bq,pqc->abc", pair, pair, self.gram)
        return type(self)(gram, np.einsum("ap,pkc->akc", pair, self.crossed))

    def partial(self, inverse: FloatArray) -> FloatArray:
        """Return the products that a ridge regression on the scores leaves."""
        return self.gram - np.einsum("pkc,qkc->pqc", self.crossed, inverse @ self.crossed)


def _shared_coefficients(gram: FloatArray, count: float) -> FloatArray:
    """Regress the last column on the inner ones in all cells, worth `count` independent values."""
    # Cells may differ in their first coefficient, and that must not pass for a longer lag.
    pooled = (gram[1:, 1:] - gram[1:, :1] * gram[:1, 1:] / (gram[0, 0] + TINY)).sum(axis=-1)
    inverse = np.linalg.inv(pooled[:-1, :-1] + np.eye(len(pooled) - 1) * 1e-9 * (1 + gram.max()))
    coefficients = inverse @ pooled[:-1, -1]
    variances = (pooled[-1, -1] - coefficients @ pooled[:-1, -1]) / count * inverse.diagonal()
    # A fit by weekday or month leaves errors that repel each other, but only in its own samples.
    coefficients[1:] = coefficients[1:].clip(0)
    return np.where(coefficients**2 > SIGNIFICANT**2 * variances, coefficients, 0)


def _own_coefficients(gram: FloatArray, rows: int, count: float) -> FloatArray:
    """Regress the second column on the first. Cells differ by as much as chance cannot explain."""
    information = gram[0, 0].clip(0) + TINY
    mean = gram[0, 1].sum() / information.sum()
    mean *= mean**2 * count > SIGNIFICANT**2
    slopes = gram[0, 1] / information
    variances = ((gram[1, 1] - slopes * gram[0, 1]).clip(0) / rows + TINY) / information
    spread = max(np.average((slopes - mean) ** 2 - variances, weights=information), 0)
    return np.asarray(mean + (slopes - mean) * spread / (spread + variances))
