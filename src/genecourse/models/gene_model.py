"""Set up the per-gene model of a run: its question, design matrices, pairing and observations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.errors import InputError
from genecourse.imputation.completion import Completion
from genecourse.models.design_matrix import ModelDesign, build_model_design, compute_rank
from genecourse.models.f_test import FTester, fit_full_model
from genecourse.models.observations import find_outlier_counts, model_counts, weight_log_values
from genecourse.models.pairing import Pairing, estimate_pairing
from genecourse.models.question import Question, resolve_question
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.api import NormalisedData
from genecourse.preprocessing.missing_values import ImputedData
from genecourse.stats.glm import Observations, fit_genes
from genecourse.stats.linear_model import ModelMatrix, build_offset_estimator
from genecourse.stats.significance import fit_variance_prior
from genecourse.text import format_names


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneModel:
    """The output of `build_gene_model`. Matrices have one column per used sample.

    Attributes
    ----------
    question : Question
    design : ModelDesign
    pairing : Pairing
    tester : FTester
        Of the genes in `tested_rows`.
    tested_rows : ndarray
        Rows of `NormalisedData`: the analysed genes first, then weakly expressed ones that get a
        p-value but do not count towards the FDR.
    outliers, censored : ndarray of shape (n_analysed, n_used_samples)
        The counts that were omitted, and the missing cells that entered at their upper bound.
    completed_values : ndarray of shape (n_analysed, n_used_samples)
        The log2 values with missing cells imputed, and outliers replaced by their fitted value.
    noise_sd : ndarray of shape (n_analysed,)
        The moderated standard deviation of one log2 value.
    """

    question: Question
    design: ModelDesign
    pairing: Pairing
    tester: FTester
    tested_rows: Ints
    outliers: Bools
    censored: Bools
    completed_values: Floats
    noise_sd: Floats

    @cached_property
    def offset_removal(self) -> Floats:
        """The samples × samples map that subtracts the fitted subject and covariate effects."""
        nuisance = self.pairing.nuisance
        estimator = build_offset_estimator(self.design.effects, nuisance)
        return np.eye(len(nuisance)) - estimator @ nuisance.T

    @cached_property
    def grid_projection(self) -> Floats:
        """The samples × grid points map from log2 values to their least-squares fit."""
        estimator = self.design.grid_rows @ np.linalg.pinv(self.design.effects, rtol=1e-9)
        return self.offset_removal @ estimator.T


def build_gene_model(
    data: NormalisedData, imputed: ImputedData, options: AnalysisOptions
) -> GeneModel:
    """Choose the model that the design and the values support. No imputed value enters it."""
    question = resolve_question(data.model.design, options.profile, options.reference)
    design = build_model_design(
        data.model.design, question.references, data.against_zero, question.profile == "difference"
    )
    rows, completion = np.flatnonzero(imputed.analysed), imputed.completion
    log_values, completed_values = data.values[rows], completion.values
    pairing = estimate_pairing(log_values, design)
    _check_estimable(design, pairing, question)
    outliers, censored = np.zeros((2, *log_values.shape), bool)

    if data.counts is None:
        if completion.censored:
            log_values, censored = _add_censored_values(log_values, completion, data.model)
        has_levels = design.replicated and data.transform.value_type not in ("ratios", "z-scores")
        observations = weight_log_values(
            log_values, design.effects, pairing.nuisance, has_levels and not data.against_zero
        )
        full_fit = fit_full_model(observations, design, pairing)
        tester = FTester(observations, log_values, design, pairing, full_fit)
        noise_sd = np.sqrt(tester.within.mean_square)
    else:
        is_weak = data.low_expression & ~(imputed.analysed | data.sparse | data.decoys)
        is_weak &= np.nansum(data.counts, axis=1) >= max(options.min_count, 1)
        rows = np.concatenate([rows, np.flatnonzero(is_weak)])
        tester, outliers = _fit_counts(data, rows, design, pairing, options.shape_prior)
        outliers = outliers[: len(log_values)]
        noise_sd, completed_values = _fit_log_counts(tester, log_values, completed_values, outliers)
    return GeneModel(
        question=question,
        design=design,
        pairing=pairing,
        tester=tester,
        tested_rows=rows,
        outliers=outliers,
        censored=censored,
        completed_values=completed_values,
        noise_sd=noise_sd,
    )


def _fit_counts(
    data: NormalisedData, rows: Ints, design: ModelDesign, pairing: Pairing, omit_outliers: bool
) -> tuple[FTester, Bools]:
    """Fit the count model to `rows`, and return it with the mask of the omitted counts."""
    assert data.counts is not None
    assert data.sample_quality is not None
    size_factors = data.sample_quality.size_factors[data.columns]
    error_model = np.hstack([design.build_error_model(), pairing.nuisance])
    observations = model_counts(data.counts[rows], size_factors, error_model)
    full_fit = fit_full_model(observations, design, pairing)
    outliers = np.zeros(observations.values.shape, bool)
    if omit_outliers and design.replicated:
        outliers = find_outlier_counts(observations, error_model, full_fit.residual)
    if len(affected := np.flatnonzero(outliers.any(axis=1))):
        observations.weights[outliers] = 0
        refits = fit_full_model(observations.select_genes(affected), design, pairing)
        full_fit.update_genes(affected, refits)
    return FTester(observations, data.values[rows], design, pairing, full_fit), outliers


def _fit_log_counts(
    tester: FTester, log_values: Floats, completed_values: Floats, outliers: Bools
) -> tuple[Floats, Floats]:
    """Return the noise of the log counts that are clustered, and those with outliers refitted."""
    analysed = slice(len(log_values))
    observations = Observations(np.nan_to_num(log_values), tester.observations.weights[analysed])
    matrix = tester.error_matrix
    error = fit_genes(observations, matrix).residual
    prior = fit_variance_prior(error, tester.abundance[analysed], fit_tail=tester.model.replicated)
    if outliers.any():
        rows, columns = np.nonzero(outliers)
        fitted = fit_genes(observations.select_genes(rows), matrix, contrasts=matrix).estimates
        completed_values = completed_values.copy()
        completed_values[rows, columns] = fitted[np.arange(len(rows)), columns]
    return np.sqrt(prior.moderate_error(error).mean_square), completed_values


def _check_estimable(design: ModelDesign, pairing: Pairing, question: Question) -> None:
    """Raise InputError if covariates absorb part of the effect that selects genes."""
    effects = design.effects
    null = design.build_null(question.hypothesis, design.time_bases[0])
    tested_df = compute_rank(effects) - compute_rank(null)
    # A batch that stands for subjects is tested in a stratum of its own.
    covariates = {
        name: columns
        for name, columns in design.covariates.items()
        if compute_rank(pairing.blocks, columns) == compute_rank(pairing.blocks)
    }

    def is_confounded(*columns: Floats) -> bool:
        return compute_rank(effects, *columns) - compute_rank(null, *columns) < tested_df

    if not covariates or not is_confounded(*covariates.values()):
        return
    names = [name for name, columns in covariates.items() if is_confounded(columns)]
    names = names or list(covariates)
    factor = {"difference": "condition", "time": "time"}.get(question.profile, "time or condition")
    raise InputError(
        f"The design cannot be estimated: {format_names(names, max_count=None)} is confounded with "
        f"{factor}, so their effects cannot be separated. To analyse the data without that "
        f'adjustment, pass --ignore "{names[0]}" (and drop it from --batch or --covariate); its '
        "effect is then part of the profiles."
    )


def _add_censored_values(
    observed: Floats, completion: Completion, model: ModelMatrix
) -> tuple[Floats, Bools]:
    """Add one value for each point at which a gene is undetected, and return the mask of those.

    That value is the upper bound of the 95% interval, if it is below all the gene's observed
    values. It is added to the gene's most complete series, because a paired replicate is compared
    only with itself.
    """
    upper_bounds, values = completion.interval(0.95)[1], observed.copy()
    minima = np.nanmin(observed, axis=1)
    same_series = np.equal.outer(model.sample_series, model.sample_series).astype(np.float64)
    series_counts = ~np.isnan(observed) @ same_series
    for samples in map(np.flatnonzero, model.point_indicators.T):
        genes = np.flatnonzero(np.isnan(observed[:, samples]).all(axis=1))
        cells = genes, samples[series_counts[np.ix_(genes, samples)].argmax(axis=1)]
        values[cells] = np.where(upper_bounds[cells] < minima[genes], upper_bounds[cells], np.nan)
    return values, np.isnan(observed) & ~np.isnan(values)
