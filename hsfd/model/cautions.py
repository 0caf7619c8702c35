"""The former name of the check of units."""

from hsfd.inputs.units import require_same_units as warn_if_units_differ

__all__ = ["warn_if_units_differ"]
