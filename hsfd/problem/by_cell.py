"""The name that `hsfd.compare.backtest` still imports."""

from operator import attrgetter


class CellModel:
    """Forwards to `Problem.cells`."""

    of = attrgetter("cells")
