# One bam for each slot of the day, with lagged load. benchmarks/forecasts.py writes the table
# and reads each later row's forecast, and the standard deviation of its slot's errors.
#
# Usage: Rscript forecasts.R TABLE RESULTS

suppressPackageStartupMessages(library(mgcv))

arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
terms <- c(
  sprintf("s(%s, bs = 'cr')", c("temperature", "smoothed3", "smoothed24")),
  "daytype", "after_holiday", "year_end", "daytype:yesterday", "daytype:latest", "last_week",
  if ("season" %in% names(data)) c("s(season, bs = 'cc', k = 20)", "trend")
)

results <- lapply(split(data, data$hour), function(slot) {
  later <- slot[slot$later == 1, ]
  model <- bam(
    reformulate(terms, "demand"), data = slot[slot$later == 0, ], knots = list(season = c(0, 1))
  )
  data.frame(later[c("day", "hour")], forecast = predict(model, later), sd = sqrt(model$sig2))
})
write.csv(do.call(rbind, results), arguments[2], row.names = FALSE)
