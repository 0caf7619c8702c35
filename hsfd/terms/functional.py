"""Predictors that are themselves curves or fields."""

from dataclasses import dataclass
from numbers import Integral

from hsfd.spaces import Space


@dataclass(frozen=True)
class Functional:
    """A curve or field as a predictor: one smooth component per principal-component score.

    The components are named ``name_pc1``, ``name_pc2`` and so on, and ``terms=`` may set each
    under that name. ``predict`` takes new curves.

    Parameters
    ----------
    n_components
        How many scores. By default enough for 95% of the predictor's variance, at most 6.
    space
        The predictor's own space.

    Examples
    --------
    >>> terms = {"temperature": Functional(2)}
    """

    n_components: int | None = None
    space: Space | str = "l2"

    def __post_init__(self) -> None:
        """Check the number of components."""
        count = self.n_components
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            raise ValueError(
                f"n_components must be a positive whole number or None, not {count!r}."
            )
