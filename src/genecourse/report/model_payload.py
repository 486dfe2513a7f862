"""Build the part of the report's data that comes from the per-gene model.

Counts cover every gene of the result. Arrays cover the page's genes, with a row per contrast or
condition, and are read by scripts/model.js.
"""

from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.data.design import Timepoints
from genecourse.plotting import labels
from genecourse.report.encoding import quantise_values
from genecourse.results.result import Result

# Fold changes, phases and amplitudes are stored as multiples of 1 / _VALUE_SCALE, and −log10 of a
# p-value as a multiple of 1 / _SIGNIFICANCE_SCALE. _MISSING_CODE is NaN in either.
_VALUE_SCALE = 100
_SIGNIFICANCE_SCALE = 100
_MISSING_CODE = -(2**15)
_PHASE_BIN_COUNT = 12
_MAX_CHECKED_GENES = 200


class PayloadPart(NamedTuple):
    """JSON data, or None if the result lacks this part, and the binary arrays that go with it."""

    data: dict[str, Any] | None
    arrays: dict[str, np.ndarray]


def build_model_payload(
    result: Result, rows: Ints, clustered_count: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the data and arrays of the input `rows`, of which the first ones are clustered."""
    parts = {
        "contrasts": _build_contrasts(result, rows),
        "rhythms": _build_rhythms(result, rows),
        "normalised": _build_normalised_offsets(result, rows[:clustered_count]),
        "peakCounts": _build_peak_counts(result, rows),
    }
    data: dict[str, Any] = {name: part.data for name, part in parts.items()}
    data["codes"] = {
        "valueScale": _VALUE_SCALE,
        "significanceScale": _SIGNIFICANCE_SCALE,
        "missing": _MISSING_CODE,
    }
    data["thresholds"] = {
        "fdr": result.settings.get("fdr"),
        "minChange": result.settings.get("min_change"),
        "minCount": result.settings.get("min_count"),
        "maxMissing": result.settings["max_missing"],
    }
    return data, {
        f"{name}.{key}": array for name, part in parts.items() for key, array in part.arrays.items()
    }


def _build_contrasts(result: Result, rows: Ints) -> PayloadPart:
    """Describe each contrast. A responder passes both the run's FDR and its minimum change."""
    if (matrices := result.contrast_matrices) is None or not matrices.p_value.size:
        return PayloadPart(None, {})
    fold_changes, definitions = matrices.log2_fold_change, matrices.definitions
    is_responder = (matrices.adjusted_p <= result.settings["fdr"]) & (
        np.abs(fold_changes) >= np.float32(result.settings["min_change"])
    )
    directions = np.where(is_responder, np.sign(fold_changes), 0)
    times = definitions["time"].to_numpy(float)
    columns = {
        "condition": definitions["condition"].tolist(),
        "versus": definitions["versus"].tolist(),
        "time": times,
        "timeLabel": labels.format_times(result.design, times),
        "timeLabelWithUnit": labels.format_times(result.design, times, with_unit=True),
        "upCount": (directions > 0).sum(axis=0),
        "downCount": (directions < 0).sum(axis=0),
    }
    codes = {
        "foldChanges": _encode_values(fold_changes, _VALUE_SCALE),
        "significances": _encode_p_values(matrices.adjusted_p),
        "directions": directions.astype("i1"),
    }
    if matrices.bound is not None:
        codes["bounds"] = matrices.bound
    entries = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return PayloadPart({"definitions": entries}, _select_page_genes(result, codes, rows))


def _build_rhythms(result: Result, rows: Ints) -> PayloadPart:
    """Count each condition's rhythmic genes by the time of their peak."""
    if (table := result.rhythms) is None or table.empty:
        return PayloadPart(None, {})
    conditions, period = table["condition"].unique().tolist(), float(table["period"].iloc[0])

    def get_matrix(name: str) -> Floats:
        return table[name].to_numpy(float).reshape(-1, len(conditions))

    fdr, phases, adjusted_p = result.settings["fdr"], get_matrix("phase"), get_matrix("adjusted_p")
    # Bin 0 holds the genes without a significant rhythm.
    bins = np.where(adjusted_p <= fdr, phases * _PHASE_BIN_COUNT // period + 1, 0).astype("i1")
    codes = {
        "phases": _encode_values(phases / period * 100, _VALUE_SCALE),
        "amplitudes": _encode_values(get_matrix("amplitude"), _VALUE_SCALE),
        "significances": _encode_p_values(adjusted_p),
        "bins": bins,
    }
    difference_count = None
    if "adjusted_p_difference" in table:
        difference_p = get_matrix("adjusted_p_difference")[:, :1]
        codes["differenceSignificances"] = _encode_p_values(difference_p)
        codes["differs"] = (difference_p <= fdr).astype("i1")
        difference_count = codes["differs"].sum()
    data = {
        "period": period,
        "timeUnit": result.design.time_unit,
        "differenceCount": difference_count,
        "conditions": [
            {"name": name, "counts": np.bincount(column, minlength=_PHASE_BIN_COUNT + 1)[1:]}
            for name, column in zip(conditions, bins.T, strict=True)
        ],
    }
    return PayloadPart(data, _select_page_genes(result, codes, rows))


def _build_normalised_offsets(result: Result, rows: Ints) -> PayloadPart:
    """Encode the normalised values as offsets from the clustered ones, which compress well."""
    profiles, normalised = result.gene_profiles, result.normalised_values
    if normalised is None:
        return PayloadPart(None, {})
    # The heat map of fitted profiles can switch to the samples.
    values = profiles.values if profiles.design is result.design else result.values
    return PayloadPart(
        {"isAdjusted": _is_adjusted(result, normalised)},
        quantise_values((normalised[rows] - values[rows]).round(4)),
    )


def _is_adjusted(result: Result, normalised: Floats) -> bool:
    """Return whether `result.values` differ from `normalised` by more than a shift and a scale."""
    rows = result.rows[:_MAX_CHECKED_GENES]
    for before, after in zip(normalised[rows], result.values[rows], strict=True):
        is_present = ~np.isnan(before + after)
        predictors = np.vander(before[is_present], 2)
        if np.linalg.lstsq(predictors, after[is_present])[1].sum() > 1e-9:
            return True
    return False


def _build_peak_counts(result: Result, rows: Ints) -> PayloadPart:
    """Recover the highest mean count of each gene with the status low_expression."""
    pseudocount, normalised = result.settings.get("pseudocount"), result.normalised_values
    if result.settings.get("values") != "counts" or pseudocount is None or normalised is None:
        return PayloadPart(None, {})
    is_low = (result.genes["status"] == "low_expression").to_numpy()[rows]
    counts = np.maximum(np.exp2(normalised[rows[is_low]]) - pseudocount, 0)
    peaks = np.full(len(rows), np.nan)
    peaks[is_low] = np.fmax.reduce(Timepoints(result.design).compute_means(counts), axis=1)
    return PayloadPart({}, {"values": peaks.round(1).astype("<f4")})


def _encode_values(values: np.ndarray, scale: int) -> np.ndarray:
    codes = np.clip(np.round(values * scale), _MISSING_CODE + 1, -_MISSING_CODE - 1)
    return np.nan_to_num(codes, nan=_MISSING_CODE).astype("<i2")


def _encode_p_values(p_values: Floats) -> np.ndarray:
    return _encode_values(-np.log10(np.maximum(p_values, 1e-301)), _SIGNIFICANCE_SCALE)


def _select_page_genes(
    result: Result, codes: dict[str, np.ndarray], rows: Ints
) -> dict[str, np.ndarray]:
    """Transpose matrices that have a row per tested gene to have a column per page gene."""
    assert result.contrast_matrices is not None
    tested_indices = np.full(len(result.genes), -1)
    tested_indices[result.contrast_matrices.rows] = np.arange(len(result.contrast_matrices.rows))
    indices = tested_indices[rows]
    return {
        name: np.where(
            indices >= 0, matrix[indices].T, _MISSING_CODE if matrix.itemsize > 1 else 0
        ).astype(matrix.dtype)
        for name, matrix in codes.items()
    }
