# Principal components of the response, then one additive model for each score.
# benchmarks/peers.py writes the inputs and reads the outputs.
#
# Usage: Rscript mgcv.R FOLDER gam|bam COMPONENTS KIND...
# COMPONENTS is their number, or 0 for as many as hold 99.5% of the variance, up to 30.

suppressPackageStartupMessages(library(mgcv))

arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
engine <- arguments[2]
components <- as.integer(arguments[3])
kinds <- arguments[-(1:3)]

read_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
X <- as.data.frame(matrix(read_doubles("X"), ncol = length(kinds), byrow = TRUE))
X[kinds == "categorical"] <- lapply(X[kinds == "categorical"], factor)
Y <- matrix(read_doubles("Y"), nrow = nrow(X), byrow = TRUE)
held_out <- matrix(read_doubles("held_out") > 0, nrow = nrow(X))

periodic <- kinds %in% c("year", "day")
knots <- lapply(X[periodic], function(x) c(0, 1))

term <- function(name, kind, values) {
  distinct <- length(unique(values))
  switch(kind,
    smooth = sprintf("s(%s, k = %d)", name, min(10, distinct)),
    year = ,
    day = sprintf("s(%s, bs = 'cc', k = %d)", name, min(20, distinct)),
    name
  )
}

fit_split <- function(X, Y) {
  centre <- colMeans(Y)
  centred <- sweep(Y, 2, centre)
  pca <- svd(centred, nu = 0)
  enough <- which(cumsum(pca$d^2) >= 0.995 * sum(pca$d^2))[1]
  count <- if (components > 0) components else min(30, enough)
  modes <- pca$v[, seq_len(count), drop = FALSE]
  scores <- centred %*% modes
  formula <- reformulate(mapply(term, names(X), kinds, X), "score")
  models <- lapply(seq_len(count), function(k) {
    data <- cbind(X, score = scores[, k])
    if (engine == "bam") {
      bam(formula, data = data, knots = knots, discrete = TRUE)
    } else {
      gam(formula, data = data, knots = knots, method = "REML")
    }
  })
  list(centre = centre, modes = modes, models = models)
}

# R compiles and loads much of mgcv on first use, which is start-up and not part of a fit.
invisible(gam(mpg ~ s(wt), data = mtcars, method = "REML"))

predictions <- file("predictions", "wb")
seconds <- numeric()
for (split in seq_len(ncol(held_out))) {
  test <- held_out[, split]
  X_train <- X[!test, , drop = FALSE]
  Y_train <- Y[!test, , drop = FALSE]
  clock <- system.time(fit <- fit_split(X_train, Y_train), gcFirst = split == 1)
  seconds[split] <- clock[["user.self"]] + clock[["sys.self"]]
  scores <- do.call(cbind, lapply(fit$models, predict, newdata = X[test, , drop = FALSE]))
  writeBin(as.vector(fit$modes %*% t(scores) + fit$centre), predictions)
}
close(predictions)
writeBin(seconds, "seconds")
