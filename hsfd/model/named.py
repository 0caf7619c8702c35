"""A read-only mapping from term names, whose values are made on request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

Value = TypeVar("Value")


class UnknownTermError(KeyError, ValueError):
    """No term has that name: a failed look-up, and a bad argument."""

    def __str__(self) -> str:
        """Give the message without the quotes that KeyError adds."""
        return str(self.args[0])


class Named(Mapping[str, Value], Generic[Value]):
    """Maps term names to ``make(name)``. An interaction also answers to its pair of predictors."""

    def __init__(self, names: Sequence[str], make: Callable[[str], Value]) -> None:
        self._names, self._make = names, make

    def __getitem__(self, key: str | tuple[str, ...]) -> Value:
        """Make the value for a term."""
        name = ":".join(key) if isinstance(key, tuple) else str(key)
        if name not in self._names:
            raise UnknownTermError(f"There is no term {key!r}. Choose from {list(self._names)}.")
        return self._make(name)

    def __contains__(self, key: object) -> bool:
        """Tell whether a term has this name, without making its value."""
        return key in self._names

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names."""
        return iter(self._names)

    def __len__(self) -> int:
        """Count the terms."""
        return len(self._names)

    def __repr__(self) -> str:
        """List the names."""
        return f"<terms {', '.join(map(repr, self._names))}>"
