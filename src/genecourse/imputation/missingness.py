"""Detection and models of the mechanisms by which values are missing not at random.

Run dropout
    A gene is missing from every sample of a run, such as a TMT set. The protein was not selected
    in that run, which is weak evidence of its abundance.
Detection limit
    Low values are missing more often. `censoring` estimates the limit.
Absence
    A gene is not expressed in some samples, and its observed values show no decline. The evidence
    is a pattern of missing values that is too long to be random, or that recurs in other genes.
Switch-off
    A gene is missing from every replicate of a time point (one time in one condition) far more
    often than expected. This implies a detection limit even if no observed value is near it.

A missing value is *informative* if it is not part of a run dropout.
"""

from typing import NamedTuple, Self

import numpy as np

from genecourse.arrays import Bools, Floats
from genecourse.runtime.hashing import compute_splitmix64_hashes

_MIN_RUN_SIZE = 4
# The ratio of genes missing from most of a run to those missing from all of it. A detection limit
# would give a higher ratio.
_MAX_PARTIAL_RATIO = 0.05

# The probability that a gene is absent from a sample of its class's pattern.
_PATTERN_ABSENCE_RATE = 0.95
# The absence rate and the class indices of irregular absence and of patterned absence.
_ABSENCE_TYPES = ((0.5, slice(1, 2)), (_PATTERN_ABSENCE_RATE, slice(2, None)))
_MAX_PATTERNS = 64
_MIN_CLASS_WEIGHT = 1e-3

# Switch-offs require this ratio of observed to expected counts, and this log likelihood ratio.
_MIN_SWITCH_OFF_RATIO = 3
_MIN_LOG_LIKELIHOOD_RATIO = 7
# Abundances are this many within-gene standard deviations from zero. Log ratios are closer.
_MIN_ABUNDANCE_IN_SDS = 3
# A table with this fraction of positive values holds no log ratios.
_MIN_POSITIVE_FRACTION = 0.98

_EM_ITERATIONS = 20
_MIN_LOG_PROBABILITY = -200


def find_runs(missing: Bools, replicates: Bools | None = None) -> Bools:
    """Return a runs × samples mask of the groups of samples that genes drop out of together.

    It has no rows unless over 80% of the samples are in exactly one run.
    """
    sample_count, indicators = missing.shape[1], missing.astype(np.float32)
    intersections = indicators.T @ indicators
    missing_counts = np.diag(intersections)
    jaccard = intersections / (missing_counts + missing_counts[:, None] - intersections).clip(1)
    off_diagonal = np.sort(jaccard, axis=1)[:, : max(sample_count - 1, 1)]
    groups = np.unique(jaccard > (off_diagonal[:, :1] + off_diagonal[:, -1:]) / 2, axis=0)
    sizes, missing_in_group = groups.sum(axis=1), indicators @ groups.T
    partial_counts = ((2 * missing_in_group > sizes) & (missing_in_group < sizes)).sum(axis=0)
    dropout_counts = (missing_in_group == sizes).sum(axis=0)
    max_partial_ratio: Floats | float = _MAX_PARTIAL_RATIO
    if replicates is not None and replicates.any():
        # A group that contains all replicates of its samples is a time or a condition, not a run.
        # Other groups need less evidence.
        max_partial_ratio = 0.5 * (groups @ replicates & ~groups).any(axis=1)
    runs = groups[(sizes >= _MIN_RUN_SIZE) & (partial_counts < max_partial_ratio * dropout_counts)]
    return runs if (runs.sum(axis=0) == 1).mean() > 0.8 else runs[:0]


def find_run_dropouts(missing: Bools, runs: Bools) -> Bools:
    """Mark the cells of each run in which the gene has no observed value."""
    indicators = runs.astype(np.float32)
    return (~missing @ indicators.T == 0) @ indicators > 0


