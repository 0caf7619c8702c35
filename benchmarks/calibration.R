# mgcv's p-value and 95% pointwise limits for each term of many simulated records.
# benchmarks/calibration.py writes the inputs and reads the outputs.
#
# Usage: Rscript calibration.R FOLDER SAMPLES TERMS

suppressPackageStartupMessages(library(mgcv))

arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
samples <- as.integer(arguments[2])
names <- paste0("x", seq_len(as.integer(arguments[3])))

grid <- readBin("grid", "double", file.size("grid") / 8)
new <- as.data.frame(sapply(names, function(name) grid))
formula <- reformulate(sprintf("s(%s)", names), "y")
width <- length(names) + 1

records <- file("records", "rb")
results <- file("results", "wb")
while (length(values <- readBin(records, "double", samples * width))) {
  data <- setNames(as.data.frame(matrix(values, ncol = width, byrow = TRUE)), c("y", names))
  model <- gam(formula, data = data, method = "REML")
  terms <- predict(model, new, type = "terms", se.fit = TRUE)
  reach <- qnorm(0.975) * terms$se.fit
  by_term <- rbind(summary(model)$s.table[, "p-value"], terms$fit - reach, terms$fit + reach)
  writeBin(as.vector(by_term), results)
}
close(records)
close(results)
