"""The ``hsfd`` command, for batch jobs on netCDF files."""

import shlex
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from hsfd.cli.parser import build_parser

__all__ = ["main"]

# What bad options, bad data, a missing extra or a full disk raise. Anything else is a bug.
_MISTAKES = (ImportError, MemoryError, OSError, TypeError, ValueError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Mistakes and warnings take one line each."""
    words = sys.argv[1:] if argv is None else list(argv)
    options = build_parser().parse_args(words)
    options.history = shlex.join(["hsfd", *words])
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            options.run(options)
        except _MISTAKES as error:
            _report("error", error)
            return 1
        except KeyboardInterrupt:
            _report("error", "interrupted")
            return 130
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _report("warning", message)


def _report(kind: str, message: object) -> None:
    print(f"hsfd: {kind}:", *(str(message) or repr(message)).split(), file=sys.stderr)
