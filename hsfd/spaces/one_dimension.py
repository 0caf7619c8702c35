"""The base of spaces whose elements lie along a single dimension."""

from collections.abc import Hashable
from dataclasses import dataclass

from hsfd.spaces.arguments import as_dims
from hsfd.spaces.space import Space


@dataclass(frozen=True, repr=False)
class OneDimensionalSpace(Space):
    """A space along `dim`."""

    dim: str

    def __post_init__(self) -> None:
        dims = as_dims(self.dim)
        if len(dims) != 1:
            raise ValueError(f"{type(self).__name__} takes one dimension, not {dims}. Name one.")
        object.__setattr__(self, "dim", dims[0])

    @property
    def element_dims(self) -> tuple[Hashable, ...]:
        """The one dimension."""
        return (self.dim,)
