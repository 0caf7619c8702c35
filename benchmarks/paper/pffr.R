# Held-out predictions of refund's function-on-scalar additive model.
# Arguments: a folder with the raw doubles X (n x 2) and Y (n x points), by row, and the number
# of basis functions along the curve. Writes the leave-one-out predictions there, by row.
suppressPackageStartupMessages(library(refund))

arguments <- commandArgs(trailingOnly = TRUE)
read_doubles <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
X <- matrix(read_doubles("X"), ncol = 2, byrow = TRUE)
Y <- matrix(read_doubles("Y"), nrow = nrow(X), byrow = TRUE)
hours <- seq(0, 1, length.out = ncol(Y))
along_curve <- list(bs = "ps", k = as.integer(arguments[2]), m = c(2, 1))

predict_without <- function(row) {
  training <- list(curve = Y[-row, ], a = X[-row, 1], b = X[-row, 2])
  fit <- pffr(
    curve ~ s(a) + s(b), yind = hours, data = training,
    bs.yindex = along_curve, bs.int = along_curve,
    algorithm = "bam", method = "fREML", discrete = TRUE
  )
  as.vector(predict(fit, newdata = list(a = X[row, 1], b = X[row, 2])))
}
predictions <- vapply(seq_len(nrow(Y)), predict_without, hours)
writeBin(as.vector(predictions), file.path(arguments[1], "predictions"))
