"""Resize the reads behind a Dask array that comes straight from files."""

from hsfd.passes.dask_internals import join_reads, narrow_reads

__all__ = ["join_reads", "narrow_reads"]
