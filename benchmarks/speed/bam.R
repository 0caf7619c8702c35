# One bam(discrete=TRUE) for each column of Y. benchmarks/speed/large.py writes and reads the files.
#
# Usage: Rscript bam.R FOLDER FORMULA KNOTS

suppressPackageStartupMessages(library(mgcv))

arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
X <- read.csv("X", stringsAsFactors = TRUE)
Y <- matrix(readBin("Y", "double", file.size("Y") / 8), nrow = nrow(X), byrow = TRUE)
formula <- as.formula(paste("y ~", arguments[2]))
knots <- eval(str2lang(arguments[3]))

time <- system.time(
  fitted <- apply(Y, 2, function(y) {
    fitted(bam(formula, data = cbind(X, y = y), knots = knots, discrete = TRUE))
  })
)
writeBin(c(time[["user.self"]] + time[["sys.self"]], t(fitted)), "results")
