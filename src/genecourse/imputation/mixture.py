"""The default imputation method: the average of an ensemble of multivariate t mixtures."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from genecourse.arrays import Bools, Floats, Floats32, Ints
from genecourse.imputation.censoring import CensoringModel, fit_censoring_model
from genecourse.imputation.gaussian import Batch, generate_batches, multiply_stacked
from genecourse.imputation.missingness import (
    SwitchOffModel,
    find_runs,
    find_switch_off_timepoints,
    has_detection_limit,
)
from genecourse.imputation.mixture_em import (
    MAX_LEADING_AXES,
    Components,
    Membership,
    OuterProducts,
    compute_expected_products,
    fit_components,
    initialise_membership,
    pack_lanes,
)
from genecourse.imputation.mixture_kernels import LANES, MINOR_PRECISION, add_residual_moments
from genecourse.imputation.pooled_model import (
    Estimate,
    PooledFit,
    PooledModel,
    fit_pooled_model,
    select_shrinkage,
)
from genecourse.imputation.transforms import Standardiser
from genecourse.runtime.hashing import Hashes, compute_splitmix64_hashes
from genecourse.runtime.resources import map_in_parallel, split_range, track_progress

# More training genes do not improve the model. All genes are imputed.
_MAX_TRAINING_GENES = 20_000
# Tables with more samples use the pooled model alone.
_MAX_MIXTURE_SAMPLES = 400
_MAX_BATCH_GENES = 512
_CHUNK_CELLS = 2**20
# Each group of mixtures is initialised on whitened values times this power of the eigenvalues:
# 0 is the whitened metric, and 0.5 the Euclidean metric of the values.
_EIGENVALUE_POWERS = (0.1, 0.2, 0.0, 0.35)
# The cost per component is cubic in a gene's missing count, so each group has a limit on it.
_MAX_MISSING_BY_GROUP = (64, 32, 16, 16)


class MixtureGroup(NamedTuple):
    """Mixtures that were trained together, converted to sample coordinates for prediction.

    Attributes
    ----------
    gradient_maps : ndarray of shape (n_mixtures, n_samples, n_leading_axes + 1, LANES)
        Maps a gene's (leading axes, 1) to the gradient of half its squared distance.
    precisions : ndarray of shape (n_mixtures, n_samples * (n_samples + 1) / 2, LANES)
        The packed lower triangle of each precision matrix. It is float64 because two missing
        values may be collinear.
    forms, coefficients, weights : ndarray
        See `Components`.
    """

    gradient_maps: Floats32
    precisions: Floats
    forms: Floats32
    coefficients: Floats32
    weights: Floats32

    @classmethod
    def from_components(cls, components: Components, pooled: PooledModel) -> Self:
        """Convert `components` from the whitened coordinates of `pooled`."""
        leading, minor = np.hsplit(pooled.whitening, [MAX_LEADING_AXES])
        sample_count, axis_count = leading.shape
        intercepts = -multiply_stacked(components.precisions, components.means)[:, None]
        affine_maps = np.concatenate([components.precisions, intercepts], axis=1)
        gradient_maps = pack_lanes(
            np.tensordot(leading, affine_maps, 1), components.lane_components
        )
        minor_gram = minor @ minor.T
        minor_precisions = components.coefficients[MINOR_PRECISION].reshape(-1, 1, LANES)
        precisions = np.empty((len(gradient_maps), sample_count * (sample_count + 1) // 2, LANES))
        for sample in range(sample_count):
            start = sample * (sample + 1) // 2
            row = precisions[:, start : start + sample + 1]
            np.matmul(leading[: sample + 1], gradient_maps[:, sample, :axis_count], out=row)
            if minor.size:
                row += minor_gram[sample, : sample + 1, None] * minor_precisions
        return cls(
            gradient_maps.astype(np.float32),
            precisions,
            components.forms,
            components.coefficients,
            components.weights,
        )


@dataclass(frozen=True)
class MixtureModel:
    """The fitted ensemble.

    Attributes
    ----------
    standardiser : Standardiser
    pooled : PooledModel
    groups : list of MixtureGroup
    variance_inflation : float
        The factor that calibrates the predicted variances.
    censoring : CensoringModel or None
        None if the values are assumed to be missing at random.
    training_hashes : ndarray of shape (n_training_genes,)
        The sorted row hashes of the training genes.
    training_values : ndarray of shape (n_training_genes, n_samples)
        Their standardised and imputed values.
    """

    standardiser: Standardiser
    pooled: PooledModel
    groups: list[MixtureGroup]
    variance_inflation: float
    censoring: CensoringModel | None
    training_hashes: Hashes
    training_values: Floats

    def impute_rows(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the imputed values of `rows` in row-major order, and their standard errors."""
        results = []
        with track_progress("Imputing missing values", len(rows)) as advance:
            for start, stop in split_range(len(rows), _CHUNK_CELLS // rows.shape[1]):
                results.append(self._impute_chunk(rows[start:stop]))
                advance(stop - start)
        imputed, standard_errors = np.hstack(results)
        return imputed, standard_errors

    def draw_noise(self, missing: Bools, draw_count: int, rng: np.random.Generator) -> Floats:
        """Draw unit-variance noise, correlated within each gene: missing cells × draws."""
        row_ends = np.count_nonzero(missing, axis=1).cumsum()
        noise = rng.standard_normal((row_ends[-1], draw_count))

        def correlate_batch(batch: Batch) -> None:
            cells = row_ends[batch.rows, None] + np.arange(-len(batch.columns), 0)
            factors = self.pooled.compute_cholesky_factors(batch, np.ones(batch.columns.shape))
            noise[cells] = factors @ noise[cells]

        map_in_parallel(correlate_batch, generate_batches(missing))
        return noise

    def _impute_chunk(self, rows: Floats) -> Floats:
        """Return the imputed values and their standard errors: 2 × missing cells."""
        z_scores, origins, units = self.standardiser.transform(rows)
        estimate, missing = (
            self._estimate_rows(z_scores, compute_splitmix64_hashes(rows)),
            np.isnan(rows),
        )
        units = units[missing]
        imputed = estimate.values[missing] * units + origins[missing]
        return np.array([imputed, np.sqrt(estimate.variances[missing]) * units])

    def _estimate_rows(self, z_scores: Floats, hashes: Hashes) -> Estimate:
        missing = np.isnan(z_scores)
        training_indices = np.searchsorted(self.training_hashes, hashes)
        training_indices = training_indices.clip(max=len(self.training_hashes) - 1)
        is_new = self.training_hashes[training_indices] != hashes
        training_indices[is_new] = -1
        initial = Estimate(self.training_values[training_indices], np.zeros(z_scores.shape))
        initial.values[is_new] = self.pooled.estimate_rows(z_scores[is_new]).values
        batches = list(generate_batches(missing, _MAX_BATCH_GENES))
        estimate = _average_predictions(
            self.groups, self.pooled, initial, batches, training_indices
        )
        estimate.variances[:] *= self.variance_inflation
        if self.censoring:
            self.censoring.adjust_estimate(self.pooled, estimate, missing)
        return estimate


def fit_mixture(values: Floats, censored: bool | None, replicates: Bools | None) -> MixtureModel:
    """Fit the ensemble. The result is independent of the order of the genes.

    Parameters
    ----------
    values : ndarray of shape (n_genes, n_samples)
        The scaled values, without empty genes or samples.
    censored : bool or None
        Whether all missing values are censored, or none. None tests the data for a limit.
    replicates : ndarray of bool, shape (n_samples, n_samples), or None
        The pairs of replicate samples, if the design is known.
    """
    hashes = compute_splitmix64_hashes(values)
    order = np.argsort(hashes)
    subsample = values[order[:: len(values) // _MAX_TRAINING_GENES + 1]]
    runs = find_runs(np.isnan(subsample), replicates)
    timepoints = find_switch_off_timepoints(subsample, runs, replicates)
    value_dependent = censored or (censored is None and has_detection_limit(subsample, runs))

    unique_rows = order[np.r_[True, np.diff(hashes[order]) > 0]]
    training_rows = _select_training_rows(values, unique_rows)
    standardiser = Standardiser.fit(values[training_rows])
    z_scores = standardiser.transform(values[training_rows])[0]
    missing = np.isnan(z_scores)
    shrinkage, variance_inflation = select_shrinkage(z_scores)
    fit, censoring = fit_pooled_model(z_scores, shrinkage), None
    if value_dependent or (censored is None and timepoints.any()):
        switch_off = SwitchOffModel(timepoints, np.zeros(timepoints.shape[1]), value_dependent)
        censoring, fit = fit_censoring_model(
            z_scores, fit, runs, replicates, switch_off, all_censored=bool(censored)
        )
    # With many missing values, training benefits from better estimates than the pooled model's.
    reimpute = not censoring and bool(missing.mean() > 0.08)
    groups, training_values = _fit_groups(fit, missing, reimpute)
    return MixtureModel(
        standardiser=standardiser,
        pooled=fit.model,
        groups=groups,
        variance_inflation=variance_inflation,
        censoring=censoring,
        training_hashes=hashes[training_rows],
        training_values=training_values,
    )


def _select_training_rows(values: Floats, unique_rows: Ints) -> Ints:
    """Select the first `unique_rows`, a random sample by hash, plus more for sparse samples.

    Most constant genes are excluded, because a t distribution collapses onto many equal points.
    """
    observed = ~np.isnan(values)[unique_rows]
    constant = (np.nanmin(values, axis=1) == np.nanmax(values, axis=1))[unique_rows]
    constant[constant] = observed[constant].sum(axis=1) > 2
    selected = ~constant | (constant.cumsum() <= 20 + np.count_nonzero(~constant) // 20)
    selected &= selected.cumsum() <= _MAX_TRAINING_GENES
    for column in np.flatnonzero(observed[selected].sum(axis=0) < 100):
        selected[np.flatnonzero(observed[:, column])[:100]] = True
    return unique_rows[selected]


def _fit_groups(
    fit: PooledFit, missing: Bools, reimpute: bool
) -> tuple[list[MixtureGroup], Floats]:
    """Return the fitted mixtures and the imputed values on which they were last trained.

    If `reimpute`, two groups are first trained briefly to update those values.
    """
    pooled, estimate = fit.model, fit.estimate
    gene_count, sample_count = missing.shape
    if sample_count > _MAX_MIXTURE_SAMPLES:
        return [], estimate.values
    component_count = int(np.clip(0.6 * gene_count**0.5, 1, LANES))
    # A mixture costs more in a large table, and EM converges faster in more dimensions.
    mixture_count = 1 if sample_count > 48 else 2 if missing.size > 200_000 else 3
    iteration_count = 6 if sample_count <= 24 else 4 if sample_count <= 48 else 3
    batches = list(generate_batches(missing, _MAX_BATCH_GENES))
    whitened = pooled.whiten_rows(estimate.values)

    def initialise_group(group: int) -> Membership:
        points = whitened * pooled.eigenvalues ** _EIGENVALUE_POWERS[group]
        rng = np.random.default_rng(group)
        return initialise_membership(points, fit.weights, mixture_count, component_count, rng)

    memberships = map_in_parallel(initialise_group, range(len(_EIGENVALUE_POWERS)))
    if reimpute:
        groups = _train_groups(pooled, estimate, batches, memberships[:2], iteration_count=2)
        estimate = _average_predictions(groups, pooled, estimate, batches, np.arange(gene_count))
        iteration_count = max(iteration_count - 2, 2)
    return _train_groups(pooled, estimate, batches, memberships, iteration_count), estimate.values


def _train_groups(
    pooled: PooledModel,
    estimate: Estimate,
    batches: list[Batch],
    memberships: list[Membership],
    iteration_count: int,
) -> list[MixtureGroup]:
    """Run EM on `estimate` from each of `memberships`, which are updated in place."""
    products = compute_expected_products(pooled, estimate, batches)

    def train_group(membership: Membership) -> MixtureGroup:
        components = fit_components(pooled, products, membership, iteration_count)
        return MixtureGroup.from_components(components, pooled)

    return map_in_parallel(train_group, memberships)


def _average_predictions(
    groups: list[MixtureGroup],
    pooled: PooledModel,
    initial: Estimate,
    batches: list[Batch],
    training_indices: Ints,
) -> Estimate:
    """Average the predictions of all mixtures for the missing cells in `batches`.

    For the leave-one-out correction, a training gene must have its training values in `initial`.
    """
    estimate = Estimate(initial.values.copy(), initial.variances.copy())

    def predict_batch(batch: Batch) -> None:
        genes = initial.values[batch.rows]
        local_batch = Batch(np.arange(len(genes)), batch.columns)
        group_count = sum(len(batch.columns) <= limit for limit in _MAX_MISSING_BY_GROUP)
        if applicable_groups := groups[:group_count]:
            genes = pooled.shrink_outliers(genes, batch.columns)
            means, mean_squares = compute_residual_moments(
                applicable_groups, pooled, genes, batch.columns, training_indices[batch.rows]
            )
            estimate.values[batch] = genes[local_batch] - means
            estimate.variances[batch] = np.maximum(mean_squares - means**2, 1e-12)
        else:
            pooled_estimate = Estimate(genes, np.zeros(genes.shape))
            pooled.update_estimate(pooled_estimate, [local_batch])
            estimate.values[batch] = pooled_estimate.values[local_batch]
            estimate.variances[batch] = pooled_estimate.variances[local_batch]

    map_in_parallel(predict_batch, batches)
    return estimate


def compute_residual_moments(
    groups: list[MixtureGroup],
    pooled: PooledModel,
    genes: Floats,
    columns: Ints,
    training_indices: Ints,
) -> Floats:
    """Return the mean and mean square, over all mixtures, of current minus true value.

    `columns` is missing × genes, and the result 2 × missing × genes.
    """
    missing_count, gene_count = columns.shape
    rows, whitened = np.arange(gene_count), pooled.whiten_rows(genes)
    products = OuterProducts.allocate_zeros(*genes.shape)
    products.add_vectors(rows, whitened[:, None], intercept=1)
    leading = np.column_stack([whitened[:, :MAX_LEADING_AXES], np.ones(gene_count)])
    leading = leading.astype(np.float32)
    minor_gradients = whitened[:, MAX_LEADING_AXES:] @ pooled.whitening[:, MAX_LEADING_AXES:].T
    minor_gradients = minor_gradients[rows, columns].astype(np.float32)
    moments = np.zeros((2, missing_count, gene_count))
    workspace = np.empty((missing_count + 2, missing_count, LANES))
    for group in groups:
        add_residual_moments(
            leading, products.minor_squares, minor_gradients,
            products.compute_distances(group.forms), columns, training_indices, group.gradient_maps,
            group.precisions, group.coefficients, group.weights, genes.shape[1], moments, workspace,
        )  # fmt: skip
    return moments / sum(len(group.gradient_maps) for group in groups)
