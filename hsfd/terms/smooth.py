"""Smooth functions on an interval."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import Basis
from hsfd.sbf.grids import AdaptiveScale, Line
from hsfd.terms.kernel_term import KernelTerm, frozen
from hsfd.terms.linear import Slope
from hsfd.terms.scales import continuous_scale
from hsfd.terms.support import Support
from hsfd.terms.term import Margin, Tuning, varied

# In widths of the bulk. A value further out is taken for a fill value.
_FARTHEST = 2e6
# An adaptive kernel is tried if it is this much narrower at a fifth of the samples. It never is for
# normal values, whose bandwidth so stays the same throughout their range.
_CROWDED = 2.5


@dataclass(frozen=True, repr=False)
class Smooth(KernelTerm):
    """A kernel-smoothed component, the default for numbers and times.

    Parameters
    ----------
    bandwidth
        The kernel's half-width in the predictor's units (days or a Timedelta for times), a
        share of its range such as ``"20%"``, a sequence of candidates, or None to search.
    degree
        0 for the paper's local constant, 1 for local linear, or None to choose.
    penalty
        The weight, in samples, of a roughness penalty that bridges gaps in the predictor. By
        default 1, which the default rule lowers where it would straighten a precise curve. With 0
        every kernel window must hold a sample, as in the paper.
    kernel
        ``"epanechnikov"``, ``"biweight"`` or ``"triangular"``.
    grid
        A number of evenly spaced points. By default at least 41, and three or more to a
        bandwidth; with a penalty, that grid and the kernel both widen in a far tail.
    bounds
        The support, by default the observed range of each level and each cell.
    adaptive
        Whether the kernel narrows where values crowd and widens where they are sparse, so that
        `bandwidth` is its average. With None the default rule tries it on very uneven values.
    debias
        Whether to average the local lines that reach each point, under the squared kernel, which
        removes most of the bias at a bend. With None it is done if the default rule chooses the
        bandwidth, unless `degree` or `penalty` is 0.
    by
        Another predictor. A factor gives a curve for each level; a number gives a varying
        coefficient.

    Examples
    --------
    The estimator of Jeon and Park (2020):

    >>> Smooth(degree=0, penalty=0)
    Smooth(degree=0, penalty=0)
    """

    bandwidth: Any = None
    bounds: tuple[Any, Any] | None = field(default=None, kw_only=True)
    adaptive: bool | None = field(default=None, kw_only=True)

    kind = "smooth"
    continues = True

    def __post_init__(self) -> None:
        """Check the options."""
        super().__post_init__()
        object.__setattr__(self, "bounds", frozen(self.bounds))
        if self.bounds is not None and not (
            isinstance(self.bounds, tuple) and len(self.bounds) == 2
        ):
            raise ValueError(f"bounds must be a pair (lower, upper), not {self.bounds!r}.")
        if self.adaptive not in (None, True, False):
            raise ValueError(f"adaptive must be True, False or None, not {self.adaptive!r}.")
        if self.adaptive and self._is_even:
            raise ValueError(
                "adaptive=True needs an uneven grid, but grid= and penalty=0 keep it even. "
                "Drop one of them."
            )

    @property
    def _is_even(self) -> bool:
        return self.grid is not None or self.penalty == 0

    def tuned(self, tuning: Tuning) -> Self:
        """Return the specification with the chosen bandwidth, degree and scale."""
        return replace(super().tuned(tuning), adaptive=tuning.adaptive or self.adaptive)

    @property
    def ends_with_data(self) -> bool:
        """Whether its range is that of its samples, in each level and each cell."""
        return self.bounds is None

    def margin(self, predictor: Predictor) -> Margin:
        """Encode numbers or times."""
        scale = continuous_scale(predictor)
        values, bounds = varied(scale.name, scale.encode(predictor)), None
        if self.bounds is not None:
            bounds = lower, upper = scale.locate(self.bounds[0]), scale.locate(self.bounds[1])
            # Bounds typed as float64 may miss float32 values by a rounding.
            slack = 1e-6 * (upper - lower)
            if not lower - slack <= values.min() < values.max() <= upper + slack < float("inf"):
                first, last = predictor.values[[values.argmin(), values.argmax()]]
                raise ValueError(
                    f"{scale.name!r} runs from {first} to {last}, outside bounds={self.bounds!r}. "
                    "Give finite bounds (lower, upper) that hold it, or drop the samples outside."
                )
            values = values.clip(lower, upper)
        support = Support.line(values, bounds, even=self._is_even)
        distance = np.abs(values - support.lower)
        if distance.max() > _FARTHEST * support.width:
            raise ValueError(
                f"{scale.name!r} has the value {predictor.values[distance.argmax()]}, over two "
                "million times as far out as the rest are spread. If it is a fill value set it to "
                "NaN; otherwise transform the predictor, for example by its logarithm."
            )
        return Margin(scale, values, support)

    def _scales(self, margin: Margin) -> tuple[bool, ...]:
        if self.adaptive is not None or self.bandwidth is not None or self._is_even:
            return (bool(self.adaptive),)
        scale = cast(AdaptiveScale, cast(Line, margin.adapted.outline).transform)
        quantiles = np.sort(margin.values)[:: len(margin.values) // 2000 + 1]
        is_uneven = np.mean(scale.widening(quantiles) < 1 / _CROWDED) > 0.2
        return (False, True) if is_uneven else (False,)

    def _null_space(self, margin: Margin, *, centred: bool) -> Basis:
        return Slope(Line(2, float(margin.values.min()), float(margin.values.max())), centred)

    def _ladder(self, fractions: list[float], degree: int) -> tuple[list[float], float]:
        # Bends that correlated terms need together are lost to a search that begins without them.
        return fractions, 0.25
