"""Cross-validation of B-SBF, and of the simpler and the freer models that it is judged by."""

from hsfd.compare.validation import cross_validate

__all__ = ["cross_validate"]
