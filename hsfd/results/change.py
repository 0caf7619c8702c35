"""The change between two settings of some predictors: a contrast of one term, or a difference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.labels import Layout
from hsfd.inputs.samples import Samples
from hsfd.problem.fields import Field
from hsfd.results.by_cell import Column
from hsfd.results.design import Design
from hsfd.results.effects import Axis, Effect, in_words
from hsfd.results.function import AdditiveFunction
from hsfd.results.labelling import along, along_axes
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.domain import Domain


@dataclass(frozen=True, eq=False)
class Change:
    """Some terms at one setting minus the same at another, in k rows.

    Attributes
    ----------
    ends
        The terms at each setting. One of the two may have a single row.
    hosts
        ``(k or 1, levels)`` for each factor that is not set, but holds the effect of one that is.
    lead
        The first term that changes.
    rows
        Without dimensions if there is just one.
    words
        Such as ``"from x = 0 to 2"``.
    """

    fit: AdditiveFunction
    ends: Sequence[Design]
    hosts: dict[str, FloatArray]
    lead: Effect
    rows: Layout
    words: str

    @classmethod
    def contrast(
        cls, fit: AdditiveFunction, effect: Effect, a: Any, b: Any, extrapolate: Extrapolation
    ) -> Self:
        """Fix a term's first axes at `a` and at `b`. The rows run along any others."""
        settings = effect.read_ends(a, b)
        free = effect.axes[len(settings[0]) :]
        varies = any(_is_array(value) for setting in settings for value in setting)
        by_cell = effect.own_range or (varies and effect.predictors[0] not in fit._curve_domains)
        rows, ends = along_axes(free), []
        for setting in settings:
            values = _located(effect, setting, fit.domain if by_cell else None)
            ends.append(fit._placed([(effect, values)], rows.size, extrapolate))
        for end in ends:
            if end.report([effect], by_cell=True, subject="The contrast reaches"):
                break  # One warning is enough.
        hosts = {}
        if effect.modifiers and not effect.multiplier and not free:
            at_a, at_b = ([effect.axes[1].scale.locate(setting[1])] for setting in settings)
            hosts = _between_levels(effect, at_a, at_b)
        words = f"from {effect.name} = {in_words(b)} to {in_words(a)}"
        return cls(fit, ends, hosts, effect, rows, words)

    @classmethod
    def between(cls, fit: AdditiveFunction, a: Any, b: Any, extrapolate: Extrapolation) -> Self:
        """Read two mappings as `predict` would, and take every term that they set."""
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
        found = [_complete(fit._read(setting, given)) for setting in (a, b)]
        is_single = all(_is_single(fit, *item) for item in [*a.items(), *b.items()])
        rows = along({}) if is_single else _common_rows(*found)
        hosts: dict[str, FloatArray] = {}
        for effect in given:
            if effect.nesting and effect.nesting.host not in a:
                factor = effect.axes[1].scale
                levels = (factor.encode(end.predictors[factor.name]) for end in found)
                hosts |= _between_levels(effect, *levels)
        ends = [fit._design(samples, extrapolate, given) for samples in found]
        lead = next(effect for effect in touched if effect in given)
        return cls(fit, ends, hosts, lead, rows, _in_words(changed, a, b))

    def flat(self, lazy: bool = False) -> Any:
        """Return the change in flat coordinates, ``(k, *shape)``."""
        fit, (at_a, at_b) = self.fit, (end.flat(lazy=lazy) for end in self.ends)
        held = (fit._combined(fit._effect(name), matrix) for name, matrix in self.hosts.items())
        return sum(held, at_a - at_b)

    def matrices(self) -> dict[str, FloatArray]:
        """Return the matrix of each component: ``(k, points)`` or ``(elements, k, points)``."""
        at_a, at_b = (end.matrices() for end in self.ends)
        return self.hosts | {name: at_a[name] - at_b[name] for name in at_a}


def _is_array(value: Any) -> bool:
    return isinstance(value, xr.DataArray) and value.size > 1


def _located(
    effect: Effect, setting: Sequence[Any], domain: Domain | None
) -> FloatArray | list[Column]:
    """Encode a term's first axes at a `setting` and the rest on their grids; by cell on a `domain`.

    A numeric ``by`` is left out, and so counts as 1.
    """
    pairs = zip(effect.axes, setting, strict=False)
    free = np.array(list(product(*(axis.grid.points for axis in effect.axes[len(setting) :]))))
    if domain is None:
        fixed = np.hstack([axis.scale.locate(value) for axis, value in pairs])
        return np.column_stack([np.tile(fixed, (len(free), 1)), free])
    columns = [np.tile(_in_cells(axis, value, domain), (len(free), 1)) for axis, value in pairs]
    return [Column.repeated(x, domain) for x in (*columns, *free.T[..., None])]


def _in_cells(axis: Axis, value: Any, domain: Domain) -> Any:
    """Encode one value, or one for each element."""
    if not _is_array(value):
        return axis.scale.locate(value)
    layout = Layout("row", ("row",), (1,), xr.Coordinates())
    data, encode = Column.of(axis.scale, Field.of(axis.name, value, layout, domain))
    return encode(np.asarray(data))


def _between_levels(effect: Effect, at_a: Any, at_b: Any) -> dict[str, FloatArray]:
    """Return the term that holds the effects of a ``by`` factor, and its rows in their change."""
    factor, nesting = effect.axes[1], effect.nesting
    shares = np.array(nesting.shares) if nesting else np.eye(factor.grid.size)
    rows = shares[np.asarray(at_a, int)] - shares[np.asarray(at_b, int)]
    return {nesting.host if nesting else factor.name: rows}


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


def _complete(samples: Samples) -> Samples:
    if not samples.size:
        raise ValueError("A setting is empty. Give each of its predictors a value.")
    if missing := [name for name, column in samples.predictors.items() if column.missing.any()]:
        raise ValueError(f"A setting has a missing value of {missing[0]!r}. Give a known one.")
    return samples


def _is_single(fit: AdditiveFunction, name: str, value: Any) -> bool:
    """Tell one value, which may be a whole curve or differ by cell, from several."""
    if isinstance(value, xr.DataArray):
        return set(value.dims) <= set(fit._curve_domains.get(name, fit.domain).dims)
    return not np.ndim(value)


def _common_rows(first: Samples, second: Samples) -> Samples:
    """Return the rows of the result. A single row stands against any number."""
    is_alike = first.shape == second.shape and (first.dims == second.dims or not first.dims[1:])
    if not is_alike and 1 not in (first.size, second.size):
        raise ValueError(
            f"The settings have the sizes {first.sizes} and {second.sizes}. Give both the same "
            "rows, or one of them single values."
        )
    for dim, labels in first.labels.items():
        others = second.labels.get(dim, labels)
        if is_alike and not labels.equals(others) and set(labels) == set(others):
            raise ValueError(
                f"The settings have the same labels along {dim!r} in different orders, and their "
                "rows are paired in order. Sort both, or drop the labels of one."
            )
    return max(first, second, key=lambda samples: (samples.size, len(samples.coords)))


def _in_words(changed: list[str], a: Mapping[str, Any], b: Mapping[str, Any]) -> str:
    def word(value: Any) -> str:
        return "given values" if np.ndim(value) else str(np.asarray(value))[:19]

    moves = ", ".join(f"{name} = {word(b[name])} to {word(a[name])}" for name in changed)
    return f"from {moves}" if moves else "between equal settings"
