"""Format diagnostics as the notes, reasons and warnings that users read."""

from collections.abc import Sequence

from genecourse.results import diagnostics
from genecourse.text import format_count, format_example_names, format_names

NOISE_SOURCES: dict[diagnostics.NoiseSource, str] = {
    "replicates": "the replicates",
    "adjacent_times": "the variation that follows no smooth or shared time course",
    "other_genes": "the variance of a typical gene",
}

_GROUPING_SCOPES = {"label": "", "series": " and condition", "time": " and time"}

_LOG_NAMES = {"2": "log2", "e": "natural-log", "10": "log10"}


def format_diagnostic(diagnostic: diagnostics.Diagnostic) -> str:
    """Return the message for `diagnostic`: what happened and, where there is one, the fix."""
    match diagnostic:
        case diagnostics.ValuesTransformed(transform, detected):
            flags = "--values or --log-base" if transform.may_be_log10 else "--values"
            hint = f" If that is wrong, pass {flags}." if detected else ""
            return f"The values were treated as {format_transform(transform)}.{hint}"
        case diagnostics.FilledCellsTreatedAsMissing(cell_count, divisor):
            return (
                f"{cell_count:,} cells are exactly 1/{divisor} of their row's next lowest value, "
                "as another tool fills missing cells, so they were treated as missing values."
            )
        case diagnostics.ImpossibleValuesTreatedAsMissing(cell_count, value_type):
            return (
                f"Treated as missing: {format_count(cell_count, 'cell')} outside the possible "
                f"range of the value type ({value_type})."
            )
        case diagnostics.ZScoreInput():
            return (
                "Z-scores do not preserve effect sizes, so there are no fold changes and the test "
                "has less power. Use the original values if you have them, or pass --keep-all for "
                "preselected genes."
            )
        case diagnostics.NoBaselineSample():
            return "The table has no baseline sample, so changes are measured from zero."
        case diagnostics.ZerosTreatedAsMissing(zero_count):
            return (
                f"The {zero_count:,} zeros are far below all other values, so they were treated "
                "as missing values."
            )
        case diagnostics.DecoysExcluded(row_count):
            return (
                f"The {row_count:,} rows marked as decoys or contaminants were excluded (status "
                "not_selected)."
            )
        case diagnostics.GeneListMatched(listed_count, column, unmatched_genes, role):
            location = "ids" if column is None else f'column "{column}"'
            unmatched = (
                f"; not found: {format_example_names(unmatched_genes)}" if unmatched_genes else ""
            )
            return (
                f"{listed_count - len(unmatched_genes):,} of the {listed_count:,} {role} genes "
                f"are in the table's {location}{unmatched}."
            )

        case diagnostics.QuestionAnswered():
            return format_question(diagnostic)
        case diagnostics.SharedBaselines(baselines):
            pairs = [f'"{name}" from "{baseline}"' for name, baseline in baselines.items()]
            return (
                "Conditions without the first time start from the baseline of another: "
                f"{join_with_and(pairs)}."
            )
        case diagnostics.IrregularVisits(spline_column_count, grid_time_count):
            return (
                "The samples do not share their times, so each gene was fitted with a natural "
                f"spline ({spline_column_count - 1} df) and is reported at {grid_time_count} times."
            )
        case diagnostics.PairingEstimated("none", correlation):
            return (
                "Samples with the same replicate label are no more alike than others (correlation "
                f"{correlation:z.2f}), so they were analysed as independent."
            )
        case diagnostics.PairingEstimated(grouping, correlation):
            return (
                f"Samples with the same replicate label{_GROUPING_SCOPES[grouping]} are correlated "
                f"({correlation:.2f}), so they were analysed as one subject."
            )
        case diagnostics.OutlierCountsOmitted(gene_count):
            return (
                f"In {format_count(gene_count, 'gene')}, one count is far from its replicates and "
                "was omitted from the model; see the column outlier_sample."
            )
        case diagnostics.RhythmsFitted(period, time_unit, fdr, rhythmic_counts):
            counts = [
                f"{count:,} in {name}" if name else f"{count:,}"
                for name, count in rhythmic_counts.items()
            ]
            return (
                f"Genes with a rhythm of period {f'{period:g} {time_unit}'.strip()} (FDR ≤ "
                f"{fdr:g}): {join_with_and(counts)}; see rhythms.tsv."
            )
        case diagnostics.NoReplicates(noise_source):
            return (
                "There are no replicates, so noise was estimated from "
                f"{NOISE_SOURCES[noise_source]}. Genes are selected mainly by the size of "
                "their change, twofold by default (see --min-change). A p-value says how unusual "
                "that change is within this series, not whether it would recur in another."
            )
        case diagnostics.SwappedSamples(first_sample, second_sample):
            return (
                f'Samples "{first_sample}" and "{second_sample}" appear to be swapped: each '
                "matches the other's replicates. If they are, correct their labels and run again."
            )
        case diagnostics.PossibleSwap(first_sample, second_sample):
            return (
                f'Samples "{first_sample}" and "{second_sample}" each resemble the other\'s '
                "replicates, but by little, so both were kept. Check whether they were swapped."
            )
        case diagnostics.DyeSwapCorrected(replicates):
            return (
                f"Dye swap: the log ratios of replicate {format_names(replicates, max_count=None)} "
                "mirror the others, and were negated. Up and down refer to the other replicates."
            )
        case diagnostics.OutlierSample(sample, relative_noise):
            return (
                f'Outlier sample: "{sample}" is {relative_noise:.1f} times as far from its '
                "replicates as a typical sample. It may have failed or be mislabelled."
            )
        case diagnostics.NoisySamples(samples):
            return (
                f"Noisy samples, not excluded: {format_names(samples, max_count=None)}. A sample "
                "that is twice as far from its replicates as a typical sample can mask responses. "
                "Check its label, or exclude it with --ignore NAME."
            )
        case diagnostics.FailedSamplesExcluded(samples):
            return (
                f"Excluded samples: {format_names(samples, max_count=None)}. Pass --keep-samples "
                "to use every sample."
            )
        case diagnostics.EmptySamplesExcluded(samples):
            return f"Excluded samples with no values: {format_names(samples, max_count=None)}."

        case diagnostics.SharedResponseRetained(gene_count, log2_range):
            return (
                f"The {gene_count:,} genes change together by {format_fold_range(log2_range)}, "
                "while replicates agree in depth. This was treated as a shared response of "
                "preselected genes, so samples were normalised only against their replicates."
            )
        case diagnostics.SizeFactorsCorrected(log2_range, reference_fraction):
            return (
                "Many genes change in the same direction, which biased the size factors by "
                f"{format_fold_range(log2_range)}. They were corrected on the "
                f"{reference_fraction:.0%} of genes that share one profile, which were taken to be "
                "unchanged."
            )
        case diagnostics.ControlsApplied(kind, used_count, row_count):
            return (
                f"The samples were normalised on the {kind} that are measured in every sample "
                f"({used_count:,} of {row_count:,}). None is clustered (status not_selected)."
            )
        case diagnostics.SpikeInsExcluded(row_count):
            return (
                f"Excluded: {format_count(row_count, 'ERCC spike-in')} (status not_selected). "
                "The normalisation does not depend on them."
            )
        case diagnostics.SampleOffsetsRemoved(log2_range, response_retained):
            response = " The remaining common trend was retained as a shared response."
            return (
                f"The samples differ up to {2**log2_range:.1f}-fold in overall level, which was "
                "treated as sequencing depth or loading and removed."
                f"{response if response_retained else ''} Pass --values log to disable this."
            )

        case diagnostics.ListedGenesTooSparse():
            return (
                "Every listed gene has too many missing values (see --max-missing), so there is "
                "nothing to cluster."
            )
        case diagnostics.OnlyOtherChanges(question, other_count, uncertain_count):
            uncertain = f" ({uncertain_count:,} are uncertain)" if uncertain_count else ""
            if question.profile == "time":
                return (
                    f"No gene changes significantly over time{uncertain}, so there are no "
                    f"clusters. {other_count:,} differ between conditions (constant_difference); "
                    "pass --profile difference with --reference NAME to cluster those."
                )
            return (
                f"No gene differs significantly from {_format_references(question)}{uncertain}, "
                f"so there are no clusters. {other_count:,} genes change over time in all "
                "conditions alike (shared_response); pass --profile time to cluster changes over "
                "time."
            )
        case diagnostics.OnlyDiscordantGenes(discordant_count):
            return (
                f"The replicates are discordant in {discordant_count:,} genes, and no other gene "
                "changes significantly. Check the sample labels, or pass --keep-all to cluster "
                "all genes."
            )
        case diagnostics.OnlyUncertainGenes(uncertain_count, tested_count, replicated):
            cause = "the replicates vary too much" if replicated else "there are no replicates"
            return (
                f"No significant change: {uncertain_count:,} of the {tested_count:,} genes tested "
                f"appear to change twofold or more, but {cause} to distinguish that from noise. "
                "The evidence is too weak for clustering; pass --keep-all to cluster all genes."
            )
        case diagnostics.TooFewSignificantGenes(significant_count, tested_count):
            return (
                f"No significant change beyond chance: {significant_count} of {tested_count:,} "
                "genes pass the test, but marginally or by a small change, as noise can. Pass "
                "--keep-all to cluster all genes."
            )
        case diagnostics.NoSignificantGenes(tested_count, fdr, min_change, value_type):
            return (
                f"No significant change: none of the {tested_count:,} genes tested changes "
                f"{format_min_change(min_change, value_type)} or more at FDR ≤ {fdr:g}, so there "
                "are no clusters. Pass --keep-all to cluster all genes."
            )

        case diagnostics.GeneSetsMatched() as matched:
            return (
                f"{matched.matched_count:,} of the {matched.background_count:,} measured genes "
                f'are in the gene sets, by the column "{matched.column}". '
                f"{matched.tested_set_count:,} of {matched.set_count:,} sets have at least "
                f"{matched.min_set_size} of them and were tested."
            )
        case diagnostics.FewGenesMatched(table_genes, set_genes):
            return (
                "Few genes matched the gene sets. The table has identifiers such as "
                f"{format_example_names(table_genes)}, and the sets have "
                f"{format_example_names(set_genes)}. Use sets for the same species and identifier "
                "type, add a column of such identifiers to the table, or choose the column with "
                "--match-on."
            )
    raise NotImplementedError(f"{type(diagnostic).__name__} has no message.")


