# One bam for each cell. Arguments: a folder of float64 files, the number of cells, then each
# predictor's kind. X is (cells, samples, predictors) and Y is (cells, samples), in C order.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
path <- function(name) file.path(arguments[1], name)
read <- function(name) readBin(path(name), "double", file.size(path(name)) / 8)
cells <- as.integer(arguments[2])
kinds <- arguments[-(1:2)]
names <- paste0("x", seq_along(kinds))
held_out <- read("held_out") > 0
Y <- matrix(read("Y"), ncol = cells)
X <- array(read("X"), c(length(kinds), nrow(Y), cells))

k <- min(20, length(unique(c(X[kinds == "year", , 1]))))
forms <- c(smooth = "s(%s, bs='cr')", year = "s(%s, bs='cc', k=k)", linear = "%s", categorical = "%s")
formula <- reformulate(sprintf(forms[kinds], names), "y")
knots <- setNames(rep(list(c(0, 1)), sum(kinds == "year")), names[kinds == "year"])

seconds <- 0
predictions <- sapply(seq_len(cells), function(cell) {
  data <- setNames(as.data.frame(t(matrix(X[, , cell], length(kinds)))), names)
  data[kinds == "categorical"] <- lapply(data[kinds == "categorical"], factor)
  data$y <- Y[, cell]
  time <- system.time(
    model <- bam(formula, data = data[!held_out, ], knots = knots, discrete = TRUE),
    gcFirst = FALSE
  )
  seconds <<- seconds + time[["user.self"]] + time[["sys.self"]]
  predict(model, data[held_out, ], discrete = FALSE)
})
writeBin(as.vector(predictions), path("predictions"))
writeBin(seconds, path("seconds"))
