"""Warnings about inputs whose attributes suggest that their numbers are not what they seem.

Attributes outlive the arithmetic that makes them untrue, so none of this is an error.
"""

from collections.abc import Sequence

from hsfd.model.notices import warn


def warn_if_undecoded(name: str, pending: Sequence[str]) -> None:
    """Mention the CF attributes, if any, that were never applied to the values."""
    if pending:
        warn(
            f"{name} still has the attribute {pending[0]!r}, so its values may be packed or hold "
            "fill values, and they are used as they are. Decode it with xr.decode_cf, or drop the "
            "attribute if it no longer applies."
        )


def warn_if_units_differ(name: str, fitted: str | None, given: str | None) -> None:
    """Mention that new data state other units than the training data did."""
    if fitted and given and fitted != given:
        warn(
            f"{name} is in {given!r}, but was in {fitted!r} in training, and is used as it is. "
            "Convert it, or correct its 'units' attribute."
        )
