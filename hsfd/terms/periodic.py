"""Smooth functions on a cycle."""

from dataclasses import dataclass, field
from typing import Any

from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import Basis, Constant
from hsfd.terms.kernel_term import KernelTerm, frozen, read_bandwidth
from hsfd.terms.scales import PhaseScale, Scale, continuous_scale
from hsfd.terms.support import HALF_CYCLE, Support
from hsfd.terms.term import Margin, varied


@dataclass(frozen=True, repr=False, init=False)
class Periodic(KernelTerm):
    """A kernel-smoothed component that joins at its ends.

    Parameters
    ----------
    period
        A number in the predictor's units. For times also a duration, or ``"year"``, ``"week"``
        or ``"day"``, true to the calendar; the grid and the bandwidth are then in day of year,
        day of week (Monday 0) or hour of day.
    bandwidth, degree, penalty, kernel, grid, debias, by
        As for `Smooth`.

    Examples
    --------
    >>> Periodic("year")
    Periodic(period='year')
    """

    period: Any = field(kw_only=True)

    kind = "periodic"

    def __init__(
        self,
        period: Any,
        bandwidth: Any = None,
        *,
        degree: int | None = None,
        penalty: float | None = None,
        kernel: str = "epanechnikov",
        grid: int | None = None,
        debias: bool | None = None,
        by: str | None = None,
    ) -> None:
        object.__setattr__(self, "period", frozen(period))
        super().__init__(
            bandwidth=bandwidth,
            degree=degree,
            penalty=penalty,
            kernel=kernel,
            grid=grid,
            debias=debias,
            by=by,
        )
        if isinstance(period, int | float) and not 0 < period < float("inf"):
            raise ValueError(f"period must be positive and finite, not {period!r}.")

    @property
    def spans_lines(self) -> bool:
        """A cycle holds no line."""
        return False

    def margin(self, predictor: Predictor) -> Margin:
        """Encode numbers or times as their place in the cycle."""
        scale: Scale
        if isinstance(self.period, str) and self.period in PhaseScale.CYCLES:
            if predictor.kind != "time":
                raise TypeError(
                    f"Periodic({self.period!r}) needs times, but {predictor.name!r} holds none. "
                    "Convert date strings with pd.to_datetime. For numbers, give the period in "
                    "their units, such as Periodic(365.25); durations count in days."
                )
            scale = PhaseScale.of(predictor, self.period)
            start, period = scale.start, scale.period
        else:
            is_time = predictor.kind == "time"
            scale = PhaseScale.of(predictor, None) if is_time else continuous_scale(predictor)
            start, period = 0.0, self._length(scale)
        values = start + (scale.encode(predictor) - start) % period
        return Margin(scale, varied(scale.name, values), Support.cycle(values, start, period))

    def _length(self, scale: Scale) -> float:
        try:
            return read_bandwidth(scale, self.period)
        except ValueError as error:
            raise ValueError(
                f"Cannot read {self.period!r} as the period of {scale.name!r}. Give 'year', "
                "'week', 'day', a number of days, or a duration such as '12h'."
            ) from error

    def _null_space(self, margin: Margin, *, centred: bool) -> Basis | None:
        return None if centred else Constant()

    def _ladder(self, fractions: list[float], degree: int) -> tuple[list[float], float]:
        usable = [fraction for fraction in fractions if degree == 0 or fraction < HALF_CYCLE]
        return usable or fractions[-1:], 0.125
