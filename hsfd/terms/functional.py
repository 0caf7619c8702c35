"""Predictors that are themselves curves or fields."""

from dataclasses import dataclass
from numbers import Integral

from hsfd.spaces import Space


@dataclass(frozen=True)
class Functional:
    """A curve or field as a predictor: one smooth component per principal-component score.

    The components are named ``name_pc1``, ``name_pc2`` and so on, and ``terms=`` may set each
    under that name. ``predict`` takes new curves. A curve with a gap counts as a missing
    predictor; cells that are missing in every training sample are ignored.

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
        if self.n_components is not None:
            check_components(self.n_components)


def check_components(count: object) -> None:
    """Refuse anything but a positive whole number of principal components."""
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise ValueError(f"n_components must be a positive whole number, not {count!r}.")
