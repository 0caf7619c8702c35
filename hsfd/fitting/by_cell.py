"""The name that `hsfd.compare.backtest` still imports."""

from hsfd.fitting.fitting import fit_problem as fit_by_cell

__all__ = ["fit_by_cell"]
