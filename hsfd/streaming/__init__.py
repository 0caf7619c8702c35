"""Passes over the responses, in memory or in chunks: the only part of hsfd that knows Dask.

A pass reads `responses` once. It cuts the domain into tiles and the samples into slabs, and applies
a reduction to the `blocks` of each. `passes` runs one; `first_pass`, `regression` and `principal`
are the passes of a fit, an inference and a decomposition. `expansion` and `draws` make responses.
The modules named ``dask_*`` are imported only when the data are in chunks.
"""
