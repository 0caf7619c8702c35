# One additive model for each draw, or for each principal component of its response.
# benchmarks/truth.py writes the inputs and reads the predictions.
#
# Usage: Rscript truth.R FOLDER DRAWS SAMPLES JOINT KIND...
# JOINT is 1 if the first two predictors interact.

suppressPackageStartupMessages(library(mgcv))

arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
draws <- as.integer(arguments[2])
samples <- as.integer(arguments[3])
kinds <- arguments[-(1:4)]
joint <- sprintf("ti(V1, V2, bs = c('%s', 'cr'))", if (kinds[1] == "periodic") "cc" else "cr")
joint <- joint[arguments[4] == "1"]

read_matrix <- function(name, draw, rows) {
  path <- paste0(name, draw)
  matrix(readBin(path, "double", file.size(path) / 8), nrow = rows, byrow = TRUE)
}

term <- function(name, kind, values) {
  distinct <- length(unique(values))
  switch(kind,
    smooth = sprintf("s(%s, k = %d)", name, min(10, distinct, samples %/% length(kinds) - 1)),
    periodic = sprintf("s(%s, bs = 'cc', k = %d)", name, min(20, distinct))
  )
}

for (draw in seq_len(draws) - 1) {
  everywhere <- as.data.frame(read_matrix("X", draw, 2 * samples))
  X <- everywhere[seq_len(samples), , drop = FALSE]
  Y <- read_matrix("Y", draw, samples)
  w <- read_matrix("weights", draw, samples)[, 1]
  centre <- colMeans(Y)
  centred <- sweep(Y, 2, centre)
  pca <- svd(centred, nu = 0)
  count <- min(30, which(cumsum(pca$d^2) >= 0.995 * sum(pca$d^2))[1])
  modes <- pca$v[, seq_len(count), drop = FALSE]
  formula <- reformulate(c(mapply(term, names(X), kinds, X), joint), "score")
  knots <- lapply(X[kinds == "periodic"], function(x) c(0, 1))
  scores <- apply(centred %*% modes, 2, function(score) {
    data <- cbind(X, score = score, w = w)
    predict(gam(formula, data = data, weights = w, knots = knots, method = "REML"), everywhere)
  })
  writeBin(as.vector(modes %*% t(scores) + centre), paste0("predictions", draw))
}
