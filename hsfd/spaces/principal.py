"""Principal components of labelled curves or fields, which may have gaps.

A gap is filled by its conditional expectation given the rest of its curve (Yao, Muller and Wang
2005), where curves are their leading modes plus white noise (Tipping and Bishop 1999). Filling and
decomposing alternate, as in the regularised iterative PCA of Josse and Husson (2012).
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs.labels import Layout
from hsfd.messages import counted
from hsfd.spaces.domain import Domain, require_valid
from hsfd.streaming.first_pass import Summary, first_pass
from hsfd.streaming.principal import Centred, Projection, leading_modes, orthonormalise
from hsfd.streaming.responses import Responses
from hsfd.streaming.scheduling import single_threaded_blas

_FINEST_PRECISION = 1e-14

# Gaps are filled from this many more modes than are asked for, given three samples for each.
_SPARE_MODES, _SAMPLES_PER_MODE = 10, 3

# Filling ends when the variances change by less than this share, or after so many rounds.
_SETTLED, _MOST_ROUNDS = 1e-4, 15

# The noise is never taken to be a smaller share of the variance, which keeps filling well posed.
_LEAST_NOISE = 1e-12


@dataclass(frozen=True, eq=False)
class Components:
    """The principal components of some curves, in flat coordinates.

    Attributes
    ----------
    vectors
        The mean and then the modes, ``(1 + k, *domain.shape)``, NaN where never observed. Modes
        beyond those asked for serve to fill gaps.
    variances, noise_ratios
        ``(k,)``: the variance along each mode, and the ratio of noise to signal in it.
    total
        The variance along all modes together.
    scores, gaps
        ``(n, k)``, and how many elements each curve lacks.
    """

    vectors: FloatArray
    variances: FloatArray
    noise_ratios: FloatArray
    total: float
    scores: FloatArray
    gaps: IntArray


@dataclass(frozen=True, eq=False)
class Curves:
    """Samples of a space, which messages call `subject`."""

    subject: str
    source: xr.DataArray
    layout: Layout
    domain: Domain
    responses: Responses

    @classmethod
    def on(cls, domain: Domain, source: xr.DataArray, dim: Hashable, subject: str) -> Self:
        """Open an array that lies on `domain`, without reading it."""
        return cls(subject, source, Layout.of(source, dim), domain, domain.open(source, dim))

    def summarise(self, weights: FloatArray) -> Summary:
        """Read the samples of positive weight, and refuse an invalid value."""
        found = first_pass(self.responses, weights)
        require_valid(found, self.domain, self.subject, self.layout)
        return found

    def decompose(
        self, weights: FloatArray, count: int, *, exactly: bool, for_gaps: bool
    ) -> Components:
        """Find the mean and `count` modes, and score every curve.

        Unless `exactly`, fewer modes will do. `for_gaps`, now or in later curves, it finds more.
        """
        if not weights.any():
            raise ValueError(f"{self.subject} is missing in every sample. Check the selection.")
        most = int(np.count_nonzero(weights)) // _SAMPLES_PER_MODE
        spare = min(_SPARE_MODES, most - count) if for_gaps else 0
        with single_threaded_blas():
            centred = Centred.of(self.responses, weights)
            modes, variances = self._modes(centred, count, spare, exactly)
            seen, used = _observed(centred, modes), weights > 0
            total = float(centred.weights[used] @ seen.squares[used])
            if seen.gaps[used].any():
                centred, total = _fill_gaps(centred, modes, variances, total, seen, count)
                modes, variances = self._modes(centred, count, spare, exactly)
                seen = _observed(centred, modes)
            ratios = _noise_ratios(centred, variances, total, len(modes))
            scores = _expect(centred, modes, ratios, seen)[1]
        vectors = np.concatenate([centred.mean[None], modes])
        vectors[:, np.isnan(centred.mean)] = np.nan
        vectors = vectors.reshape(len(vectors), *self.domain.shape)
        return Components(vectors, variances, ratios, total, scores, seen.gaps)

    def project(
        self, vectors: FloatArray, noise_ratios: FloatArray, directions: FloatArray
    ) -> Projection:
        """Project the curves on any `directions`, once earlier `Components` have filled them."""
        vectors = vectors.reshape(len(vectors), len(self.domain.measure), -1)
        centred = Centred(self.responses, np.ones(len(self.responses.data)), vectors[0])
        modes = np.nan_to_num(vectors[1:])
        seen = centred.project(directions)
        if not seen.gaps.any():
            return seen
        factors = _expect(centred, modes, noise_ratios, centred.project(modes))[0]
        return replace(centred, fill=(factors, modes)).project(directions)

    def _modes(
        self, centred: Centred, count: int, spare: int, exactly: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Find the modes and their variances, and refuse curves that have too few."""
        n, dtype = int(np.count_nonzero(centred.weights)), self.source.dtype
        rounding = float(np.finfo(dtype).eps) / 4 if dtype == np.float32 else _FINEST_PRECISION
        modes, variances = leading_modes(centred, count, rounding, spare=spare)
        rank, samples = len(modes), counted(n, "sample")
        if not rank:
            raise ValueError(
                f"{self.subject} does not vary over its {samples}, so its rank is 0 and it has no "
                "principal components. Check the selection."
            )
        if exactly and rank < count:
            raise ValueError(
                f"n_components is {count}, but {self.subject} has rank {rank} once its {samples} "
                f"are centred. Ask for at most {counted(rank, 'component')}."
            )
        return modes, variances