def format_question(question: diagnostics.QuestionAnswered | None) -> str:
    """State in one line which question a run answers, and how to ask the other."""
    if question is None:
        return "Question: which genes change over time?"
    references, lacking = _format_references(question), question.unmatched_times
    if question.profile == "difference":
        omitted = f" Not compared, because the reference lacks them: times {lacking}."
        return (
            f"Question: which genes differ from {references} at some time?"
            f"{omitted if lacking else ''} For changes over time instead, pass --profile time."
        )
    if question.profile == "joint":
        return (
            "Question: which genes differ between any times or conditions? To separate the two, "
            "pass --profile time or --profile difference."
        )
    if not question.references:
        other = "For differences between conditions instead, pass --reference NAME."
    elif not lacking:
        other = f"For differences from {references} instead, pass --profile difference."
    else:
        other = f"Differences were not clustered, because {references} lacks the times {lacking}"
        other += "; --profile difference uses the others." if question.has_common_times else "."
    return f"Question: which genes change over time in some condition? {other}"


def format_value_label(
    value_type: str, against_zero: bool, scaling: str, references: Sequence[str] = ()
) -> str:
    """Name the scale of the profiles, which are differences if there are `references`."""
    if references:
        reference = references[0] if len(references) == 1 else "the reference"
        quantity = "difference in z-score" if value_type == "z-scores" else "log2 fold change"
        suffixes = {"z-score": ", scaled", "centre": ", centred", "first": ", from the first time"}
        return f"{quantity} against {reference}{suffixes.get(scaling, '')}"
    if value_type == "z-scores" and scaling == "first":
        return "change in z-score from the first time"
    if value_type == "z-scores" or scaling == "z-score":
        return "z-score"
    if scaling == "first" and not against_zero:
        return "log2 change from the first time"
    quantity = "log2 ratio" if value_type == "ratios" or against_zero else "log2 expression"
    if value_type == "proportions":
        quantity = "log2 odds"
    return f"{quantity}, centred" if scaling == "centre" else quantity


