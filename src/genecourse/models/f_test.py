"""Moderated F tests between nested designs; on deviances, they are quasi-likelihood tests.

With subjects there are two error strata. Effects within subjects are tested against the residual,
and effects between subjects against the variation between them. One error for both would let the
chance offsets of a few subjects pass for a difference between conditions.
"""

from typing import NamedTuple

import numpy as np

from genecourse.arrays import Floats
from genecourse.models.design_matrix import Hypothesis, ModelDesign, compute_rank
from genecourse.models.heavy_tails import compute_inverse_df_excess, estimate_tail_weight
from genecourse.models.observations import compute_abundance
from genecourse.models.pairing import Pairing
from genecourse.models.shape_prior import apply_shape_prior
from genecourse.models.unreplicated import (
    NoiseModel,
    UnreplicatedEvidence,
    fit_noise_model,
    run_unreplicated_tests,
)
from genecourse.stats.glm import GeneFits, Observations, fit_genes
from genecourse.stats.linear_model import (
    SumOfSquares,
    build_residual_maker,
    compute_orthonormal_basis,
)
from genecourse.stats.significance import (
    compute_f_p_values,
    compute_q_values,
    fit_variance_prior,
)

# In standard deviations. Unclipped, one extreme value would pass for a common, brief response.
_RESIDUAL_LIMIT = 2.5


class FTest(NamedTuple):
    """One test, with an entry per gene.

    Attributes
    ----------
    p_value, adjusted_p : ndarray
        NaN if the design cannot test the hypothesis in any gene.
    plain_p : ndarray
        `p_value` without the shape prior.
    signal_fraction : ndarray
        1 - 1/F: the fraction of the tested variation that exceeds the noise.
    unreplicated : UnreplicatedEvidence or None
        None if the design has replicates.
    """

    p_value: Floats
    adjusted_p: Floats
    plain_p: Floats
    signal_fraction: Floats
    unreplicated: UnreplicatedEvidence | None = None


