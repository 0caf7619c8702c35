"""The ``hsfd`` command, for batch jobs on netCDF files."""

from hsfd.cli.commands import main

__all__ = ["main"]
