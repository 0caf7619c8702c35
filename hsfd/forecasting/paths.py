"""Which training errors each draw takes: a circular block bootstrap (Politis and Romano 1992)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hsfd.arrays import IntArray
from hsfd.forecasting.autoregression import HilbertAR
from hsfd.forecasting.time_steps import TimeSteps


@dataclass(frozen=True, eq=False)
class Paths:
    """The training row of each draw for each of m rows. It depends on the seed, not on chunks.

    Attributes
    ----------
    starts, phases
        ``(draws, blocks)``: where each block of `length` starts among the `count` training rows;
        and ``(draws,)``, how far into its first block each draw is.
    steps, offsets
        ``(m,)``: the rows' places along one axis, and their run's offset among the training rows.
    """

    count: int
    length: int
    starts: IntArray
    phases: IntArray
    steps: IntArray
    offsets: IntArray

    @classmethod
    def of(cls, ar: HilbertAR, rows: TimeSteps, draws: int, seed: int) -> Self:
        """Draw the blocks."""
        count, (runs, sizes) = len(ar.time), np.unique_counts(ar.time.runs)
        length = min(ar.modes.unbroken_length, max(count // len(runs) // 4, 1))
        # Runs that were trained on the same dates draw the same dates, and so share their weather.
        aligned = len(runs) > 1 and len(np.unique(ar.time.steps)) == sizes.min()
        streams, offsets = np.divmod(rows.runs, len(runs) if aligned else 1)
        distinct, place = np.unique_inverse(TimeSteps(streams, rows.steps).keys)
        steps = np.append(0, np.diff(distinct).clip(max=length).cumsum())
        uniform = np.random.default_rng(seed).random((draws, steps[-1] // length + 3), np.float32)
        starts, phases = (uniform[:, 1:] * count).astype(np.int32), uniform[:, 0] * length
        return cls(
            count, length, starts, phases.astype(np.intp), steps[place], offsets * sizes.min()
        )

    def __call__(self, draws: IntArray, rows: IntArray) -> IntArray:
        """Return the training row for each pair, ``(draws, rows)``."""
        blocks, within = np.divmod(self.phases[draws, None] + self.steps[rows], self.length)
        taken = self.starts[draws[:, None], blocks] + within + self.offsets[rows]
        return np.asarray(taken % self.count)