def _observed(centred: Centred, modes: FloatArray) -> Projection:
    """Project what was observed of every curve, whatever its weight."""
    return replace(centred, weights=np.ones_like(centred.weights), fill=None).project(modes)


def _noise_ratios(centred: Centred, variances: FloatArray, total: float, rank: int) -> FloatArray:
    """Give each mode's noise over its signal. The noise is the mean variance past `rank` modes."""
    others = max(int(np.count_nonzero(~np.isnan(centred.mean))) - rank, 1)
    noise = max((total - variances[:rank].sum()) / others, _LEAST_NOISE * total)
    return noise / np.maximum(variances - noise, _LEAST_NOISE * noise)


def _expect(
    centred: Centred, modes: FloatArray, noise_ratios: FloatArray, seen: Projection
) -> tuple[FloatArray, FloatArray]:
    """Give the factors of the modes that fill each curve's gaps, and its scores once filled."""
    k, gappy = len(modes), np.flatnonzero(seen.gaps)
    factors, scores = np.zeros_like(seen.products), seen.products.copy()
    embedded = centred.embed(modes).reshape(k, len(centred.mean), -1)
    in_gaps = np.zeros((len(gappy), k, k))  # the modes' inner products over each curve's gaps
    for samples, elements, bits in seen.masks:
        rows, part = np.searchsorted(gappy, samples), embedded[:, elements]
        mask = np.unpackbits(bits, 1, len(elements)).astype(np.float64)
        for number, mode in enumerate(part):
            in_gaps[rows, number] += mask @ np.einsum("ew,kew->ek", mode, part)
    solved = np.linalg.solve(np.diag(1 + noise_ratios) - in_gaps, scores[gappy, :, None])
    factors[gappy] = solved[..., 0]
    scores[gappy] += (in_gaps @ solved)[..., 0]
    return factors, scores


def _fill_gaps(
    centred: Centred,
    modes: FloatArray,
    variances: FloatArray,
    total: float,
    seen: Projection,
    count: int,
) -> tuple[Centred, float]:
    """Give the filled curves about their own mean, and their variance, at two reads a round.

    Each round fills the gaps and takes one step of subspace iteration on the filled curves. The
    rank grows slowly, as in Beckers and Rixen (2003), lest a mode settle on the errors of filling.
    """
    weights, used = centred.weights, centred.weights > 0
    for step in range(_MOST_ROUNDS):
        ratios = _noise_ratios(centred, variances, total, 1 + step // 2)
        factors, scores = _expect(centred, modes, ratios, seen)
        factors[~used] = scores[~used] = 0
        squares = seen.squares[used] + np.vecdot(factors, scores - seen.products)[used]
        columns = weights[:, None] * np.c_[np.ones(len(used)), scores - weights @ scores]
        shift, images = np.split(replace(centred, fill=(factors, modes)).combine(columns), [1])
        fill = np.c_[factors, -1.0 * used], np.concatenate([modes, shift])
        centred = replace(centred, mean=centred.mean + shift[0], fill=fill)
        total = float(weights[used] @ squares - np.square(centred.embed(shift)).sum())

        rotation, lengths, _ = np.linalg.svd(centred.embed(images), full_matrices=False)
        if np.allclose(lengths[:count], variances[:count], _SETTLED, _LEAST_NOISE * total):
            break
        real = lengths > _LEAST_NOISE * total
        modes = orthonormalise(centred, np.tensordot(rotation.T[real], images, 1))
        variances, seen = lengths[real], _observed(centred, modes)
    return centred, total
