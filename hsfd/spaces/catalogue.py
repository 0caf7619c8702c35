"""Spaces by name: the shorthands of `fit`."""

from collections.abc import Callable, Hashable, Sequence

from hsfd.spaces.density import Density
from hsfd.spaces.l2 import L2
from hsfd.spaces.quantiles import Quantiles
from hsfd.spaces.simplex import Simplex
from hsfd.spaces.sobolev import Sobolev
from hsfd.spaces.space import Space

_KINDS: dict[str, Callable[..., Space]] = {
    space.kind: space for space in (L2, Sobolev, Density, Simplex, Quantiles)
}


def resolve_space(space: Space | str, dims: Sequence[Hashable]) -> Space:
    """Turn a space or its name into a space with explicit dimensions, on a domain of `dims`."""
    if isinstance(space, Space):
        return space.resolve(dims)
    if not isinstance(space, str):
        raise TypeError(f'space must be a name or a space such as Simplex("fuel"), not {space!r}.')
    if space not in _KINDS:
        raise ValueError(f"There is no space called {space!r}. Choose from {list(_KINDS)}.")
    build = _KINDS[space]
    if build is L2:
        return L2(tuple(dims))
    if len(dims) != 1:
        raise ValueError(
            f"space={space!r} is ambiguous: it needs one dimension besides the samples, but the "
            f"response has {tuple(dims)}. Name it, as in hsfd.{space.capitalize()}(dim)."
        )
    return build(dims[0])
