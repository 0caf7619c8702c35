"""Kernels, and the local constant and local linear components that they make."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.sbf.basis import EMPTY, Basis, Diagonals, Form
from hsfd.sbf.grids import Continuum, Grid


def epanechnikov(u: FloatArray) -> FloatArray:
    """Return ``1 - u**2`` inside the window and 0 outside."""
    return np.maximum(1.0 - u * u, 0.0)


def biweight(u: FloatArray) -> FloatArray:
    """Return ``(1 - u**2)**2`` inside the window and 0 outside."""
    return np.square(epanechnikov(u))


def triangular(u: FloatArray) -> FloatArray:
    """Return ``1 - |u|`` inside the window and 0 outside."""
    return np.maximum(1.0 - np.abs(u), 0.0)


KERNELS: dict[str, Callable[[FloatArray], FloatArray]] = {
    kernel.__name__: kernel for kernel in (epanechnikov, biweight, triangular)
}


@dataclass(frozen=True, eq=False)
class Local(Basis):
    """A height at each grid point and, at degree 1, a slope per bandwidth.

    Degree 0 is the estimator of Jeon and Park (2020), and degree 1 the local linear smooth
    backfitting of Mammen, Linton and Nielsen (1999). With `debias`, the component at x is the
    kernel-weighted mean of the local lines that reach x, which cancels their leading bias: the
    double smoothing of He and Huang (2009).
    """

    grid: Continuum
    bandwidth: float
    degree: int
    penalty: float
    kernel: str
    centred: bool = True
    debias: bool = False

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The one axis of the component."""
        return (self.grid,)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.grid.size * (self.degree + 1)

    @property
    def heights(self) -> int:
        """How many leading coefficients determine the component."""
        return self.size if self.debias else self.points

    @property
    def is_symmetric(self) -> bool:
        """Whether its columns are its evaluation too."""
        return self.debias

    def widened(self, factor: float) -> "Local":
        """Return it with a multiple of its bandwidth."""
        # So wide a kernel is flat already, and a wider one would only lose the slopes to rounding.
        widest = self.grid.span * 300 / max(self.penalty / 2, 1) ** (1 / 3)
        return replace(self, bandwidth=min(self.bandwidth * factor, widest))

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Interpolate the heights, or average the local lines."""
        return self.tabulate(values)[0] if self.debias else super().evaluation(values)

    def readout(self, heights: FloatArray) -> FloatArray:
        """Return the component on its grid."""
        return self.evaluation(self.grid.points[:, None]) @ heights if self.debias else heights

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the normalised kernel times the powers of ``u = (x - g) / h``."""
        argument, u = self.grid.offsets(values[..., 0], self.bandwidth)
        kernel = KERNELS[self.kernel](argument)
        kernel *= self.grid.quadrature
        # Normalising by the same quadrature as every other integral keeps (2.5) exact.
        kernel *= 1 / (kernel @ np.ones(self.grid.size))[..., None]
        if self.degree == 0:
            return kernel, kernel
        first_moment = kernel * u
        features = np.concatenate([kernel, first_moment, first_moment * u], axis=-1)
        return features[..., : self.size], features

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the kernel moments on the diagonals, with the penalty and the centring."""
        points = self.grid.size
        centring = (sums[:, : self.size], sums[:, :points].sum(axis=1)) if self.centred else None
        return Diagonals(sums.reshape(len(sums), -1, points), (unit, self.roughness), centring)

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check Condition S, which a penalty makes unnecessary."""
        if self.penalty > 0:
            return super().supported(sums, unit)
        moments = (sums / unit[:, None]).reshape(len(sums), -1, self.grid.size)
        mass = spread = moments[:, 0]
        if self.degree == 1:
            spread = moments[:, 2] - moments[:, 1] ** 2 / np.maximum(mass, EMPTY)
        return np.min(np.minimum(mass, spread), axis=1) > EMPTY

    @cached_property
    def roughness(self) -> FloatArray:
        """The gap penalty, which leaves constants free, and at degree 1 straight lines too."""
        grid = self.grid
        segments = len(grid.steps)
        start = np.eye(segments, grid.size)
        end = np.roll(start, 1, axis=1)
        differences = end - start
        if self.degree == 1:
            reach = self.bandwidth * grid.widening
            rise = (end + start) / reach * (grid.steps / 2)[:, None]
            bend = differences / reach * ((end + start) @ reach / 2)[:, None]
            differences = np.vstack([np.hstack([differences, -rise]), np.hstack([0 * bend, bend])])
        return differences.T @ differences * (self.penalty * self.bandwidth / grid.step)
