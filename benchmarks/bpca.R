# Impute a matrix with BPCA from pcaMethods, and print the fit time in seconds.
# Usage: Rscript bpca.R INPUT OUTPUT ROWS COMPONENTS, where both files are column-major doubles.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(pcaMethods))
cells <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
cells[is.nan(cells)] <- NA
values <- matrix(cells, nrow = as.integer(arguments[3]))
seconds <- system.time(
  fit <- pca(values, method = "bpca", nPcs = as.integer(arguments[4]), verbose = FALSE)
)[["elapsed"]]
writeBin(as.vector(completeObs(fit)), arguments[2])
cat(seconds)