def _format_references(question: diagnostics.QuestionAnswered) -> str:
    names = sorted(set(question.references.values()))
    listed = format_names(names)
    return listed if len(names) == 1 else f"their reference ({listed})"


def format_transform(transform: diagnostics.Transform) -> str:
    """Name the value type and its transform, as the complement of "The values were"."""
    value_type, pseudocount = transform.value_type, transform.pseudocount
    normalisation = f"normalised on the {transform.controls}" if transform.controls else ""
    if transform.sample_offsets_removed:
        normalisation = "normalised by subtracting an offset per sample"
    log_name = _LOG_NAMES[transform.log_base or "2"]
    if value_type in ("log", "ratios"):
        steps = [] if log_name == "log2" else ["converted to log2"]
        steps += [normalisation] if normalisation else []
        noun = "values" if value_type == "log" else "ratios"
        return f"{log_name} {noun}, {join_with_and(steps) or 'used as given'}"
    if value_type == "z-scores":
        return "z-scores, used as given"
    if value_type == "ct":
        suffix = f" and {normalisation}" if normalisation else ""
        return f"qPCR cycles (Ct), negated to give log2 expression{suffix}"
    if value_type == "proportions":
        return (
            f"proportions, transformed to log2((p + {pseudocount:g}) / (1 − p + {pseudocount:g})), "
            "so that fold changes are odds ratios"
        )
    factors = f"size factors from the {transform.controls}" if normalisation else "size factors"
    if value_type == "counts":
        source = "counts"
        if transform.count_recovery:
            written = f"{log_name}(x + 1) of " if transform.log_base else ""
            method = "" if transform.count_recovery == "exact" else " by their Poisson noise"
            source = f"{written}scaled counts (such as CPM), converted back to counts{method}"
        return f"{source}, divided by {factors} and transformed to log2(count + {pseudocount:g})"
    log = f"log2(value + {pseudocount:g})" if pseudocount else "log2(value)"
    if row_count := transform.pseudocount_row_count:
        log = f"log2(value), or {log} in the {format_count(row_count, 'row')} with a zero"
    if value_type == "linear":
        suffix = f"and {normalisation}" if normalisation else "without size factors"
        return f"linear values, transformed to {log} {suffix}"
    return f"linear intensities, divided by {factors} and transformed to {log}"


def format_fold_range(log2_range: float) -> str:
    """Format a range in log2 units as a fold change.

    >>> format_fold_range(0.58), format_fold_range(10)
    ('1.5-fold', '1,024-fold')
    """
    return f"{2**log2_range:.2g}-fold" if log2_range < 6 else f"{2**log2_range:,.0f}-fold"


def format_min_change(min_change: float, value_type: str) -> str:
    """Format `min_change` as a fold change, or in standard deviations for z-scores."""
    if value_type == "z-scores":
        return f"{min_change:g} standard deviations"
    return f"{2**min_change:.2g}-fold"


def join_with_and(words: Sequence[str]) -> str:
    """Join `words` as an English list.

    >>> join_with_and(["replicate", "batch", "sex"])
    'replicate, batch and sex'
    """
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 2 else words)
