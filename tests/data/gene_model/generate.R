# Simulate a small experiment, and store the results of edgeR and limma for test_r_reference.py.
# Usage: Rscript generate.R, in this directory. It writes every other file here.
suppressMessages(library(edgeR))
set.seed(14)

write_table <- function(table, name) {
  write.table(table, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}

# The batches are unbalanced, so that no fold change is a plain difference of means.
samples <- expand.grid(replicate = 1:3, time = c(0, 2, 8), condition = c("mock", "drug"))
samples$batch <- strsplit("aababbaabbbaabaabb", "")[[1]]
samples$size_factor <- round(exp(rnorm(18, 0, 0.4)), 3)
sample_names <- sprintf("%s_%dh_%d", samples$condition, samples$time, samples$replicate)
write_table(cbind(sample = sample_names, samples[-1]), "samples")

gene_count <- 400
simulate_effects <- function(fraction, pattern) {
  outer(rnorm(gene_count) * (runif(gene_count) < fraction), pattern)
}
treated <- samples$condition == "drug"
abundance <- rnorm(gene_count, 8, 1.5)
log_means <- abundance + simulate_effects(0.2, samples$time / 8) +
  simulate_effects(0.15, treated * (samples$time > 0)) + simulate_effects(0.1, treated) +
  simulate_effects(1, 0.3 * (samples$batch == "b"))
dispersions <- round(0.02 + 2^-abundance, 4)
gene_scales <- 10 / rchisq(gene_count, 10)
means <- sweep(2^log_means, 2, samples$size_factor, "*")
counts <- matrix(rnbinom(length(means), 1 / (dispersions * gene_scales), mu = means), gene_count)
counts[1:3, treated & samples$time == 8] <- 0 # Only the prior count keeps these finite.
logs <- round(log_means + rnorm(length(means)) * sqrt(3 * dispersions * gene_scales), 2)
logs[cbind(1:40, sample(18, 40, replace = TRUE))] <- NA
colnames(counts) <- colnames(logs) <- sample_names
write_table(counts, "counts")
write_table(logs, "logs")

time <- factor(samples$time)
design <- model.matrix(~ time * samples$condition + samples$batch)
colnames(design) <- c("intercept", "t2", "t8", "drug", "batch", "t2_drug", "t8_drug")
contrasts <- makeContrasts(
  baseline_mock_2 = t2, baseline_mock_8 = t8,
  baseline_drug_2 = t2 + t2_drug, baseline_drug_8 = t8 + t8_drug,
  reference_drug_0 = drug, reference_drug_2 = drug + t2_drug, reference_drug_8 = drug + t8_drug,
  levels = design
)
tests <- list(
  p_value_time = c("t2", "t8", "t2_drug", "t8_drug"),
  p_value_condition = c("drug", "t2_drug", "t8_drug"),
  p_value_interaction = c("t2_drug", "t8_drug")
)

# The fold changes use the given offsets and dispersions, and the p-values edgeR's own estimates.
offsets <- log(1e7 * samples$size_factor)
given <- glmFit(counts, design, dispersions, offset = offsets, prior.count = 0.125)
fit <- glmQLFit(estimateDisp(calcNormFactors(DGEList(counts)), design), design)
p_values <- sapply(tests, function(tested) glmQLFTest(fit, tested)$table$PValue)
fold_changes <- given$coefficients %*% contrasts / log(2)
write_table(cbind(dispersion = dispersions, round(fold_changes, 5), signif(p_values, 4)), "edger")

fit <- eBayes(lmFit(logs, design), trend = TRUE)
p_values <- sapply(tests, function(tested) fit[, tested]$F.p.value)
write_table(cbind(round(fit$coefficients %*% contrasts, 5), signif(p_values, 4)), "limma")

versions <- sapply(c("edgeR", "limma"), function(name) paste(name, packageVersion(name)))
writeLines(c(R.version.string, versions), "versions.txt")
