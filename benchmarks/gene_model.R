# Run the edgeR and limma baselines of gene_model.py.
# Usage: Rscript gene_model.R COMMAND DIRECTORY. The matrices in DIRECTORY are headerless TSV files,
# and the result is written to DIRECTORY/output.tsv.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(edgeR))

read_matrix <- function(name) {
  path <- file.path(arguments[2], paste0(name, ".tsv"))
  unname(as.matrix(read.delim(path, header = FALSE, colClasses = "numeric")))
}

# Each test has a design whose leading columns span its null hypothesis. All designs span the same
# space, so one estimate of the dispersions serves them all.
map_tests <- function(compute_p_values) {
  null_ranks <- read_matrix("null_ranks")
  sapply(seq_along(null_ranks), function(index) {
    design <- read_matrix(paste0("design", index))
    compute_p_values(design, (null_ranks[index] + 1):ncol(design))
  })
}

estimate_dispersions <- function(counts, design) {
  estimateDisp(calcNormFactors(DGEList(counts)), design)
}

test_edger <- function() {
  data <- estimate_dispersions(read_matrix("values"), read_matrix("design1"))
  map_tests(function(design, tested) glmQLFTest(glmQLFit(data, design), tested)$table$PValue)
}

test_limma <- function(values, trend) {
  map_tests(function(design, tested) {
    eBayes(lmFit(values, design), trend = trend)[, tested]$F.p.value
  })
}

test_voom <- function() {
  data <- calcNormFactors(DGEList(read_matrix("values")))
  test_limma(voom(data, read_matrix("design1")), trend = FALSE)
}

estimate_edger_contrasts <- function() {
  fit <- glmFit(
    read_matrix("values"), read_matrix("design"),
    dispersion = drop(read_matrix("dispersions")), offset = drop(read_matrix("offsets")),
    weights = read_matrix("weights"), prior.count = 0.125
  )
  fit$coefficients %*% t(read_matrix("contrasts")) / log(2)
}

estimate_limma_contrasts <- function() {
  fit <- lmFit(read_matrix("values"), read_matrix("design"), weights = read_matrix("weights"))
  fit$coefficients %*% t(read_matrix("contrasts"))
}

# Returns the seconds of edgeR and of voom, without reading and normalising.
time_baselines <- function() {
  data <- calcNormFactors(DGEList(read_matrix("values")))
  design <- read_matrix("design1")
  tested <- (drop(read_matrix("null_ranks")) + 1):ncol(design)
  edger <- system.time(glmQLFTest(glmQLFit(estimateDisp(data, design), design), tested))
  limma <- replicate(3, system.time(eBayes(lmFit(voom(data, design), design)))[["elapsed"]])
  c(edger[["elapsed"]], min(limma))
}

output <- switch(arguments[1],
  edger = test_edger(),
  limma_trend = test_limma(read_matrix("values"), trend = TRUE),
  voom = test_voom(),
  edger_contrasts = estimate_edger_contrasts(),
  limma_contrasts = estimate_limma_contrasts(),
  speed = time_baselines(),
  stop("Unknown command: ", arguments[1])
)
write.table(
  output, file.path(arguments[2], "output.tsv"),
  sep = "\t", na = "nan", row.names = FALSE, col.names = FALSE
)
