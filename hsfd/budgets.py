"""Every size budget: how much hsfd holds, reads or works on at once.

These trade memory against speed. All but the last group leave results unchanged.
"""

_MIB = 2**20

# Working arrays, in values, from what fits a core's own cache to what merely bounds memory.
STRIP_VALUES = 2**16
CACHE_VALUES = 2**19
WORK_VALUES = 2**20
BATCH_VALUES = 2**21
KEPT_VALUES = 2**22
TABLE_VALUES = 2**23
PIECE_VALUES = 2**24
# A fit is walked this many cells at a time, so that a large one is never copied whole.
STRIP_CELLS = 2**12
# A noisy curve is smoothed at this many points at a time.
STRIP_TARGETS = 128

# A block is what a reduction's function sees at once: few enough values to stay in the cache.
BLOCK_VALUES = 2**20
BLOCK_SAMPLES = 1024
# A tile is the part of the domain that one task sums over.
TILE_BYTES = 16 * _MIB
TILE_CELLS = 2**16
# This many tiles keep the workers busy, so a tile's slabs can wait their turn and add straight to
# its total. That saves writing and reading a set of sums, which can be larger than the slab.
PARALLEL_TILES = 4
# A slab is the run of samples that one task reads.
SLAB_BYTES = 48 * _MIB
LARGEST_SLAB_BYTES = 512 * _MIB
SLAB_SAMPLES = 2**16
# The most sums that a lazy result keeps in flight for the sake of reading a chunk only once.
SWEEP_BYTES = 384 * _MIB
# The chunks of a lazy result.
CHUNK_BYTES = 32 * _MIB
# A cluster may warn of a pass whose graph is above this size.
GRAPH_BYTES = 500 * _MIB
# Draws above this size are lazy.
EAGER_BYTES = 256 * _MIB

# Files up to this size are simply loaded.
LOAD_BYTES = 32 * _MIB
# A file's chunks above the first size are split, and small ones joined, to the second. glibc keeps
# freed blocks of up to 32 MiB for reuse, but returns larger ones to the system.
OVERSIZED_CHUNK_BYTES = 64 * _MIB
PART_BYTES = 48 * _MIB
# Where the storage leaves a choice, read runs of this many cells, and so more samples at a time.
RUN_CELLS = 2**13
# In-memory passes over fewer values than this end long before an automatic bar would appear.
QUICK_VALUES = 2**24

# Past this many of the weights of equation (2.8), a domain of few cells is summed first and
# solved afterwards.
MOST_WEIGHTS = 2**22
NARROW_CELLS = 2048
# A pass sums the responses at up to so many of a term's nodes, and otherwise by its columns.
SUMMED_NODES = 10_000
# A lazy cross-validation keeps every fold's fit, each with at least one weight for every sample.
MOST_LAZY_WEIGHTS = 2**25
# A backtest with forecasts loads the responses.
FORECAST_VALUES = 2**26
# Inference holds about four arrays of its samples times its modes.
SERIES_VALUES = 500_000_000
# The largest matrix whose eigenvectors are found directly.
EXACT_SIDE = 4096
# Iteration takes at least so many reads for them, so the direct way may take as many.
MODE_READS = 16

# A system with more coefficients may be solved by iteration, and has approximate diagnostics.
SMALL_COEFFICIENTS = 600
# Up to this size, the speed of float32 is not worth its rounding.
PROMOTE_BYTES = 4 * _MIB
# Responses up to this size are their own Gram factor, where an exact one is wanted.
EXACT_FACTOR_VALUES = 2**22
# A long record gets a narrower sketch, to keep the Gram factor within this many values.
FACTOR_VALUES = 2**25
# What is read of an array too large to look at whole: a coordinate, residuals, raw samples.
COORDINATE_VALUES = 2**22
RESIDUAL_VALUES = 2**21
SUBSAMPLE_VALUES = 2**14
# The whole responses that are kept for forecasts and draws.
FIELD_BYTES = 64 * _MIB
# Where the grids are ours to choose, predictors are binned beyond so many samples, and predictors
# by cell beyond so many values of the response.
UNBINNED_SAMPLES = 30_000
UNBINNED_VALUES = 2**17
# What stands in for all: the cells that show what errors have in common, the errors behind a
# prediction limit, the samples that tune a kernel average, and the values that tune a term by cell.
SAMPLED_CELLS = 256
QUANTILE_ERRORS = 1000
SCORED_SAMPLES = 2000
STAND_IN_VALUES = 48_000
# The default rule narrows the Gram factor to about this many values, in 4 to 32 columns. Beyond so
# many pairs of correlated samples, an even spread of them stands for all.
NARROWED_VALUES = 2**14
CORRELATED_PAIRS = 2**16
# Cross-validation on the user's folds bins the predictors of a longer record.
EXACT_CV_SAMPLES = 100_000
