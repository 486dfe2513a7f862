"""The profile stage: build what is clustered, and the model of its errors.

Every profile is a linear map of a gene's log2 samples, so its noise follows from theirs.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.design import Design, Timepoints
from genecourse.data.table import TimeCourse
from genecourse.models.replicates import estimate_noise_factor
from genecourse.options import AnalysisOptions
from genecourse.preprocessing.api import NormalisedData
from genecourse.preprocessing.missing_values import ImputedData
from genecourse.preprocessing.scaling import build_centring_matrix, scale_genes
from genecourse.results.messages import format_value_label
from genecourse.results.schema import GeneProfiles, ProfileNoiseModel, Units

if TYPE_CHECKING:
    from genecourse.models.gene_model import GeneModel

_IMPUTATION_DRAW_COUNT = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledProfiles:
    """The output of `build_profiles`, in the input's order of rows.

    Attributes
    ----------
    samples : GeneProfiles
        The scaled samples, with the input's columns.
    clustered : GeneProfiles
        What is clustered. It is `samples` itself unless conditions are centred separately or
        subtracted, or visits are irregular.
    columns : ndarray
        The columns of `clustered` on which distances are computed.
    used_design : Design
        The design of those columns.
    scaling : str
        The option ``scale``, with "auto" resolved unless differences are clustered.
    noise_model : ProfileNoiseModel or None
        None if the genes were not tested.
    """

    samples: GeneProfiles
    clustered: GeneProfiles
    columns: Ints
    used_design: Design
    scaling: str
    noise_model: ProfileNoiseModel | None


def build_profiles(
    course: TimeCourse,
    data: NormalisedData,
    imputed: ImputedData,
    model: GeneModel | None,
    options: AnalysisOptions,
) -> ScaledProfiles:
    """Insert the imputed values and, unless the method is "cgr", scale every gene."""
    analysed_cells = np.ix_(data.rows[imputed.analysed], data.columns)
    imputed_cells = np.zeros(course.values.shape, bool)
    if has_imputed_cells := imputed.completion.filled.any():
        imputed_cells[analysed_cells] = imputed.completion.filled
    if model is not None:
        return _build_scaled_profiles(course.design, data, imputed, imputed_cells, model, options)
    values = course.values.copy()
    if has_imputed_cells:
        values[analysed_cells] = imputed.completion.values
    samples = GeneProfiles(values, course.design, imputed_cells, "value, as given", Units())
    return ScaledProfiles(
        samples=samples,
        clustered=samples,
        columns=data.columns,
        used_design=data.model.design,
        scaling="none",
        noise_model=None,
    )


def find_cell_indices(mask: Bools, rows: Ints) -> Ints:
    """Return the index of each true cell of ``mask[rows]`` among the true cells of `mask`.

    Both are enumerated in row-major order.

    >>> find_cell_indices(np.array([[True, True], [False, True]]), np.array([1, 0]))
    array([2, 0, 1])
    """
    counts = mask.sum(axis=1)
    selected_counts = counts[rows]
    shifts = (np.cumsum(counts) - counts)[rows] - (np.cumsum(selected_counts) - selected_counts)
    return np.repeat(shifts, selected_counts) + np.arange(selected_counts.sum())


def _build_scaled_profiles(
    input_design: Design,
    data: NormalisedData,
    imputed: ImputedData,
    imputed_cells: Bools,
    model: GeneModel,
    options: AnalysisOptions,
) -> ScaledProfiles:
    design, profile, against_zero = data.model.design, model.question.profile, data.against_zero
    scaling = options.scale
    if scaling == "auto":
        scaling = "first" if against_zero else "centre"
    is_shifted = scaling != "none" and not (scaling == "first" and against_zero)
    value_type = data.transform.value_type
    is_log2 = scaling != "z-score" and value_type != "z-scores"
    units = Units(log2=is_log2, from_zero=against_zero and not is_shifted)
    label = format_value_label(value_type, against_zero, scaling)
    completed = data.values.copy()
    completed[imputed.analysed] = model.completed_values

    def build_map(source: Floats, target: Design, per_condition: bool) -> Floats:
        if not is_shifted:
            return source
        return source @ build_centring_matrix(target, scaling == "first", per_condition)

    def scale_samples(projection: Floats, label: str) -> tuple[GeneProfiles, Floats]:
        scaled, divisors = scale_genes(completed, projection, scaling == "z-score")
        scaled[np.isnan(completed)] = np.nan
        values = np.full(imputed_cells.shape, np.nan)
        values[:, data.columns] = scaled[data.input_order]
        return GeneProfiles(values, input_design, imputed_cells, label, units), divisors

    adjustment = np.eye(len(design)) if scaling == "none" else model.offset_removal
    projection = build_map(adjustment, design, per_condition=False)
    samples, divisors = scale_samples(projection, label)
    clustered, columns = samples, data.columns
    used_design = design if model.pairing.follows_series else design.drop_pairing()
    per_condition = profile == "time" and is_shifted and len(set(design.conditions)) > 1
    if per_condition:
        label += " within each condition" if scaling != "first" else ""

    if profile == "difference" or model.design.irregular:
        if profile == "difference":
            used_design, projection = _build_differences(model)
            if options.scale in ("centre", "first"):
                projection = build_map(projection, used_design, per_condition=True)
            units = Units(log2=is_log2, difference=options.scale not in ("centre", "first"))
            references = sorted(set(model.question.references.values()))
            label = format_value_label(value_type, against_zero, options.scale, references)
            scaling = options.scale
        else:
            used_design = model.design.grid
            projection = build_map(model.grid_projection, used_design, per_condition)
        scaled, divisors = scale_genes(completed, projection, scaling == "z-score")
        scaled[np.isnan(completed).any(axis=1)] = np.nan
        # A fitted point counts as imputed if most of what it is computed from is.
        influence = np.abs(projection) / np.maximum(np.abs(projection).sum(axis=0), 1e-12)
        filled = imputed_cells[:, data.columns] @ influence > 0.49
        clustered = GeneProfiles(scaled[data.input_order], used_design, filled, label, units)
        columns = np.arange(len(used_design))
    elif per_condition:
        projection = build_map(adjustment, design, per_condition)
        clustered, divisors = scale_samples(projection, label)
    return ScaledProfiles(
        samples=samples,
        clustered=clustered,
        columns=columns,
        used_design=used_design,
        scaling=scaling,
        noise_model=_build_noise_model(data, imputed, model, projection, divisors, options.seed),
    )


def _build_differences(model: GeneModel) -> tuple[Design, Floats]:
    """Return the points at which conditions minus references are clustered, and the map to them.

    A condition that shares its baseline with its reference starts at a difference of exactly 0.
    """
    grid = Timepoints(model.design.grid)
    points, controls = model.design.pair_with_references()
    entries = [
        (grid.conditions[point], grid.times[point], point, control)
        for point, control in zip(points, controls, strict=True)
    ]
    for name in sorted({entry[0] for entry in entries}):
        reference = model.question.references[name]
        if grid.shared_baselines.get(name, name) == grid.shared_baselines.get(reference, reference):
            entries.append((name, grid.times.min(), 0, 0))
    conditions, times, minuends, subtrahends = map(list, zip(*sorted(entries), strict=True))
    projection = model.grid_projection[:, minuends] - model.grid_projection[:, subtrahends]
    return model.design.design.with_points(times, conditions), projection


def _build_noise_model(
    data: NormalisedData,
    imputed: ImputedData,
    model: GeneModel,
    projection: Floats,
    divisors: Floats,
    seed: int,
) -> ProfileNoiseModel:
    """Express the measurement and imputation errors on the scale of the profiles."""
    completion, input_rows = imputed.completion, data.rows[imputed.analysed]
    errors = completion.draw_cells(_IMPUTATION_DRAW_COUNT, seed)
    errors = errors - completion.values[completion.filled]
    errors /= divisors[imputed.analysed][np.nonzero(completion.filled)[0]]
    cell_order = find_cell_indices(completion.filled, input_rows.argsort())
    gene_scales = np.full(len(divisors), np.nan)
    gene_scales[input_rows] = model.noise_sd / divisors[imputed.analysed]
    fixed = np.hstack([model.design.effects, model.pairing.blocks])
    noise_factor = estimate_noise_factor(
        model.completed_values, model.noise_sd, fixed, model.pairing.subjects
    )
    return ProfileNoiseModel(
        gene_scales=gene_scales,
        covariance_factor=noise_factor @ projection,
        imputation_error_draws=errors.astype(np.float32)[:, cell_order],
        sample_projection=projection,
        sample_columns=data.columns,
    )
