"""Responses beside a fit: what is left of them, and how large that is."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.inputs.labels import Layout
from hsfd.problem.problem import Problem, invalid_response
from hsfd.results.design import Block, Design, strips
from hsfd.results.labelling import label_along_samples
from hsfd.spaces.domain import Domain
from hsfd.streaming.first_pass import Fault
from hsfd.streaming.scheduling import compute_if_local

Strips = Iterator[tuple[FloatArray, FloatArray]]
"""For each run of a block's rows, the responses and the sum of the terms, in flat coordinates."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Responses, and some terms at their samples. The `domain` labels the results."""

    domain: Domain
    problem: Problem
    design: Design

    def residuals(self) -> xr.DataArray:
        """Return the residuals as vectors of the space."""
        values = compute_if_local(self.elementwise(partial(_residual, self.domain.geometry)))
        return self._label(values, "residual", f"residual of {self.domain.subject}", change=True)

    def remainder(self, name: Hashable, terms: Sequence[str]) -> xr.DataArray:
        """Return the responses less the `terms`, which unlike a prediction may be any vector."""
        values = compute_if_local(self.elementwise(partial(_remainder, self.domain.geometry)))
        long_name = f"{self.domain.subject} less the effect of {' and '.join(terms)}"
        return self._label(values, name, long_name)

    def mean_squared_error(self) -> float:
        """Average each element's squared error over its observed samples, and then the elements."""
        domain = self.domain
        sums = np.asarray(self.summed(partial(_squares, domain.geometry), rows=2))
        counts, squares = sums.reshape(2, len(domain.measure), -1)[..., 0]
        if not (extent := domain.extent(counts > 0)):
            raise ValueError(
                "No sample has both a response and a prediction, so there is no error to average. "
                "Check the response and X for missing values."
            )
        return float(squares / counts.clip(min=1) @ domain.measure) / extent

    def elementwise(self, function: Callable[[FloatArray, FloatArray], FloatArray]) -> Any:
        """Return ``function(response, sum of the terms)``, ``(n, *shape)``; lazy if either is."""
        return self._map(partial(_elementwise, function))

    def summed(self, function: Callable[[Block, FloatArray, Strips], FloatArray], rows: int) -> Any:
        """Add up the `rows` that `function` gives for each block, its total and its strips."""
        return compute_if_local(self._map(function, sums=rows))

    def _map(self, function: Callable[..., FloatArray], **options: Any) -> Any:
        samples = self.problem.samples
        layout = Layout(samples.dim, samples.dims, samples.shape, samples.coords)
        on_block = partial(_on_block, function, self.domain, layout)
        return self.design.map(on_block, self.problem.responses.data, **options)

    def _label(self, values: Any, name: Hashable, long_name: str, **options: Any) -> xr.DataArray:
        samples = self.problem.samples
        return label_along_samples(
            self.domain, values, samples, name=name, long_name=long_name, **options
        )


def flat_responses(problem: Problem) -> Any:
    """Return the responses in flat coordinates, ``(n, *shape)``, refusing invalid ones."""
    domain = problem.domain
    nothing = np.empty((0, *domain.shape))
    design = Design.of([], nothing, problem.samples.size, "auto", domain.element_ndim)
    return Comparison(domain, problem, design).elementwise(np.subtract)


@np.errstate(invalid="ignore", divide="ignore")  # the check of the responses says it better
def _on_block(
    function: Callable[..., FloatArray], domain: Domain, layout: Any, block: Block
) -> FloatArray:
    total, geometry = block.design.total(block.coefficients, block.columns), domain.geometry

    def checked() -> Strips:
        for run in strips(total):
            stored = block.responses[run]
            values = stored.reshape(total[run].shape).astype(np.float64, copy=False)
            if np.count_nonzero(codes := geometry.faults(values)):
                first = np.argmax(codes != 0)
                row, *place = np.add(np.unravel_index(first, stored.shape), block.origin)
                cell = int(np.ravel_multi_index(place, domain.shape)) if place else 0
                fault = Fault(int(run.start + row), cell, int(codes.flat[first]))
                raise invalid_response(domain, layout, fault)
            yield geometry.encode(values), total[run]

    return function(block, total, checked())


def _elementwise(
    function: Callable[..., FloatArray], block: Block, total: FloatArray, runs: Strips
) -> FloatArray:
    for observed, fitted in runs:
        fitted[:] = function(observed, fitted)
    return total


def _residual(geometry: Geometry, observed: FloatArray, fitted: FloatArray) -> FloatArray:
    return geometry.decode(observed - geometry.as_predicted(fitted))


def _remainder(geometry: Geometry, observed: FloatArray, effect: FloatArray) -> FloatArray:
    return geometry.decode(observed - effect)


def _squares(geometry: Geometry, block: Block, total: FloatArray, runs: Strips) -> FloatArray:
    """Count and sum each element's squared errors."""
    sums = np.zeros((2, *total.shape[1:]))
    for observed, fitted in runs:
        squares = geometry.square(observed - geometry.as_predicted(fitted))
        gaps = Missing(squares)
        sums[0] += gaps.counts
        sums[1] += gaps.cleared(squares).sum(axis=0)
    return sums


class Missing:
    """Where some `values` ``(m, ...)`` are NaN, and the `counts` of the others along the rows."""

    def __init__(self, values: FloatArray) -> None:
        self.values, self.counts, self._keep = values, len(values), None
        if (missing := np.isnan(values)).any():
            self._keep = np.subtract(missing, 1, dtype=np.int64)
            self.counts = -self._keep.sum(axis=0)

    def cleared(self, values: FloatArray) -> FloatArray:
        """Set like values to 0 there, in place; by their bits, since a product keeps NaN."""
        if self._keep is not None:
            values.view(np.int64)[:] &= self._keep
        return values
