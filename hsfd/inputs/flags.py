"""Flags: numbers such as -999 that stand for "no value", and show only beside the other values.

Each block gives its `Extremes`, which merge exactly: the verdict does not depend on the chunks.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np

from hsfd.inputs.faults import value_range
from hsfd.inputs.storage import ROUNDING, Storage

Place: TypeAlias = tuple[int, ...]

# Runs of nines and the ends of 16-bit integers, wherever scaling has left the decimal point.
_DIGITS = (*(10**count - 1 for count in range(3, 9)), 32766, 32767, 32768, 65535)
_SIZES = [digits / 10**shift for digits in _DIGITS for shift in range(4)]
# The ends of wider types, and huge round numbers, such as CDO's -9e33 and GRIB's 9.999e20.
_SIZES += [2.0**31, 2.0**32, 2.0**63, 9e33, 1.70141e38, 3.4e38, 2.0**128, sys.float_info.max]
_SIZES += [first * 10.0**power for first in (9.99, 9.999, 10) for power in range(8, 38)]
# HadISST writes -1000 for ice. Archives with several kinds of gap count down from their nines.
_NEGATIVE_ONLY = (99, 777, 888, 998, 1000, 6999, 7777, 8888, 9998, 99998, 9.96921e36)
_SENTINELS = np.array(
    # Smaller positive ones, such as 9.99 and 99.9, are everyday prices and percentages.
    [size for size in _SIZES if size > 99.95]
    + [-size for size in (*_SIZES, *_NEGATIVE_ONLY) if size > 9]
    # What becomes of the commonest between kelvin and degrees Celsius.
    + [shift - size for size in (999, 999.9, 9999, 9999.9) for shift in (273.15, -273.15)]
)

# Values outside the valid range are flags up to this share, or if they repeat so few codes.
_FEW, _CODES = 0.05, 8


@dataclass(frozen=True)
class Flag:
    """The first place of a flag, and the valid range if that is what gives it away."""

    place: Place
    value: float
    valid: tuple[float, float] | None = None

    def explain(self, name: str, place: str) -> str:
        """Word the error, with its remedy."""
        found = f"{name} is {self.value:.7g} at {place}"
        if self.valid is None:
            # A threshold, since equality fails once a flag is rounded or scaled.
            kept = f"da {'>' if self.value < 0 else '<'} {self.value - self.value / 1e3:.7g}"
            return (
                f"{found}, far from all other values: a flag for missing data. Set such values to "
                f"NaN with da.where({kept}). If it is real, give the array a valid_range "
                "attribute that includes it."
            )
        low, high = self.valid
        ends = [f"(da >= {low:.7g})"] * (low > -np.inf) + [f"(da <= {high:.7g})"] * (high < np.inf)
        return (
            f"{found}, outside its valid range of {low:.7g} to {high:.7g}. Set such values to NaN "
            f"with da.where({' & '.join(ends)}). If they are real, drop the attribute "
            "valid_range, valid_min or valid_max."
        )


@dataclass
class Extremes:
    """A summary of some values, from which to tell whether any is a flag.

    A *sentinel* is a number that is often used as a flag. It is one only if far from the rest.
    """

    low: float = np.inf  # the range of the values that are no sentinels
    high: float = -np.inf
    sentinels: dict[float, Place] = field(default_factory=dict)  # the first of each beyond that
    # The rest is only taken where there is a valid range.
    invalid: list[tuple[Place, float]] = field(default_factory=list)  # each block's first outside
    codes: set[float] = field(default_factory=set)  # the distinct ones outside, if they are few
    count: int = 0
    invalid_count: int = 0
    total: float = 0.0  # the sum of all values, and of the negative
    negative: float = 0.0

    @classmethod
    def of(
        cls, values: np.ndarray, storage: Storage, locate: Callable[[Place], Place] = tuple
    ) -> Self:
        """Summarise a block, in which `locate` turns an index into a place in the whole."""

        def first(value: float) -> Place:
            index = np.unravel_index(np.argmax(values == value), values.shape)
            return tuple(map(int, locate(tuple(map(int, index)))))

        found = cls()
        if values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float64)
        low, high = value_range(values)
        if storage.low > -np.inf or storage.high < np.inf:
            found.count, found.total = values.size, float(np.einsum("i->", values.ravel("K")))
            found.negative = float(np.fmin(values, 0).sum()) if low < 0 else 0.0
            if np.isnan(found.total):
                found.count -= int(np.count_nonzero(np.isnan(values)))
                found.total = float(np.fmax(values, 0).sum()) + found.negative
            least, most = storage.limits
            if low < least or high > most:
                outside = values[(values < least) | (values > most)]
                found.invalid_count = outside.size
                found.invalid = [(first(outside[0]), float(outside[0]))]
                codes = np.unique(outside[: 8 * _CODES])  # spares a long sort, as a rule
                codes = codes if len(codes) > _CODES else np.unique(outside)
                found.codes = set(codes[: _CODES + 1].tolist())
        rest = values
        while ends := [end for end in {low, high} if _is_sentinel(end, storage)]:
            for end in ends:
                found.sentinels[end] = first(end)
                rest = rest[rest != end]
            low, high = value_range(rest)
        if low <= high:
            found.low, found.high = low, high
        return found

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        """Summarise several blocks as one."""
        whole = cls()
        for part in parts:
            whole.low, whole.high = min(whole.low, part.low), max(whole.high, part.high)
            for value, place in part.sentinels.items():
                whole.sentinels[value] = min(place, whole.sentinels.get(value, place))
            whole.invalid += part.invalid
            whole.codes |= part.codes
            whole.count += part.count
            whole.invalid_count += part.invalid_count
            whole.total += part.total
            whole.negative += part.negative
        return whole

    def flag(self, storage: Storage) -> Flag | None:
        """Give the first flag, if there is any."""
        far = [(at, value) for value, at in self.sentinels.items() if self._is_far(value, storage)]
        if far:
            return Flag(*min(far))
        if self.invalid and not self._is_stale(storage):
            return Flag(*min(self.invalid), (storage.low, storage.high))
        return None

    def _is_far(self, value: float, storage: Storage) -> bool:
        """Whether a sentinel lies too far from the other values to be one of them."""
        low, high = self.low, self.high
        if -1e6 < storage.low <= value <= storage.high < 1e6:
            return False  # declared real, by a range that is itself no placeholder
        if low > high:  # nothing to compare it with
            return len(self.sentinels) == 1 and not 0 < value < 1e6
        if storage.is_packed and _is_usual(storage.pack(value)):
            value, low, high = storage.pack(value), *sorted(map(storage.pack, (low, high)))
            # Packing that uses all 16 bits puts the real extremes at the two ends.
            if 32767 <= abs(value) <= 32768 and max(-low, high) > 32760:
                return False
        gap = max(low - value, value - high)
        # Real records have long upper tails and round numbers, so those must clear their range too.
        may_be_real = value > 0 or value == -1000
        return gap > abs(value) / 2 and (gap > high - low or not may_be_real)

    def _is_stale(self, storage: Storage) -> bool:
        """Whether the valid range describes other values, such as those before centring."""
        # Anomalies balance about zero, and so spill below a range that starts near it.
        centred = self.total < -2 * self.negative and -3 * self.high < self.low
        spill = centred and self.high <= storage.high and -storage.low < storage.high / 2
        if spill or self.invalid_count == self.count:
            return True
        repeats_codes = len(self.codes) <= min(_CODES, self.invalid_count / 4)
        return self.invalid_count > _FEW * self.count and not repeats_codes


def _is_sentinel(value: float, storage: Storage) -> bool:
    """Whether a value is a usual sentinel, or was stored as one."""
    if not storage.is_packed:
        return _is_usual(value)
    # A sentinel that was packed with the data comes back within half a step.
    step = min(abs(storage.scale / value) / 2, 1e-4) if value else 0
    return _is_usual(value, step) or _is_usual(storage.pack(value))


def _is_usual(value: float, tolerance: float = 0.0) -> bool:
    return abs(value) > 9 and bool(np.abs(value / _SENTINELS - 1).min() <= ROUNDING + tolerance)
