"""Passes over the responses: the only part of hsfd that knows about Dask."""

from hsfd.passes.blocks import Block, Reduction, Totals
from hsfd.passes.elements import map_elements
from hsfd.passes.engine import reduce_blocks
from hsfd.passes.expansion import expand
from hsfd.passes.projection import project, read_elements
from hsfd.passes.responses import Responses, open_responses
from hsfd.passes.scanning import Fault, Scan, scan
from hsfd.passes.threads import single_threaded_blas

__all__ = [
    "Block",
    "Fault",
    "Reduction",
    "Responses",
    "Scan",
    "Totals",
    "expand",
    "map_elements",
    "open_responses",
    "project",
    "read_elements",
    "reduce_blocks",
    "scan",
    "single_threaded_blas",
]
