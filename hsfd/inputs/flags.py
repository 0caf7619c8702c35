"""Finding flags: numbers such as -999 that stand for "no value".

Each block of an array gives its `Extremes`. These merge exactly, and the verdict is taken on the
merged whole, so it does not depend on how the array was cut.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import Self, TypeAlias

import numpy as np

Place: TypeAlias = tuple[int, ...]

# Runs of nines and the ends of 16-bit integers, wherever scaling has left the decimal point.
_DIGITS = (999, 9999, 99999, 999999, 32767, 32768, 65535)

_SHIFTED = [digits / 10**shift for digits, shift in product(_DIGITS, range(4))]

_HUGE = [2**31, 2**32, 9.99e8, 1e15, 1e20, 1e30, 1e32, 9.99e33, 1e34, 1e35, 1e36, 1e37, 1e38]

_HUGE += [99999999, 999999999, float(np.finfo(np.float32).max)]

# Smaller positive ones, such as 9.99 and 99.9, are everyday prices and percentages.
_POSITIVE = [value for value in (*_SHIFTED, *_HUGE) if value > 99.95]

_NEGATIVE = [-value for value in (*_SHIFTED, *_HUGE) if value > 9]

_SENTINELS = np.array([*_POSITIVE, *_NEGATIVE, -99, -888, -8888, -9999999, -1e10, -9.96921e36])

_ROUNDING = 2 * float(np.finfo(np.float32).eps)

# Values outside the valid range are flags up to this share, or if they repeat so few codes.
_FEW, _CODES = 0.05, 8


@dataclass(frozen=True)
class Storage:
    """The valid range that an array states, unpacked, and the packing that it came from."""

    low: float = -np.inf
    high: float = np.inf
    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_packed(self) -> bool:
        """Whether the stored numbers differ from the values."""
        return (self.scale, self.offset) != (1, 0)

    @property
    def limits(self) -> tuple[float, float]:
        """The valid range, widened by what rounding may add to a value on its edge."""
        slack = _ROUNDING * (np.abs([self.low, self.high]) + abs(self.offset))
        return self.low - slack[0], self.high + slack[1]

    def pack(self, value: float) -> float:
        """Give the number that was stored for a value."""
        return float(np.rint((value - self.offset) / self.scale))

    def is_sentinel(self, value: float) -> bool:
        """Whether a value is a usual sentinel, or was stored as one."""
        if self.is_packed:
            # A sentinel that was packed with the data comes back within half a step.
            step = min(abs(self.scale / value) / 2, 1e-4) if value else 0
            return _is_usual(value, step) or _is_usual(self.pack(value))
        return _is_usual(value)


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
    """What some values tell about flags.

    Attributes
    ----------
    low, high
        The range of the values that are no sentinels.
    sentinels
        The first place of each sentinel beyond that range.
    invalid, codes
        Each block's first place and value outside the valid range, and the distinct such values:
        all of them, if they are few.
    count, invalid_count, total, negative
        How many values there are and how many are invalid; the sum of all, and of the negative.
        They are only taken where a valid range needs them.
    """

    low: float = np.inf
    high: float = -np.inf
    sentinels: dict[float, Place] = field(default_factory=dict)
    invalid: list[tuple[Place, float]] = field(default_factory=list)
    codes: set[float] = field(default_factory=set)
    count: int = 0
    invalid_count: int = 0
    total: float = 0.0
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
        low, high = _range(values)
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
        while ends := [end for end in {low, high} if storage.is_sentinel(end)]:
            for end in ends:
                found.sentinels[end] = first(end)
                rest = rest[rest != end]
            low, high = _range(rest)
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
        # Real records have long upper tails, so a high value must also clear their whole range.
        return gap > abs(value) / 2 and (value < 0 or gap > high - low)

    def _is_stale(self, storage: Storage) -> bool:
        """Whether the valid range describes other values, such as those before centring."""
        # Anomalies balance about zero, and so spill below a range that starts near it.
        centred = self.total < -2 * self.negative and -3 * self.high < self.low
        spill = centred and self.high <= storage.high and -storage.low < storage.high / 2
        if spill or self.invalid_count == self.count:
            return True
        repeats_codes = len(self.codes) <= min(_CODES, self.invalid_count / 4)
        return self.invalid_count > _FEW * self.count and not repeats_codes


def _range(values: np.ndarray) -> tuple[float, float]:
    if not values.size:
        return np.nan, np.nan
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))


def _is_usual(value: float, tolerance: float = 0.0) -> bool:
    return abs(value) > 9 and bool(np.abs(value / _SENTINELS - 1).min() <= _ROUNDING + tolerance)
