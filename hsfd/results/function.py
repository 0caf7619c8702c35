"""The fitted function: how it reads new data, and how all or some of its terms are evaluated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs.alignment import Alignment
from hsfd.inputs.labels import as_dims
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples, match_samples, read_samples
from hsfd.inputs.units import require_same_units
from hsfd.problem.problem import Problem
from hsfd.results import by_cell
from hsfd.results.effects import Effect, design_matrix
from hsfd.results.labelling import Named
from hsfd.results.summary import Training
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.domain import Domain
from hsfd.streaming.expansion import Finish, expand
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.term import Key
from hsfd.terms.vectors import CurveScale


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AdditiveFunction:
    """An intercept plus a component for each term.

    Attributes
    ----------
    domain
        The grid and space of the response.
    effects
        Each term's axes, tuning and diagnostics.
    coefficients
        The intercept and then every component's values, in flat coordinates: ``(rows, *shape)``.
        With gaps, each cell's range of every smooth predictor follows.
    projections
        The principal components of any functional predictors.
    training
        What the samples were, and how the bandwidths were chosen.
    """

    domain: Domain
    effects: tuple[Effect, ...]
    coefficients: Any
    projections: tuple[PrincipalScores, ...]
    training: Training

    @property
    def predictors(self) -> list[str]:
        """The names that `predict` needs in ``X``."""
        return self._sources(self.effects)

    def _sources(self, effects: Sequence[Effect]) -> list[str]:
        """Name the columns of X that some terms read."""
        source = {score: p.name for p in self.projections for score in p.score_names}
        names = [source.get(name, name) for effect in effects for name in effect.predictors]
        return list(dict.fromkeys(names))

    def _groups(self, terms: Any = None) -> dict[str, list[Effect]]:
        """Look up one term or several, by default all. A curve predictor stands for its scores."""
        source = {score: p.name for p in self.projections for score in p.score_names}
        groups: dict[str, list[Effect]] = {}
        for effect in self.effects:
            groups.setdefault(source.get(effect.name, effect.name), []).append(effect)
        if terms is None:
            return groups
        groups |= {effect.name: [effect] for effect in self.effects}
        is_key = isinstance(terms, tuple) and ":".join(map(str, terms)) in groups
        if is_key or isinstance(terms, str) or not isinstance(terms, Iterable):
            terms = [terms]
        if not (names := list(map(Named(list(groups), str).__getitem__, terms))):
            raise ValueError(f"terms is empty. Name one or more of {list(groups)}.")
        return {name: groups[name] for name in names}

    def _only(self, *groups: Sequence[Effect]) -> Self:
        """Keep just these terms, with an intercept of zero, so that no other predictor is read."""
        wanted = {effect.name for effects in groups for effect in effects}
        effects = tuple(effect for effect in self.effects if effect.name in wanted)
        parts = [self.coefficients[of(e)] for of in (self._rows_of, self._ends_of) for e in effects]
        coefficients = np.concatenate([0 * self.coefficients[:1], *parts])
        projections = tuple(p for p in self.projections if p.name in self._sources(effects))
        return replace(self, effects=effects, coefficients=coefficients, projections=projections)

    def _flat(
        self,
        samples: Samples,
        extrapolate: Extrapolation,
        chunks: Any = None,
        *,
        lazy: bool = False,
        finish: Finish | None = None,
        out: Any = None,
        observed: bool = False,
    ) -> Any:
        """Predict flat coordinates ``(m, *shape)``, and `finish` each element.

        If the samples were `observed`, rows outside the range of just some cells get no warning:
        they are mostly those cells' gaps. `out` is as for `expand`.
        """
        domain, shared = self.domain, self._shared_effects
        own, coefficients = [effect for effect in self.effects if effect.by_cell], self.coefficients
        fields = {}
        for name in samples.fields.keys() & {name for e in shared for name in e.predictors}:
            if not any(name in effect.by_cell for effect in own):
                raise ValueError(
                    f"{name!r} has dimensions of the response's domain, but the fit had one value "
                    "of it for each sample. Reduce it, or fit with it by cell."
                )
        if own:
            fields = by_cell.open_fields(own, samples, domain)
            parts = [*map(self._rows_of, shared), *map(self._ends_of, shared)]
            coefficients = self._take(slice(1), *parts)
            chunked = [field.values.data for field in fields.values() if field.values.chunked]
            chunks = chunks or (dict(enumerate(chunked[0].chunks)) if chunked else None)
        ranges = None if observed else coefficients
        design = design_matrix(shared, samples.predictors, extrapolate, ranges, samples.size)
        options = {"element_ndim": domain.element_ndim, "chunks": chunks, "lazy": lazy, "out": out}
        total = expand(design, coefficients, finish=None if own else finish, **options)  # type: ignore[arg-type]
        if not own:
            return total
        parts = [part for e in own for part in (self._rows_of(e), self._ends_of(e))]
        return by_cell.add_effects(total, own, fields, self._take(*parts), extrapolate, finish)

    @property
    def _shared_effects(self) -> list[Effect]:
        """The terms without a predictor by cell."""
        return [effect for effect in self.effects if not effect.by_cell]

    def _take(self, *parts: slice) -> Any:
        """Return some runs of rows of `coefficients`."""
        runs = [self.coefficients[part] for part in parts if part.stop != part.start]
        return np.concatenate(runs) if runs[1:] else runs[0]

    def _effect(self, name: Key) -> Effect:
        """Look up a fitted term by name."""
        by_name = {effect.name: effect for effect in self.effects}
        return Named(list(by_name), by_name.__getitem__)[name]

    def _rows_of(self, effect: Effect) -> slice:
        """Return where a term's values stand in `coefficients`."""
        return spans([1, *(e.points for e in self.effects)])[1 + self.effects.index(effect)]

    def _ends_of(self, effect: Effect) -> slice:
        """Return where the cells' own ranges of a term stand in `coefficients`."""
        sizes = [1 + sum(e.points for e in self.effects), *(e.own_ends for e in self.effects)]
        return spans(sizes)[1 + self.effects.index(effect)]

    def _match(self, da: xr.DataArray, X: Any) -> Problem:
        """Match responses on the fit's domain to the predictors that the fit needs."""
        others = tuple(dim for dim in getattr(da, "dims", ()) if dim not in self.domain.dims)
        dim = others[0] if len(others) == 1 else self.training.dim
        if len(others) > 1 and set(as_dims(dim)) != set(others) and set(as_dims(dim)) & set(others):
            dim = others
        self.domain.arrange(da, dim)
        require_same_units("The response", self.domain.units, self.domain.space.response_units(da))
        samples = self._with_scores(match_samples(da, X, dim=dim, **self._read_options))
        return Problem.on(self.domain, da, samples, None)

    def _read(self, X: Any) -> Samples:
        """Read the predictors that the fit needs, a row for each row of `X`."""
        domain = self.domain.dims if any(effect.by_cell for effect in self.effects) else ()
        samples = read_samples(X, dim=self.training.dim, domain=domain, **self._read_options)
        samples = self._with_scores(samples)
        if len(samples.dims) > len(known := as_dims(self.training.dim)):
            # Beside a missing dimension of the domain, a new one is more likely another grid's.
            for name in {name for effect in self.effects for name in effect.by_cell}:
                dims = set(getattr(X if isinstance(X, xr.DataArray) else X[name], "dims", ()))
                lacking = [dim for dim in self.domain.outer_sizes if dim not in dims]
                if lacking and len(dims & set(samples.dims)) > len(known):
                    new = sorted(dims - {*domain, *known}, key=str)
                    raise ValueError(
                        f"{name!r} has {new} but not {lacking[0]!r}, so it seems to be on another "
                        "grid. Rename or regrid it, or broadcast it over the domain if those hold "
                        "samples."
                    )
        if shared := [dim for dim in samples.dims if dim in self.domain.dims]:
            raise ValueError(
                f"X lies along {shared[0]!r}, a dimension of the response's domain. Rename it."
            )
        return samples

    @cached_property
    def _read_options(self) -> dict[str, Any]:
        """Say which columns of X to read, and how."""
        functional = [p.name for p in self.projections] + [s.name for s in self._curve_scales]
        align = Alignment(self.training.align, self.training.stamps, self.training.unbounded)
        return {"align": align, "names": self.predictors, "functional": functional}

    @property
    def _curve_scales(self) -> list[CurveScale]:
        return [s for effect in self.effects for s in effect.scales if isinstance(s, CurveScale)]

    def _with_scores(self, samples: Samples) -> Samples:
        reduced: dict[str, Predictor] = {s.name: s.read(samples) for s in self._curve_scales}
        for projection in self.projections:
            reduced |= projection.scores(samples)
        return replace(samples, predictors=samples.predictors | reduced)

    def _by_element(self, effect: Effect, values: FloatArray, rule: Extrapolation) -> FloatArray:
        """Return ``(elements, m, points)``, to evaluate a term at ``values (m, elements, k)``."""
        found = by_cell.own_stencil(effect, values, self._ranges(effect), rule)[0].tocoo()
        count, matrices = values.shape[1], np.zeros((*values.shape[1::-1], effect.points))
        np.add.at(matrices, (found.row % count, found.row // count, found.col // count), found.data)
        return matrices

    def _ranges(self, effect: Effect) -> FloatArray:
        """Return the rows ``(2 or none, elements)`` of each element's range of a term by cell."""
        ends = np.asarray(self.coefficients[self._ends_of(effect)])
        return ends.reshape(len(ends), len(self.domain.measure), self.domain.geometry.size)[..., 0]

    def _own_values(self, effect: Effect, samples: Samples, elements: IntArray) -> FloatArray:
        """Read and encode a term's predictors in some elements, ``(m, elements, k)``."""
        fields = by_cell.open_fields([effect], samples, self.domain)
        predictors = {name: field.reader(field.read(elements)) for name, field in fields.items()}
        return effect.encode(predictors).reshape(samples.size, len(elements), -1)

    def _combined(self, effect: Effect, matrix: FloatArray) -> Any:
        from scipy.sparse import csr_array

        values = self.coefficients[self._rows_of(effect)]
        return expand(csr_array(matrix), values, element_ndim=self.domain.element_ndim)