class FTester:
    """The error strata of one set of observations, against which any hypothesis is tested.

    Attributes
    ----------
    full_fit : GeneFits
        From `fit_full_model`.
    error_matrix : ndarray of shape (n_samples, n_columns)
        The columns whose residual is taken for noise.
    prior : VariancePrior
        Of the residual variance.
    within, between : SumOfSquares
        The moderated errors within and between subjects. They are equal without subjects.
    """

    def __init__(
        self,
        observations: Observations,
        log_values: Floats,
        model: ModelDesign,
        pairing: Pairing,
        full_fit: GeneFits,
    ) -> None:
        self.observations, self.model, self.pairing = observations, model, pairing
        self._log_values, self._replicated = log_values, model.replicated
        self.full_fit = full_fit
        self._residuals: dict[bytes, SumOfSquares] = {}
        self.error_matrix = np.hstack([model.build_error_model(), pairing.nuisance])
        self._noise_models: dict[bytes, NoiseModel] = {}
        # A ratio is a response, not an abundance, so it must not set its own yardstick.
        has_levels = self._replicated or not model.against_zero
        self.abundance = compute_abundance(observations) * has_levels
        if self._replicated:
            error = full_fit.residual
            self.prior = fit_variance_prior(error, self.abundance)
        else:
            self._spline_error = self._fit_residuals(model.build_effects(model.time_bases[-1]))
            noise = self._fit_noise(model.build_null("time", model.time_bases[0]))
            error, self.prior = noise.error, noise.prior
            if noise.response_matrix is not None:
                self.error_matrix = noise.response_matrix
        self.within = self.between = self.prior.moderate_error(error)
        full = np.hstack([model.effects, pairing.nuisance])
        self._error_leverages, self._tail_weight = np.diag(build_residual_maker(full)), 0.0
        if self._replicated and observations.dispersions is None:
            self._tail_weight = estimate_tail_weight(log_values, full, self.prior)
        if pairing.subjects.size:
            scatter = self._fit_residuals(model.effects) - error
            self.between = fit_variance_prior(scatter, self.abundance).moderate_error(scatter)

    def run_test(self, hypothesis: Hypothesis, shape_prior: bool, counted_genes: int) -> FTest:
        """Test `hypothesis` in every gene, and adjust the p-values of the first `counted_genes`.

        `shape_prior` raises the power with the shapes that responders share.
        """
        model, subjects = self.model, self.pairing.subjects
        null = model.build_null(hypothesis, model.time_bases[0])
        nuisance = self.pairing.nuisance
        df = compute_rank(model.effects, nuisance) - compute_rank(null, nuisance)
        shape_prior &= self._replicated and df > 1
        null_fits = fit_genes(
            self.observations,
            np.hstack([null, nuisance]),
            added_columns=model.effects if shape_prior else None,
            residual_limits=_RESIDUAL_LIMIT * np.sqrt(self.within.mean_square),
        )
        effect = null_fits.residual - self.full_fit.residual
        components = [_compute_p_values(effect, self._get_error(model.effects, null))]
        shaped = components[0]
        if shape_prior:
            # The other added columns are aliased with the null model.
            columns = np.argsort(-np.count_nonzero(null_fits.added_effects, axis=0))[:df]
            columns, scales = np.sort(columns), np.sqrt(self.prior.variance)
            shaped = apply_shape_prior(
                components[0],
                null_fits.added_effects[:, columns] / scales[:, None],
                effect.df == df,
                precisions=np.sqrt(null_fits.mean_weight) / scales,
                directions=null_fits.clipped_effects[:, columns],
            )
        smooth = effect
        for basis in model.time_bases[1:]:
            smooth_null, smooth_effects = (
                model.build_null(hypothesis, basis),
                model.build_effects(basis),
            )
            smooth = self._fit_residuals(smooth_null, subjects)
            smooth -= self._fit_residuals(smooth_effects, subjects)
            error = self._get_error(smooth_effects, smooth_null)
            components.append(_compute_p_values(smooth, error))
        variance, evidence = self.within.mean_square, None
        if not self._replicated:
            noise = self._fit_noise(null)
            components, evidence = run_unreplicated_tests(effect, smooth, self._spline_error, noise)
            p_value = plain_p = combine_p_values(components)
            variance = np.minimum(
                noise.prior.moderate_error(noise.error).mean_square, noise.prior.variance
            )
        else:
            if subjects.size and (between := self._compute_between_effect(null)).df.any():
                components.append(_compute_p_values(between, self.between))
                scaled = between.total * variance / np.maximum(self.between.mean_square, variance)
                effect = SumOfSquares(effect.total + scaled, effect.df + between.df)
            plain_p = combine_p_values(components)
            p_value = combine_p_values([shaped, *components[1:]])
        if not effect.df.any():
            untestable = np.full(len(p_value), np.nan)
            return FTest(untestable, untestable, untestable, np.zeros(len(p_value)))
        signal_fraction = 1 - variance / np.maximum(effect.mean_square, variance)
        adjusted_p = np.full(len(p_value), np.nan)
        adjusted_p[:counted_genes] = compute_q_values(p_value[:counted_genes])
        return FTest(p_value, adjusted_p, plain_p, signal_fraction, evidence)

    def compute_tail_penalty(self, tested_leverages: Floats) -> Floats:
        """Return what heavy tails add to 1 / df of tests with these leverages per sample."""
        return compute_inverse_df_excess(
            self._tail_weight, tested_leverages, self._error_leverages, self.within.df.mean()
        )

    def _fit_noise(self, null: Floats) -> NoiseModel:
        """Return the noise model of an unreplicated design, for the test against `null`."""
        if (key := null.tobytes()) not in self._noise_models:
            self._noise_models[key] = fit_noise_model(
                self._fit_residuals,
                np.hstack([null, self.pairing.nuisance]),
                self._spline_error,
                self._log_values,
                self.abundance,
            )
        return self._noise_models[key]

    def _get_error(self, effects: Floats, null: Floats) -> SumOfSquares:
        """Return the error within subjects, with the df that the test of `null` may assume."""
        if not self._tail_weight:
            return self.within
        null_diagonal, full_diagonal = (
            np.diag(build_residual_maker(np.hstack([columns, self.pairing.nuisance])))
            for columns in (null, effects)
        )
        df = 1 / (1 / self.within.df + self.compute_tail_penalty(null_diagonal - full_diagonal))
        return SumOfSquares(self.within.mean_square * df, df)

    def _compute_between_effect(self, null: Floats) -> SumOfSquares:
        """Return the sum of squares of the tested effects that subject offsets would absorb."""
        remainder = build_residual_maker(np.hstack([null, self.pairing.nuisance]))
        effects = compute_orthonormal_basis(np.hstack([self.model.effects, self.pairing.blocks]))
        _, singular_values, directions = np.linalg.svd(remainder @ effects, full_matrices=False)
        absorbed = effects @ directions[singular_values < 1e-7].T
        fixed = np.hstack([null, self.pairing.blocks])
        left, singular_values, _ = np.linalg.svd(
            build_residual_maker(fixed) @ absorbed, full_matrices=False
        )
        if not (added := left[:, singular_values > 1e-7]).size:
            return SumOfSquares(*np.zeros((2, len(self.abundance))))
        return self._fit_residuals(null) - self._fit_residuals(null, added)

    def _fit_residuals(self, *columns: Floats) -> SumOfSquares:
        """Fit `columns` beside the blocks. Several hypotheses need the same fits."""
        matrix = np.hstack([*columns, self.pairing.blocks])
        if (key := matrix.tobytes()) not in self._residuals:
            self._residuals[key] = fit_genes(self.observations, matrix).residual
        return self._residuals[key]


def fit_full_model(observations: Observations, model: ModelDesign, pairing: Pairing) -> GeneFits:
    """Fit every effect, block and subject. Without subjects, this also estimates the contrasts."""
    contrasts = np.pad(model.contrasts.matrix, ((0, 0), (0, pairing.nuisance.shape[1])))
    matrix = np.hstack([model.effects, pairing.nuisance])
    return fit_genes(observations, matrix, contrasts=None if pairing.subjects.size else contrasts)


def combine_p_values(components: list[Floats]) -> Floats:
    """Combine tests by Simes's rule, which allows for their shared error. NaN is no test.

    Examples
    --------
    >>> combine_p_values([np.array([0.01, 0.03, np.nan]), np.array([0.5, 0.04, np.nan])])
    array([0.02, 0.04, 1.  ])
    """
    ordered = np.sort(components, axis=0)
    ranks = np.arange(1, len(ordered) + 1)[:, None]
    return np.fmin.reduce(ordered * np.isfinite(ordered).sum(axis=0) / ranks, axis=0, initial=1)


def _compute_p_values(effect: SumOfSquares, error: SumOfSquares) -> Floats:
    return np.where(effect.df > 0, compute_f_p_values(effect, error), np.nan)