def has_detection_limit(values: Floats, runs: Bools) -> bool:
    """Test whether the genes with the lowest minima have an excess of missing values.

    In log ratios, noisy genes have both extreme values and many missing values, so the reference
    group is the genes with the highest maxima. For positive values, the genes with intermediate
    minima are a second reference group. Run dropouts are excluded.
    """
    # Duplicate genes are adjacent, so unshuffled ties would favour one missingness pattern.
    values = np.random.default_rng(0).permutation(values)
    missing, gene_count = np.isnan(values), len(values)
    dropouts = find_run_dropouts(missing, runs)
    fractions = (missing & ~dropouts).sum(axis=1) / (~dropouts).sum(axis=1)
    if not fractions.any():
        return False
    bounded = values.clip(*np.quantile(values[~missing], [0.01, 0.99]))
    centred = values - np.nansum(bounded, axis=0) / (~missing).sum(axis=0).clip(1)
    by_minimum = fractions[np.argsort(np.nanmin(centred, axis=1), kind="stable")]
    by_maximum = fractions[np.argsort(-np.nanmax(centred, axis=1), kind="stable")]
    is_positive = np.mean(values[~missing] > 0) > _MIN_POSITIVE_FRACTION
    intermediate = [by_minimum[gene_count // 3 : -gene_count // 4]] if is_positive else []
    for tail_fraction in (0.02, 0.1, 0.25):
        tail_size = max(int(tail_fraction * gene_count), min(10, gene_count // 4), 1)
        references = [by_maximum[:tail_size], *intermediate]
        if any(_exceeds_reference(by_minimum[:tail_size], group) for group in references):
            return True
    return False


def _exceeds_reference(fractions: Floats, reference: Floats) -> bool:
    """Test whether `fractions` average over twice `reference`, and 3 standard errors more."""
    if len(reference) < 3:
        return False
    # The square root stabilises the variance of a fraction.
    variance = sum((np.var(group**0.5) + 0.005) / len(group) for group in (fractions, reference))
    difference = np.mean(fractions**0.5) - np.mean(reference**0.5)
    return bool(fractions.mean() > 2 * reference.mean() and difference > 3 * np.sqrt(variance))


class AbsenceModel(NamedTuple):
    """A latent class model of the samples from which genes are absent.

    Class 0 is never absent. Class 1 (irregular) is absent from each sample with probability 0.5.
    Each further class has one pattern of samples.

    Attributes
    ----------
    rates : ndarray of shape (n_classes, n_samples)
        The probability of absence.
    weights : ndarray of shape (n_classes,)
        The prior probability of each class.
    """

    rates: Floats
    weights: Floats

    def compute_posteriors(self, missing: Bools, missing_probabilities: Floats) -> Floats:
        """Return the probabilities of irregular and of patterned absence: 2 × genes × samples.

        `missing_probabilities` holds each cell's probability of being missing without absence.
        """
        likelihoods = _compute_likelihoods(self.rates, missing, missing_probabilities)
        responsibilities = _compute_responsibilities(likelihoods, self.weights)
        posteriors = []
        for rate, classes in _ABSENCE_TYPES:
            in_pattern = responsibilities[:, classes] @ (self.rates[classes] > 0)
            posteriors.append(in_pattern * rate / (rate + (1 - rate) * missing_probabilities))
        return np.array(posteriors) * missing


def fit_absence_model(missing: Bools, missing_probabilities: Floats) -> AbsenceModel:
    """Use the least probable patterns as classes, and keep those that recur more than expected."""
    surprisals = -(np.log(missing_probabilities) * missing).sum(axis=1) * (missing.sum(axis=1) > 1)
    _, first_rows, pattern_indices = np.unique(
        compute_splitmix64_hashes(missing.astype(np.float64)),
        return_index=True,
        return_inverse=True,
    )
    scores = np.bincount(pattern_indices, surprisals) * (np.bincount(pattern_indices) > 1)
    selected = np.argsort(-scores, kind="stable")[: min(_MAX_PATTERNS, np.count_nonzero(scores))]
    base_rates = np.outer([0, 0.5], np.ones(missing.shape[1]))
    rates = np.vstack([base_rates, _PATTERN_ABSENCE_RATE * missing[first_rows[selected]]])
    incomplete = missing.any(axis=1)
    likelihoods = _compute_likelihoods(
        rates, missing[incomplete], missing_probabilities[incomplete]
    )
    weights = np.r_[1, np.full(len(rates) - 1, 0.01)]
    for _ in range(_EM_ITERATIONS):
        responsibilities = _compute_responsibilities(likelihoods, weights)
        counts = responsibilities.sum(axis=0)
        # Each class is penalised, and more so if class 0 often generates its pattern.
        ambiguous_counts = (responsibilities * responsibilities[:, :1]).sum(axis=0)
        weights = (counts - 1 - 2 * np.sqrt(ambiguous_counts)).clip(0) / len(missing)
        weights[1] = max(weights[1], _MIN_CLASS_WEIGHT)
        weights[0] = max(1 - weights[1:].sum(), _MIN_CLASS_WEIGHT)
    return AbsenceModel(rates[weights > 0], weights[weights > 0])


def infer_replicates(precision: Floats) -> Bools:
    """Mark, for each sample, the samples with an unusually high partial correlation with it."""
    scales = np.sqrt(np.diag(precision))
    correlations = np.eye(len(scales)) - precision / np.outer(scales, scales)
    medians = np.median(np.abs(correlations), axis=1, keepdims=True)
    return correlations > np.maximum(0.7 * correlations.max(axis=1, keepdims=True), 3 * medians)


def compute_off_probabilities(
    absence_posteriors: Floats, missing: Bools, replicates: Bools
) -> Floats:
    """Convert `AbsenceModel.compute_posteriors` to each cell's probability that the gene is off.

    A gene is not off where its replicates are observed: that is a run dropout or a random loss.
    """
    irregular, absent = absence_posteriors[0], absence_posteriors.sum(axis=0)
    observed_replicates = (~missing).astype(np.float32) @ replicates.T.astype(np.float32)
    is_dropout = (absent * (observed_replicates > 0)).sum(axis=1) > 0.7 * absent.sum(axis=1)
    mostly_observed = 2 * observed_replicates > replicates.sum(axis=1)
    return (absent - irregular * mostly_observed) * ~is_dropout[:, None]


def _compute_likelihoods(rates: Floats, missing: Bools, missing_probabilities: Floats) -> Floats:
    """Return the likelihood of each gene's pattern in each class, relative to its best class."""
    log_likelihoods = np.zeros((len(missing), len(rates)))
    for rate, classes in _ABSENCE_TYPES:
        log_ratios = np.log(np.where(missing, rate / missing_probabilities, 0) + 1 - rate)
        log_likelihoods[:, classes] = log_ratios @ (rates[classes] > 0).T
    log_likelihoods -= log_likelihoods.max(axis=1, keepdims=True)
    return np.exp(np.maximum(log_likelihoods, _MIN_LOG_PROBABILITY))


def _compute_responsibilities(likelihoods: Floats, weights: Floats) -> Floats:
    joint = likelihoods * weights
    return joint / joint.sum(axis=1, keepdims=True)


class SwitchOffModel(NamedTuple):
    """A model of genes that are off in every replicate of a time point.

    In its methods, `missing_probabilities` holds the probability that an `informative` cell is
    missing if the gene is on, and `random_rate` the part of it that is independent of the value.

    Attributes
    ----------
    timepoints : ndarray of shape (n_samples, n_timepoints)
        The indicator matrix from `find_switch_off_timepoints`.
    off_fractions : ndarray of shape (n_timepoints,)
        The fraction of genes that are off.
    value_dependent : bool
        Whether low values are also missing more often. If not, a missing value is either a
        switch-off or random.
    """

    timepoints: Floats
    off_fractions: Floats
    value_dependent: bool

    def fit(
        self, missing: Bools, informative: Bools, missing_probabilities: Floats, random_rate: float
    ) -> Self:
        """Return a copy with `off_fractions` estimated by EM."""
        undetected, null_probabilities = self._find_undetected(
            missing, informative, missing_probabilities, random_rate
        )
        off_fractions = undetected.mean(axis=0)
        for _ in range(_EM_ITERATIONS):
            posteriors = _compute_off_posteriors(off_fractions, undetected, null_probabilities)
            off_fractions = posteriors.mean(axis=0)
        return self._replace(off_fractions=off_fractions)

    def compute_posteriors(
        self, missing: Bools, informative: Bools, missing_probabilities: Floats, random_rate: float
    ) -> Floats:
        """Return the probability that the gene is off: genes × samples."""
        undetected, null_probabilities = self._find_undetected(
            missing, informative, missing_probabilities, random_rate
        )
        posteriors = _compute_off_posteriors(self.off_fractions, undetected, null_probabilities)
        return posteriors @ self.timepoints.T

    def _find_undetected(
        self, missing: Bools, informative: Bools, missing_probabilities: Floats, random_rate: float
    ) -> tuple[Bools, Floats]:
        """Return whether all replicates are missing, and its probability if the gene is on.

        Both are genes × time points.
        """
        if self.value_dependent:
            log_probabilities = np.log(missing_probabilities)
        else:
            log_probabilities = informative * np.log(random_rate)
        log_products = np.maximum(log_probabilities @ self.timepoints, _MIN_LOG_PROBABILITY)
        return ~missing @ self.timepoints == 0, np.exp(log_products)


def find_switch_off_timepoints(values: Floats, runs: Bools, replicates: Bools | None) -> Floats:
    """Return a samples × time points indicator matrix of the replicated time points.

    It has no columns unless the table shows switch-offs. Genes with run dropouts are excluded. So
    are tables of log ratios, where a faulty spot or reference can remove every replicate.
    """
    no_timepoints = np.zeros((values.shape[1], 0))
    if replicates is None or not replicates.any() or not _are_abundances(values):
        return no_timepoints
    timepoints = np.unique(replicates | np.eye(len(replicates), dtype=bool), axis=0)
    timepoints = timepoints[timepoints.sum(axis=1) > 1]
    missing = np.isnan(values)
    missing = missing[~find_run_dropouts(missing, runs).any(axis=1)]
    counts = np.array([_count_undetected(missing, timepoint) for timepoint in timepoints])
    observed, expected = np.vstack([counts, counts.sum(axis=0)]).T.clip(1e-12)
    log_likelihood_ratios = observed * np.log(observed / expected) - observed + expected
    significant = (observed > _MIN_SWITCH_OFF_RATIO * expected) & (
        log_likelihood_ratios > _MIN_LOG_LIKELIHOOD_RATIO
    )
    return timepoints.T.astype(np.float64) if significant.any() else no_timepoints


def _count_undetected(missing: Bools, timepoint: Bools) -> tuple[float, float]:
    """Return the observed and expected numbers of genes missing from all of `timepoint`.

    Each gene is weighted by its observed fraction of the other samples. Whatever a gene's missing
    rate, random loss is equally likely to spare one replicate and remove another sample instead.
    Low-quality samples have higher rates, estimated from the genes that lack only one replicate.
    """
    inside, outside = missing[:, timepoint], missing[:, ~timepoint]
    if not outside.size:
        return 0, 0
    replicate_count, missing_counts = inside.shape[1], inside.sum(axis=1)
    outside_rates = outside.mean(axis=1)
    complete, one_missing = missing_counts == 0, missing_counts == 1
    complete_count = np.count_nonzero(complete) + 1
    odds = (inside[one_missing].sum(axis=0) + 0.5) / complete_count
    rate_ratio = ((1 - outside_rates[one_missing]).sum() / replicate_count + 1) / (
        outside_rates[complete].sum() + 1
    )
    one_observed = missing_counts == replicate_count - 1
    expected_by_exchange = outside_rates[one_observed].sum() / replicate_count * max(rate_ratio, 1)
    observed = (1 - outside_rates[missing_counts == replicate_count]).sum()
    return observed, max(expected_by_exchange, complete_count * odds.prod())


def _are_abundances(values: Floats) -> bool:
    """Test whether the genes differ in level. Log ratios have a common baseline, usually 0."""
    means, median_sd = np.nanmean(values, axis=1), np.median(np.nanstd(values, axis=1))
    level_sd = np.ptp(np.quantile(means, [0.16, 0.84])) / 2
    return bool(
        level_sd > median_sd and np.median(np.abs(means)) > _MIN_ABUNDANCE_IN_SDS * median_sd
    )


def _compute_off_posteriors(
    off_fractions: Floats, undetected: Bools, null_probabilities: Floats
) -> Floats:
    return undetected * off_fractions / (off_fractions + (1 - off_fractions) * null_probabilities)
