"""A term's unpenalised fit, split into uncorrelated parts of unit variance, from smooth to rough.

These are the components of Demmler and Reinsch (1975). Tests add up their squares, and the
smoothness of bands is chosen by them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hsfd.arrays import TINY, FloatArray, IntArray
from hsfd.inference.blocks import Blocks, squared_norms
from hsfd.inference.errors import Errors
from hsfd.inference.series import Solver
from hsfd.inference.series_fit import SeriesFit

# Contrasts between levels are drawn until they hold so many levels, and are at least so many.
_PROBED_LEVELS, _LEAST_PROBES = 256, 8


class Components(ABC):
    """The k components of a term, or with `rough` of its part beyond a line, in each of L levels.

    Attributes
    ----------
    signal
        ``(k,)``: how much of a smooth function each is expected to hold.
    weights, errors
        ``(n, k)``: the samples' weights in those of their own level, and the errors to score by.
    """

    signal: FloatArray
    weights: FloatArray
    errors: Errors
    levels = 1

    def __init__(self, fit: SeriesFit, term: int, rough: bool) -> None:
        self.fit, self.term, self.modes = fit, term, fit.series.modes(term)
        self.chosen = np.flatnonzero(self.modes.roughness > 0 if rough else ~self.modes.anchors)
        self.spread = self.modes.frequencies[self.chosen].clip(0.5) ** -2.0

    @staticmethod
    def of(fit: SeriesFit, term: int, *, rough: bool) -> "Components":
        """Split a term in the way that its modes are held."""
        return (_ByLevel if term in fit.series.local else _Whole)(fit, term, rough)

    def rough(self) -> "Components":
        """Return those of the part beyond a line."""
        return self.of(self.fit, self.term, rough=True)

    @abstractmethod
    def values(self) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield some cells, and their components ``(L, k, cells)``."""

    @abstractmethod
    def fitted(self, values: FloatArray) -> FloatArray:
        """Return what components ``(L, k, m)`` amount to at the samples, ``(n, m)``."""

    @abstractmethod
    def scores(self, blocks: Blocks, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the components of each block of residuals ``(n, m)``, as ``(k, blocks, L * m)``.

        The second result is what `weights` alone would give.
        """

    @property
    def probes(self) -> FloatArray:
        """``(n, r * k)``: r sets of weights that vary as the components' do, of norm 1 at most."""
        return self.weights

    def pooled(self, values: FloatArray) -> FloatArray:
        """Average ``(r * k, ...)`` over the sets of `probes`."""
        return values


class _Whole(Components):
    """Those of a term whose modes all samples share."""

    def __init__(
        self, fit: SeriesFit, term: int, rough: bool, within: "_Whole | None" = None
    ) -> None:
        super().__init__(fit, term, rough)
        series, self.errors = fit.series, fit.errors
        self.places = series.parts[term][self.chosen]
        factor = series.covariance_root[:, np.searchsorted(series.free, self.places)]
        root = _whitening(factor)
        vectors, values, _ = np.linalg.svd(root * self.spread)
        self.signal, self.root = values**2, vectors.T @ root
        self.mixes = factor @ self.root.T
        span = within.weights if within else fit.errors.span.shared
        mixes = within.mixes.T @ self.mixes if within else self.mixes
        self.weights = _scorable(span @ mixes.astype(span.dtype), fit.errors)

    def rough(self) -> Components:
        return _Whole(self.fit, self.term, True, self)

    def values(self) -> Iterator[tuple[IntArray, FloatArray]]:
        fit, functionals = self.fit, np.zeros((len(self.root), len(self.fit.coefficients)))
        functionals[:, self.places] = self.root

        def whitening(solver: Solver, functionals: FloatArray) -> FloatArray:
            rows = solver.gram.solve(fit.series.centred(solver, functionals))
            return _whitening(solver.noise.factor(rows))

        # In any other design, they are given the covariance that they have in the typical one.
        colouring = np.linalg.inv(whitening(fit.typical, functionals)) if fit.designs else None
        for solver, batch, own in fit.solvers(functionals):
            root = own[..., self.places]
            root = root if solver is fit.series.whole else whitening(solver, own) @ root
            root = root if colouring is None else colouring @ root
            for cells, coefficients in fit.strips(batch, self.places):
                yield cells, np.hstack(list(root @ coefficients))[None]

    def fitted(self, values: FloatArray) -> FloatArray:
        return self.weights @ values[0].astype(self.weights.dtype)

    def scores(self, blocks: Blocks, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        scores = blocks.holding(self.weights).products(residuals).swapaxes(0, 1).astype(float)
        return scores, scores


class _Level:
    """A term's components in each level of one design, or of several along a leading axis.

    Taken level by level, they are correlated through the shared modes alone: their covariance is
    ``1 + leans @ leans.T``. Its inverse root makes them uncorrelated, and changes them least.
    """

    def __init__(self, solver: Solver, free: IntArray) -> None:
        gram = solver.gram
        factor = np.linalg.inv(gram.own_root)[..., free]
        self.root = _whitening(factor)
        self.mixes = factor @ self.root.mT
        reach = self.mixes.mT @ gram.reach
        self.leans = np.linalg.solve(gram.root, _flat(reach).mT).mT
        self._vectors, values, _ = np.linalg.svd(self.leans, full_matrices=False)
        self._shrinking = 1 - (1 + values[..., None] ** 2) ** -0.5

    def uncorrelated(self, values: FloatArray) -> FloatArray:
        """Apply that root to ``(L, k, m)``."""
        change = self._vectors @ (self._shrinking * (self._vectors.mT @ _flat(values)))
        return values - change.reshape(values.shape)


class _ByLevel(Components):
    """Those of a term that is held level by level."""

    def __init__(self, fit: SeriesFit, term: int, rough: bool) -> None:
        super().__init__(fit, term, rough)
        series, local, self.errors = fit.series, fit.errors.span.local, fit.errors.in_levels
        self.places = series.parts[term].reshape(-1, local.count)[self.chosen].T
        self._free = np.searchsorted(series.free, self.places[0]) - len(series.covariance_root)
        self._whole, self.levels = _Level(series.whole, self._free), local.count
        sizes = np.mean(np.diagonal(self._whole.root, 0, 1, 2) ** 2, axis=0)
        self.signal = sizes * self.spread**2
        weights = local.times(self._whole.mixes.astype(local.values.dtype))
        self.weights = _scorable(weights, self.errors)
        self._local = local.holding(self.weights)

    def values(self) -> Iterator[tuple[IntArray, FloatArray]]:
        fit = self.fit
        for solver, batch in fit.series.solvers(fit.gaps):
            own = self._whole if solver is fit.series.whole else _Level(solver, self._free)
            for cells, coefficients in fit.strips(batch, self.places.ravel()):
                values = own.root @ coefficients.reshape(len(batch), *self.places.shape, -1)
                yield cells, np.concatenate(own.uncorrelated(values), axis=-1)

    def fitted(self, values: FloatArray) -> FloatArray:
        values, shared = self._whole.uncorrelated(values), self.errors.span.shared
        leaning = (self._whole.leans.T @ _flat(values)).astype(shared.dtype)
        return self._local.times(values.astype(self.weights.dtype)) - shared @ leaning

    def scores(self, blocks: Blocks, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        labels, shape = self._local.labels * blocks.count + blocks.labels, self.places.shape
        own = Blocks(self.weights, labels, self.levels * blocks.count).products(residuals)
        own = own.reshape(self.levels, blocks.count, shape[1], -1).swapaxes(1, 2).astype(float)
        shared = blocks.holding(self.errors.span.shared).products(residuals)
        leaning = self._whole.leans @ np.hstack(list(shared))
        exact = self._whole.uncorrelated(own.reshape(*shape, -1) - leaning.reshape(*shape, -1))
        by_block = shape[1], blocks.count, -1
        exact, own = (
            np.moveaxis(s.reshape(own.shape), 0, 2).reshape(by_block) for s in (exact, own)
        )
        return exact, own

    @cached_property
    def probes(self) -> FloatArray:
        """Those of random contrasts between the levels, or of all if they are few."""
        levels, count = self.places.shape
        sets = min(levels, math.ceil(max(_PROBED_LEVELS / levels, _LEAST_PROBES / count)))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, levels, sets))
        contrasts = np.einsum("klr,kj->lkrj", np.linalg.qr(signs).Q, np.eye(count))
        probes = self.fitted(contrasts.reshape(levels, count, -1))
        self._sizes = squared_norms(probes.T).astype(float).reshape(sets, count) + TINY
        probes /= np.sqrt(self._sizes.ravel()).clip(np.finfo(probes.dtype).tiny)
        return _scorable(probes, self.fit.errors)

    def pooled(self, values: FloatArray) -> FloatArray:
        shares = self._sizes / self._sizes.sum(axis=0)
        return np.einsum("rk,rk...->k...", shares, values.reshape(shares.shape + values.shape[1:]))


def _whitening(factor: FloatArray) -> FloatArray:
    """Return what makes k estimates uncorrelated, given a factor ``(r, k)`` of their covariance.

    Each is freed of the errors of the later ones, so the first is the score for the smoothest mode.
    """
    root = np.asarray(np.linalg.qr(factor[..., ::-1], mode="r"))
    diagonal = np.diagonal(root, 0, -2, -1)[..., None]
    root = root * np.sign(diagonal) + np.eye(root.shape[-1]) * (diagonal == 0)
    return np.linalg.inv(root.mT)[..., ::-1, ::-1]


def _scorable(weights: FloatArray, errors: Errors) -> FloatArray:
    """Leave weights in single precision only if they are never summed over a unit."""
    return weights if errors.is_lone else weights.astype(float, copy=False)


def _flat(values: FloatArray) -> FloatArray:
    return values.reshape(*values.shape[:-3], -1, values.shape[-1])
