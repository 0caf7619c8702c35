"""The change in a prediction between two settings of some predictors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.labels import Layout
from hsfd.inputs.samples import Samples
from hsfd.results.effects import Effect
from hsfd.results.function import AdditiveFunction
from hsfd.results.labelling import along
from hsfd.sbf.evaluation import Evaluation, Extrapolation


@dataclass(frozen=True, eq=False)
class Difference:
    """The terms that two settings reach, at the first minus at the second, in k rows.

    Attributes
    ----------
    part, ends
        Those terms as a fit, and the two settings as it read them.
    hosts
        ``(k, levels)`` for each factor that is not set, but holds the effect of a nested one.
    lead
        The first term that changes.
    rows
        Without dimensions if both settings are single.
    words
        Such as ``"from x = 0 to 2"``.
    """

    fit: AdditiveFunction
    part: AdditiveFunction
    ends: Sequence[Samples]
    extrapolate: Extrapolation
    hosts: dict[str, FloatArray]
    lead: Effect
    rows: Layout
    words: str

    @classmethod
    def of(cls, fit: AdditiveFunction, a: Any, b: Any, extrapolate: Extrapolation) -> Self:
        """Read the settings as `predict` would."""
        a, b = _settings(fit, a, b)
        changed = [name for name in a if not np.array_equal(a[name], b[name])]
        needs = {effect.name: fit._sources([effect]) for effect in fit.effects}
        given = [e for e in fit.effects if set(needs[e.name]) <= set(a)]
        touched = [e for e in fit.effects if set(needs[e.name]) & set(changed or a)]
        for effect in touched if changed or not given else ():
            if lacking := [name for name in needs[effect.name] if name not in a]:
                raise ValueError(
                    f"The change goes through the term {effect.name!r}, so it depends on "
                    f"{lacking[0]!r}. Give that a value in both settings."
                )
        part = fit._only(given)
        found = [_read(part, setting) for setting in (a, b)]
        is_single = all(_is_single(fit, *item) for item in [*a.items(), *b.items()])
        rows = along({}) if is_single else _common_rows(*found)
        hosts = {}
        for effect in given:
            if effect.nesting and effect.nesting.host not in a:
                factor, shares = effect.axes[1].scale, np.array(effect.nesting.shares)
                at_a, at_b = (factor.encode(end.predictors[factor.name]) for end in found)
                hosts[effect.nesting.host] = shares[at_a.astype(int)] - shares[at_b.astype(int)]
        lead = next(effect for effect in touched if effect in given)
        return cls(fit, part, found, extrapolate, hosts, lead, rows, _in_words(changed, a, b))

    def flat(self, lazy: bool = False) -> Any:
        """Return the change in flat coordinates, ``(k, *shape)``."""
        at_a, at_b = (self.part._flat(end, self.extrapolate, lazy=lazy) for end in self.ends)
        fit = self.fit
        held = (fit._combined(fit._effect(name), matrix) for name, matrix in self.hosts.items())
        return sum(held, at_a - at_b)

    def matrices(self) -> dict[str, FloatArray]:
        """Return the matrix ``(k, points)`` that it applies to each component."""
        matrices = dict(self.hosts)
        part, elements = self.part, np.arange(len(self.fit.domain.measure))
        for effect in part.effects:
            if effect.by_cell:
                values = (part._own_values(effect, end, elements) for end in self.ends)
                at_a, at_b = (part._by_element(effect, x, self.extrapolate) for x in values)
                matrices[effect.name] = at_a - at_b
                continue
            queries = (effect.query(effect.encode(end.predictors)) for end in self.ends)
            at_a, at_b = (Evaluation.of([q], self.extrapolate).matrix.toarray() for q in queries)
            matrices[effect.name] = (at_a - at_b)[:, : effect.points]
        return matrices


def _settings(fit: AdditiveFunction, a: Any, b: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check that both set the same predictors, all of which the fit has."""
    known = fit.predictors
    if not all(hasattr(setting, "keys") and len(setting.keys()) for setting in (a, b)):
        raise TypeError(
            "Each setting is a mapping from predictors to their values, as in "
            f"difference({{{known[0]!r}: a}}, {{{known[0]!r}: b}})."
        )
    a, b = ({name: s[name] for name in [*s.keys(), *(n for n in known if n in s)]} for s in (a, b))
    if unknown := [name for name in a | b if name not in known]:
        raise ValueError(f"The fit has no predictor {unknown[0]!r}. Choose from {known}.")
    if lone := sorted(a.keys() ^ b.keys()):
        raise ValueError(
            f"Only one setting has {lone[0]!r}. Give it in both, with the same value to hold it."
        )
    return a, b


def _read(part: AdditiveFunction, setting: Mapping[str, Any]) -> Samples:
    samples = part._read(setting)
    if not samples.size:
        raise ValueError("A setting is empty. Give each of its predictors a value.")
    if missing := [name for name, column in samples.predictors.items() if column.missing.any()]:
        raise ValueError(f"A setting has a missing value of {missing[0]!r}. Give a known one.")
    return samples


def _is_single(fit: AdditiveFunction, name: str, value: Any) -> bool:
    """Tell one value, which may be a whole curve or differ by cell, from several."""
    curves = {own.name: own.domain for own in fit.projections}
    curves |= {scale.name: scale.principal.domain for scale in fit._curve_scales}
    if isinstance(value, xr.DataArray):
        return set(value.dims) <= set(curves.get(name, fit.domain).dims)
    return not np.ndim(value)


def _common_rows(first: Samples, second: Samples) -> Samples:
    """Return the rows of the result. A single row stands against any number."""
    is_alike = first.shape == second.shape and (first.dims == second.dims or not first.dims[1:])
    if not is_alike and 1 not in (first.size, second.size):
        raise ValueError(
            f"The settings have the sizes {first.sizes} and {second.sizes}. Give both the same "
            "rows, or one of them single values."
        )
    return max(first, second, key=lambda samples: (samples.size, len(samples.coords)))


def _in_words(changed: list[str], a: Mapping[str, Any], b: Mapping[str, Any]) -> str:
    def word(value: Any) -> str:
        return "given values" if np.ndim(value) else str(np.asarray(value))[:19]

    moves = ", ".join(f"{name} = {word(b[name])} to {word(a[name])}" for name in changed)
    return f"from {moves}" if moves else "between equal settings"
