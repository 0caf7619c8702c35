"""A term's candidates as smoothers of binned values, whose cost does not grow with the samples."""

from copy import copy
from functools import cached_property
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf import symmetric
from hsfd.sbf.basis import Basis
from hsfd.sbf.estimating_equation import MOST_COEFFICIENTS
from hsfd.sbf.kernels import Local
from hsfd.sbf.tabulation import cross_tabulate, pool, summation
from hsfd.selection.criterion import Noise
from hsfd.terms.continuous import Modified, PerLevel, Varying
from hsfd.terms.term import BoundTerm

# Enough for the narrowest default bandwidth.
_BINS = 256
# Without a penalty a window must not look filled when it is empty, so up to here nothing is binned.
_UNBINNED = 4096
# It determines a level whose predictor has one value, and moves nothing else.
_RIDGE = 1e-12
# The coefficients that a by= may have: in all or, if that is more, for each level.
_MOST_OF_BY, _MOST_A_LEVEL = 2000, 300


class BinnedSamples:
    """A term's samples, pooled by value within each level of its ``by`` factor.

    Attributes
    ----------
    values
        ``(bins, k)``: the distinct values, which all levels share.
    masses
        ``(levels, bins)``: the weight at each, times the square of a numeric ``by``.
    shares
        ``(levels, 1, bins)``: the masses' shares within each level.
    """

    def __init__(self, basis: Basis, values: FloatArray, weights: FloatArray) -> None:
        levels, level, self._multiplier = 1, np.zeros(1, np.intp), None
        if isinstance(basis, PerLevel):
            levels, level, values = basis.factor.size, values[:, 1].astype(np.intp), values[:, :1]
        elif isinstance(basis, Varying):
            self._multiplier, values = values[:, 1] / basis.scale, values[:, :1]
        self.values, self._bin = pool(values)
        self._slot = self._bin if levels == 1 else level * len(self.values) + self._bin
        slots = levels * len(self.values)
        self._weights = weights if self._multiplier is None else weights * self._multiplier
        self._summation = summation(self._slot, self._weights, slots)
        masses = np.bincount(self._slot, self._times_z(self._weights), slots)
        self.masses, self.ridge = masses.reshape(levels, -1), _RIDGE * float(masses.sum())
        self.shares = (self.masses / self.masses.sum(axis=1, keepdims=True).clip(_RIDGE))[:, None]
        self._covariances: dict[Noise, Any] = {}
        # Terms that held on to each other would keep their samples in memory after the search.
        self._crosses: WeakKeyDictionary[BinnedSamples, Any] = WeakKeyDictionary()

    def _times_z(self, weights: FloatArray) -> FloatArray:
        return weights if self._multiplier is None else weights * self._multiplier

    def cross(self, other: "BinnedSamples") -> Any:
        """Return the weight ``(bins, other's bins)`` that two terms share."""
        if other not in self._crosses:
            shape, weights = (self.masses.size, other.masses.size), other._times_z(self._weights)
            self._crosses[other] = cross_tabulate(self._slot, other._slot, weights, shape)
        return self._crosses[other]

    def sums(self, rows: FloatArray) -> FloatArray:
        """Add weighted rows ``(n, r)`` into ``(levels, bins, r)``."""
        return np.asarray(self._summation @ rows).reshape(*self.masses.shape, -1)

    def at_samples(self, table: FloatArray, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Turn a function's values ``(levels, bins, r)`` into its effect on some samples."""
        effect = table.reshape(self.masses.size, -1).take(self._slot[rows], axis=0)
        return effect if self._multiplier is None else effect * self._multiplier[rows, None]

    def add(self, table: FloatArray, rows: FloatArray) -> None:
        """Add a function's effect to all samples' `rows` ``(n, r)``, a cacheful at a time."""
        step = budgets.STRIP_VALUES // rows.shape[1]
        for start in range(0, len(rows), step):
            strip = slice(start, start + step)
            rows[strip] += self.at_samples(table, strip)

    def covariance(self, noise: Noise) -> Any:
        """Return that of the errors' `sums` within each level, a row and a column for each bin.

        For independent errors it is only the diagonal.
        """
        if noise not in self._covariances:
            self._covariances[noise] = self._tabulate(noise)
        return self._covariances[noise]

    def _tabulate(self, noise: Noise) -> Any:
        if noise.is_independent:
            variances = self._times_z(self._weights) * noise.variances
            return np.bincount(self._slot, variances, self.masses.size)
        first, second, values = noise.entries
        if self._multiplier is not None:
            values = values * self._multiplier[first] * self._multiplier[second]
        if len(self.masses) > 1:
            level = self._slot - self._bin
            same = level[first] == level[second]
            first, second, values = first[same], second[same], values[same]
        shape = self.masses.size, self.masses.size
        return cross_tabulate(self._slot.take(first), self._slot.take(second), values, shape)


class Smoother:
    """One candidate on a term's bins, in coordinates in which its own block is the identity.

    So ``columns.mT @ sums`` are the coefficients that fit some sums. The levels of a ``by`` factor
    stand side by side.

    Attributes
    ----------
    columns, evaluation
        Phi and E, ``(levels, bins, size)``.
    overlap
        ``E' W E``.
    """

    def __init__(self, basis: Basis, bins: BinnedSamples) -> None:
        basis = basis.inner if isinstance(basis, Modified) else basis
        self.bins, self.size = bins, basis.size if basis.definite else basis.heights
        columns, features = basis.tabulate(bins.values)
        sums, unit = bins.masses @ features, np.ones(len(bins.masses))
        self.is_supported = bool(basis.supported(sums, unit).all())
        blocks = basis.block(sums, unit)
        np.einsum("lii->li", blocks)[:, : self.size] += bins.ridge
        roots = np.array([symmetric.root_of_inverse(block, self.size) for block in blocks])
        self._basis, self._roots = basis, roots
        self.columns = self.evaluation = columns[:, : self.size] @ roots
        if not basis.is_symmetric:
            self.evaluation = basis.evaluation(bins.values) @ roots[:, : basis.heights]
        scaled = self.evaluation * np.sqrt(bins.masses)[..., None]
        self.overlap = scaled.mT @ scaled
        self._crosses: WeakKeyDictionary[Smoother, list[FloatArray]] = WeakKeyDictionary()
        self._over: dict[BinnedSamples, list[FloatArray]] = {}
        self._traces: dict[Noise, float] = {}

    @property
    def sides(self) -> list[FloatArray]:
        """The columns, and the evaluation if that differs."""
        is_symmetric = self.evaluation is self.columns
        return [self.columns] if is_symmetric else [self.columns, self.evaluation]

    @property
    def count(self) -> int:
        """The coefficients of all levels."""
        return len(self.columns) * self.size

    @property
    def centred(self) -> FloatArray:
        """The columns without the levels' means, which other terms hold."""
        return self.columns - self.bins.shares @ self.columns

    @cached_property
    def _leverages(self) -> FloatArray:
        return np.vecdot(self.centred, self.evaluation).ravel()

    def by_level(self, theta: FloatArray) -> FloatArray:
        """Lay coefficients ``(count, r)`` out as ``(levels, size, r)``."""
        return theta.reshape(len(self.columns), self.size, -1)

    def shrinkage(self, theta: FloatArray) -> float:
        """Return the sum of squares that a kernel's penalty takes from the fit `theta`."""
        coefficients = self._roots @ self.by_level(theta)
        pull = self._roots.mT @ (cast(Local, self._basis).roughness @ coefficients)
        return float(np.vdot(pull, self.overlap @ pull))

    def cross(self, other: "Smoother") -> list[FloatArray]:
        """Return ``Phi' W Phi`` and ``E' W E`` with a candidate of another term."""
        if other not in self._crosses:
            gathered = other._gathered(self.bins)
            crosses = [self.columns.mT @ gathered[0]]
            if len(self.sides) + len(gathered) > 2:
                crosses.append(self.evaluation.mT @ gathered[-1])
            self._crosses[other] = [cross.reshape(self.count, -1) for cross in crosses]
        return self._crosses[other]

    def _gathered(self, bins: BinnedSamples) -> list[FloatArray]:
        """Sum each side into another term's bins: ``(its levels, its bins, count)``."""
        if bins not in self._over:
            sums = (bins.cross(self.bins) @ side_by_side(side) for side in self.sides)
            self._over[bins] = [own.reshape(*bins.masses.shape, -1) for own in sums]
        return self._over[bins]

    def trace(self, noise: Noise) -> float:
        """Return its share of ``tr(H R)``."""
        if noise not in self._traces:
            covariance = self.bins.covariance(noise)
            if noise.is_independent:
                trace = covariance @ self._leverages
            else:
                trace = np.vdot(self.centred, covariance @ self.evaluation.reshape(-1, self.size))
            self._traces[noise] = max(float(trace), 0)
        return self._traces[noise]


def side_by_side(table: FloatArray) -> FloatArray:
    """Give each level of ``(levels, bins, size)`` its own rows and columns."""
    from scipy.linalg import block_diag

    return block_diag(*table) if len(table) > 1 else table[0]


class Smoothers:
    """A term's `drafts`, each built when first asked for."""

    def __init__(self, term: BoundTerm, weights: FloatArray) -> None:
        self.drafts, self._term, self._weights = term.draft, term, weights
        self._bins: dict[bool, BinnedSamples] = {}
        self._built: dict[int, Smoother] = {}
        self.first = self[self.drafts.start]

    def __getitem__(self, index: int) -> Smoother:
        """Return the candidate at a position among the term's drafts."""
        if index not in self._built:
            basis = self.drafts.basis_at(index)
            adaptive = self.drafts.tunings[index].adaptive
            if adaptive not in self._bins:
                self._bins[adaptive] = BinnedSamples(basis, self._values(adaptive), self._weights)
            self._built[index] = Smoother(basis, self._bins[adaptive])
        return self._built[index]

    def lightened(self) -> Self:
        """Return the same candidates under the next lighter penalty."""
        other = copy(self)
        other.drafts, other._built = self.drafts.lightened(), {}
        return other

    def is_usable(self, index: int) -> bool:
        """Tell whether a candidate has the samples it needs, and the final system room for it."""
        levels = len(self.first.columns)
        if levels > 1 and self.drafts.fractions is not None and index not in self._built:
            most = min(max(_MOST_OF_BY, _MOST_A_LEVEL * levels), MOST_COEFFICIENTS / 2)
            if self._term.candidates.basis(self.drafts.tunings[index]).size > most:
                return False
        return self[index].is_supported

    def _values(self, adaptive: bool) -> FloatArray:
        """Return the term's values, binned finely enough for its narrowest candidate."""
        term, bins = self._term, _BINS
        if term.draft.fractions is None:  # given ones may be narrower than any default
            narrowest = term.draft.basis_at(-1)
            bins = max([bins, *(2 * grid.size for grid in narrowest.grids[:1])])
        if len(self._weights) <= max(bins, _UNBINNED if term.empty_window else 0):
            return term.values
        coarse = term.coarse_values(bins, adaptive=adaptive)
        if term.multiplier is not None:
            coarse[:, -1] = term.values[:, -1]
        return coarse
