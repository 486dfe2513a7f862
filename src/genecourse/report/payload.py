"""Build the data that the report's scripts read.

The page indexes its genes from 0: first the clustered genes in the display order of the tree, then
the others. A result that is too large to embed is subsampled.

Every cut that the slider offers is precomputed. A cluster at any k is a node of the tree, and its
profile, description and gene sets do not depend on k. Each node near the root is therefore
summarised once, by the same code as `recut`, and the page only looks nodes up.

The page shows the profiles that were clustered. If those are derived from the samples, it also
embeds the samples, which the gene cards show beside them.

All dictionary keys here are read by `scripts/`, so they are written as string literals.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.annotation.enrichment import find_background_rows
from genecourse.annotation.summaries import classify_shapes
from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.design import Design, Timepoints
from genecourse.models.design_matrix import is_irregular
from genecourse.plotting import labels, scales
from genecourse.plotting.scores import ScoreCurve, build_score_curves
from genecourse.plotting.tree_layout import TreeLayout
from genecourse.report.encoding import MAX_CODE, convert_to_json_types, quantise_values
from genecourse.report.model_payload import build_model_payload
from genecourse.results.result import Result
from genecourse.results.schema import STATUSES, GeneProfiles

_MAX_EMBEDDED_GENES = 80_000
_MAX_EMBEDDED_VALUES = 6_000_000
_MAX_EMBEDDED_TERM_MEMBERS = 400_000
_MAX_ANNOTATION_COLUMNS = 12
_MAX_ANNOTATION_CELL_LENGTH = 200
_MAX_ANNOTATION_TOTAL_LENGTH = 3_000_000
_MAX_QC_GENES = 100_000
_MAX_SLIDER_K = 100


class _ColumnFormat(NamedTuple):
    """How the page displays a column of `Result.genes`.

    Attributes
    ----------
    title : str
        Column heading.
    card_statuses : tuple of str
        Statuses whose gene cards show the value.
    table_statuses : tuple of str or None
        Status filters under which the gene table shows the column; None for any filter.
    depends_on_k : bool
        Whether the values were computed for the saved k and do not apply to another cut.
    decimals : int or None
        Fixed number of decimals, so that the column aligns; None for 3 significant digits.
    description : str
        Tooltip of the heading.
    in_details : bool
        Whether a gene's detail card lists the value. The downloads have every column.
    """

    title: str
    card_statuses: tuple[str, ...] = ()
    table_statuses: tuple[str, ...] | None = None
    depends_on_k: bool = False
    decimals: int | None = None
    description: str = ""
    in_details: bool = True


_TESTED_STATUSES = ("shared_response", "constant_difference", "flat", "uncertain")
_DOWNLOAD_ONLY = _ColumnFormat("", table_statuses=(), in_details=False)
# In the order of the gene table's columns. Statistics that are not listed come after these.
_COLUMN_FORMATS = {
    "confidence": _ColumnFormat("Confidence", ("clustered",), depends_on_k=True, decimals=2),
    "change": _ColumnFormat("Change (log2)", ("flat", "uncertain"), decimals=2),
    "adjusted_p": _ColumnFormat("Adjusted p", ("flat", "uncertain")),
    "adjusted_p_condition": _ColumnFormat(
        "Adj. p, condition", _TESTED_STATUSES, description="The conditions differ at some time"
    ),
    "adjusted_p_time": _ColumnFormat(
        "Adj. p, time", _TESTED_STATUSES, description="It changes over time in some condition"
    ),
    "adjusted_p_interaction": _ColumnFormat(
        "Adj. p, interaction", description="The difference between conditions changes over time"
    ),
    "discordance": _ColumnFormat("Discordance", ("discordant",), ("discordant",), decimals=2),
    "odd_replicate": _ColumnFormat("Outlier replicate", ("discordant",), ("discordant",)),
    "nearest_cluster": _ColumnFormat(
        "Nearest cluster", table_statuses=("flat", "uncertain", "discordant"), depends_on_k=True
    ),
    "n_missing": _ColumnFormat("Missing", ("too_many_gaps",)),
    "outlier_sample": _ColumnFormat("Omitted outlier", table_statuses=()),
    "test": _ColumnFormat("Test"),
    "p_value": _ColumnFormat("p", table_statuses=()),
    "p_value_condition": _DOWNLOAD_ONLY,
    "p_value_time": _DOWNLOAD_ONLY,
    "p_value_interaction": _DOWNLOAD_ONLY,
}


def build_payload(result: Result) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the JSON data and the binary arrays that the report embeds for `result`."""
    layout = TreeLayout(result)
    positions, unclustered_rows = _select_embedded_genes(result, layout)
    rows = np.concatenate([layout.rows[positions], unclustered_rows])
    cuts, nodes = _summarise_cuts(result, layout, positions)
    status_counts = _count_statuses(result)
    status_codes = pd.Index(status_counts).get_indexer(pd.Index(result.genes["status"].iloc[rows]))
    profiles = result.gene_profiles
    samples = GeneProfiles(
        result.values, result.design, result.filled, result.value_label, result.units
    )
    model_data, model_arrays = build_model_payload(result, rows, len(positions))
    arrays = {
        **model_arrays,
        **_encode_view("profiles", profiles, rows),
        **(_encode_view("samples", samples, rows) if result.derived_profiles else {}),
        **_encode_merges(result, layout, positions),
        "inputRows": rows.astype("<u4"),
        "statusCodes": status_codes.astype("u1"),
    }
    data = {
        **model_data,
        "k": result.k,
        "totalGeneCount": len(result.genes),
        "clusteredCount": len(positions),
        "statuses": [
            {
                "name": name,
                "title": labels.format_title(name),
                "description": STATUSES[name],
                "count": count,
            }
            for name, count in status_counts.items()
        ],
        "cuts": cuts,
        "nodes": nodes,
        "stability": result.clusters["stability"].to_numpy(np.float64),
        "termMembers": _encode_term_members(result, nodes, rows),
        "choice": result.choice,
        "scores": [_serialise_score_curve(curve) for curve in build_score_curves(result)],
        "profiles": _serialise_view(
            result,
            profiles,
            rows[: len(positions)],
            labels.format_value_title(result),
            scales.assign_profile_styles(result),
        ),
        "samples": result.derived_profiles
        and _serialise_view(
            result,
            samples,
            rows[: len(positions)],
            labels.capitalise_value_label(samples.value_label),
            scales.assign_condition_styles(result),
        ),
        "sampleQc": compute_sample_qc(result),
        "minAxisSpan": scales.compute_min_axis_span(result),
        "maxCode": MAX_CODE,
        "colours": {
            "clusters": scales.CLUSTER_COLOURS,
            "diverging": scales.DIVERGING_COLOURS,
            "sequential": scales.SEQUENTIAL_COLOURS,
            "missing": scales.MISSING_COLOUR,
            "text": scales.TEXT_COLOUR,
            "muted": scales.MUTED_COLOUR,
            "highlight": scales.HIGHLIGHT_COLOUR,
        },
    }
    return convert_to_json_types(data) | {"genes": _serialise_gene_columns(result, rows)}, arrays


def compute_sample_qc(result: Result) -> dict[str, Any]:
    """Compute the samples' principal components, correlations and missing-value fractions.

    All measured genes are used, because the clustered ones were selected for changing over time.
    Genes are centred, or their expression levels alone would make every correlation nearly 1. A
    sample with no values gets NaN. If samples were left out, the values are those that they were
    checked on: normalised, but neither adjusted nor imputed.
    """
    is_measured = find_background_rows(result)
    all_values = _restore_excluded_samples(result, is_measured)
    was_missing = (np.isnan(all_values) | result.filled)[is_measured]
    rows = _subsample_evenly(np.flatnonzero(is_measured), _MAX_QC_GENES)
    values = scales.centre_rows(all_values[rows])
    is_nan = np.isnan(values)
    is_empty_sample = is_nan.all(axis=0)
    values[is_nan] = 0
    gram_matrix = values.T @ values
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
    eigenvalues, eigenvectors = np.maximum(eigenvalues[::-1], 0), eigenvectors[:, ::-1][:, :2]
    # The sign of a component is arbitrary; choose the one that increases with time.
    centred_times = result.design.times - result.design.times.mean()
    eigenvectors = eigenvectors * np.where(centred_times @ eigenvectors < 0, -1, 1)
    components = eigenvectors * np.sqrt(eigenvalues[:2])
    components[is_empty_sample] = np.nan
    sums = values.sum(axis=0)
    scatter_matrix = gram_matrix - np.outer(sums, sums) / max(len(values), 1)
    missing_fractions = was_missing.sum(axis=0) / max(len(was_missing), 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        norms = np.sqrt(scatter_matrix.diagonal())
        return {
            "geneCount": len(values),
            "hasExcludedSamples": all_values is not result.values,
            "components": components,
            "explainedVariance": eigenvalues[:2] / eigenvalues.sum(),
            "correlations": (scatter_matrix / np.outer(norms, norms)).round(2),
            "missingFractions": np.where(is_empty_sample, np.nan, missing_fractions),
        }


def _restore_excluded_samples(result: Result, is_measured: Bools) -> Floats:
    """Return the normalised values of all samples if some were left out, else `result.values`."""
    if result.excluded_values is None or result.normalised_values is None:
        return result.values
    values, is_used = result.normalised_values.copy(), result.samples["used"].to_numpy(bool)
    # The other samples were normalised again without these, which can shift their level.
    shifts = pd.DataFrame(result.excluded_values).sub(pd.DataFrame(values).mean(axis=1), axis=0)
    values[:, ~is_used] = result.excluded_values - shifts[is_measured].median().to_numpy()
    return values


def _count_statuses(result: Result) -> dict[str, int]:
    """Return the gene count of each status that occurs."""
    return {name: count for name, count in result.counts.items() if count}


def _list_slider_k_values(result: Result) -> list[int]:
    """Return each scored k up to `_MAX_SLIDER_K`, and the saved k, in ascending order."""
    max_k = min(_MAX_SLIDER_K, len(result.rows))
    return sorted({*(k for k in result.validation["k"].tolist() if k <= max_k), result.k} - {0})


def _select_embedded_genes(result: Result, layout: TreeLayout) -> tuple[Ints, Ints]:
    """Select the genes to embed: layout positions of clustered genes, and rows of the others.

    Every cluster of every slider k keeps at least one gene.
    """
    derived_column_count = len(result.derived_profiles.design) if result.derived_profiles else 0
    column_count = len(result.design) + derived_column_count
    if result.contrast_matrices is not None:
        column_count += result.contrast_matrices.p_value.size // len(result.genes)
    capacity = min(_MAX_EMBEDDED_GENES, _MAX_EMBEDDED_VALUES // column_count)
    counts = _count_statuses(result)
    # Clustered genes get three quarters of the capacity, plus whatever the others do not need.
    clustered_count = min(
        counts.pop("clustered", 0), max(capacity * 3 // 4, capacity - sum(counts.values()))
    )
    finest_nodes = layout.find_cut_nodes(max(_list_slider_k_values(result), default=0))
    positions = np.union1d(
        _subsample_evenly(np.arange(len(layout.rows)), clustered_count), layout.start[finest_nodes]
    )
    capacity -= clustered_count
    # Rarest status first, so that it is kept in full and passes on its unused capacity.
    unclustered_rows = [positions[:0]]
    for index, status in enumerate(sorted(counts, key=counts.__getitem__)):
        rows = np.flatnonzero(result.genes["status"] == status)
        unclustered_rows.append(_subsample_evenly(rows, capacity // (len(counts) - index)))
        capacity -= len(unclustered_rows[-1])
    return positions, np.sort(np.concatenate(unclustered_rows))


def _subsample_evenly(items: Ints, max_count: int) -> Ints:
    if len(items) <= max_count:
        return items
    return items[np.arange(max_count) * len(items) // max(max_count, 1)]


def _summarise_cuts(
    result: Result, layout: TreeLayout, positions: Ints
) -> tuple[dict[int, list[int]], list[dict[str, Any]]]:
    """Summarise every node that is a cluster at some slider k.

    Parameters
    ----------
    result : Result
    layout : TreeLayout
    positions : ndarray of shape (n_embedded,)
        Ascending layout positions of the clustered genes that the page embeds.

    Returns
    -------
    cuts : dict
        For each k, indices into `nodes` in order of cluster number.
    nodes : list of dict
        The size, range of page genes, description, profile and gene sets of each node.
    """
    nodes_by_k = {k: layout.find_cut_nodes(k) for k in _list_slider_k_values(result)}
    if not nodes_by_k:
        return {}, []
    nodes = np.unique(np.concatenate(list(nodes_by_k.values())))
    starts, stops = layout.start[nodes], layout.start[nodes] + layout.size[nodes]
    profiles = result.gene_profiles
    moments = _compute_node_moments(profiles.values[layout.rows], profiles.design, starts, stops)
    sample_moments = None
    if profiles.design is not result.design:
        values = result.values[layout.rows]
        sample_moments = _compute_node_moments(values, result.design, starts, stops)
    shapes = classify_shapes(result, moments["sampleMeans"])

    first_rows = np.array([layout.get_node_rows(node).min() for node in nodes])
    saved_labels = result.labels[first_rows]
    cuts = {}
    for k, cut_nodes in nodes_by_k.items():
        indices = np.searchsorted(nodes, cut_nodes).tolist()
        if k == result.k:
            cuts[k] = sorted(indices, key=saved_labels.__getitem__)
        else:
            cuts[k] = sorted(indices, key=lambda index: (shapes[index].key, first_rows[index]))

    terms = labels.select_top_terms(result, map(layout.get_node_rows, nodes))
    return cuts, [
        {
            "size": layout.size[node],
            "start": np.searchsorted(positions, starts[index]),
            "stop": np.searchsorted(positions, stops[index]),
            "description": shapes[index].description,
            "caption": labels.capitalise_description(shapes[index].description, result.design),
            **{name: matrix[index] for name, matrix in moments.items()},
            "samples": sample_moments
            and {name: matrix[index] for name, matrix in sample_moments.items()},
            "terms": [_serialise_term(term) for term in terms[index]],
        }
        for index, node in enumerate(nodes)
    ]


def _compute_node_moments(
    values: Floats, design: Design, starts: Ints, stops: Ints
) -> dict[str, Floats]:
    """Return the mean per sample, and the mean and SD per design point, of each range of rows."""
    sample_means, _ = _compute_range_moments(values, starts, stops)
    means, deviations = _compute_range_moments(
        Timepoints(design).compute_means(values), starts, stops
    )
    return {"sampleMeans": sample_means, "mean": means, "sd": deviations}


def _compute_range_moments(values: Floats, starts: Ints, stops: Ints) -> tuple[Floats, Floats]:
    """Return the column means and standard deviations of each ``values[start:stop]``.

    The ranges are nested, so the disjoint segments between their starts are summed once and then
    combined. NaN is ignored.
    """
    edges = np.unique(starts)
    segment_ranges = list(
        zip(np.searchsorted(edges, starts), np.searchsorted(edges, stops), strict=True)
    )

    def sum_ranges(matrix: np.ndarray) -> Floats:
        segment_sums = np.add.reduceat(matrix, edges, dtype=np.float64)
        return np.array([segment_sums[start:stop].sum(axis=0) for start, stop in segment_ranges])

    is_present = ~np.isnan(values)
    values = np.where(is_present, values, 0)
    counts = sum_ranges(is_present)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = sum_ranges(values) / counts
        sum_of_squares = np.maximum(sum_ranges(values**2) - counts * means**2, 0)
    return means, np.sqrt(sum_of_squares / np.maximum(counts - 1, 1))


def _encode_merges(result: Result, layout: TreeLayout, positions: Ints) -> dict[str, np.ndarray]:
    """Return, for each pair of adjacent page genes, the merge that joins them and its height.

    Heights are on a square-root scale from 0 to 1.
    """
    merges = positions[:0]
    if len(positions) > 1:
        merges = np.maximum.reduceat(layout.adjacent_merges[: positions[-1]], positions[:-1])
    # Centroid and median linkage produce inversions, whose branches would cross if drawn as is.
    heights = np.maximum.accumulate(np.maximum(result.tree[:, 2], 0))
    scaled_heights = np.sqrt(heights[merges] / (heights.max(initial=0) or 1))
    return {"mergeIndices": merges.astype("<u4"), "mergeHeights": scaled_heights.astype("<f4")}


def _encode_term_members(
    result: Result, nodes: list[dict[str, Any]], rows: Ints
) -> dict[int, Ints]:
    """Delta-encode the page genes of each gene set in `nodes`, from the smallest set upwards.

    Sets beyond a total of `_MAX_EMBEDDED_TERM_MEMBERS` genes are omitted.
    """
    if (matched_sets := result.gene_sets) is None:
        return {}
    gene_sets, gene_indices = matched_sets.split_members(), matched_sets.gene_of_row[rows]
    term_indices = {term["index"] for node in nodes for term in node["terms"]}
    capacity = _MAX_EMBEDDED_TERM_MEMBERS
    members = {}
    for term in sorted(term_indices, key=lambda term: (len(gene_sets[term]), term)):
        page_genes = np.flatnonzero(np.isin(gene_indices, gene_sets[term], kind="table"))
        if (capacity := capacity - len(page_genes)) < 0:
            break
        members[term] = np.diff(page_genes, prepend=0)
    return members


def _serialise_term(term: labels.Term) -> dict[str, Any]:
    return {
        "index": term.term_index,
        "rank": term.rank,
        "name": term.name,
        "label": term.label,
        "overlap": term.overlap,
        "size": term.size,
        "foldEnrichment": term.fold_enrichment,
        "adjustedP": term.adjusted_p,
        "significance": term.significance,
    }


def _serialise_score_curve(curve: ScoreCurve) -> dict[str, Any]:
    return {
        "name": curve.name,
        "title": curve.title,
        "description": curve.description,
        "kValues": curve.k_values,
        "values": curve.values,
        "logTicks": curve.log_ticks,
    }


def _serialise_colour_range(colour_range: scales.ColourRange) -> dict[str, Any]:
    return {
        "low": colour_range.low,
        "high": colour_range.high,
        "isDiverging": colour_range.is_diverging,
    }


def _encode_view(name: str, view: GeneProfiles, rows: Ints) -> dict[str, np.ndarray]:
    """Return the arrays of the input `rows` of `view`, with keys such as "profiles.codes"."""
    arrays = quantise_values(view.values[rows])
    arrays["imputedBits"] = np.packbits(view.filled[rows], bitorder="little")
    return {f"{name}.{key}": array for key, array in arrays.items()}


def _serialise_view(
    result: Result,
    view: GeneProfiles,
    clustered_rows: Ints,
    title: str,
    styles: scales.ConditionStyles,
) -> dict[str, Any]:
    """Serialise the columns and the scale of `view`: the clustered profiles, or the samples."""
    is_fitted = view.design is not result.design
    clustered_values = view.values[clustered_rows]
    sample_warnings = (
        [""] * len(view.design) if is_fitted else labels.format_sample_warnings(result)
    )
    return {
        "design": _serialise_design(view.design, styles, sample_warnings),
        "valueTitle": title,
        "centredValueTitle": f"{title}, centred per gene",
        "hasMissingValues": np.isnan(clustered_values).any(),
        "colourRanges": {
            "uncentred": _serialise_colour_range(
                scales.compute_colour_range(clustered_values, view.units.has_origin)
            ),
            "centred": _serialise_colour_range(
                scales.compute_colour_range(scales.centre_rows(clustered_values))
            ),
        },
        "shortValueTitle": labels.shorten_value_label(view.value_label),
        "hasOrigin": view.units.has_origin,
        "isDifference": view.units.difference,
        "isFitted": is_fitted,
        # At irregular visits, the mean at one time is that of one or two subjects.
        "hasMeans": view is result.derived_profiles
        or not (result.derived_profiles and is_irregular(view.design)),
    }


def _serialise_design(
    design: Design, styles: scales.ConditionStyles, sample_warnings: list[str]
) -> dict[str, Any]:
    """Serialise `design`. Samples and points refer to their time and condition by index."""
    timepoints, times = Timepoints(design), np.unique(design.times)
    paired_series = (
        [np.ravel(series) for series in design.group_columns_by_series()] if design.paired else []
    )

    def find_indices(time: float, condition: str) -> dict[str, Any]:
        return {"time": np.searchsorted(times, time), "condition": list(styles).index(condition)}

    return {
        "times": times,
        "timeLabels": labels.format_times(design, times),
        "timeLabelsWithUnit": labels.format_times(design, times, with_unit=True),
        "timeTitle": labels.format_time_title(design),
        "isPaired": design.paired,
        "samples": [
            {"name": name, "warning": warning, **find_indices(time, condition)}
            for name, time, condition, warning in zip(
                design.samples, design.times, design.conditions, sample_warnings, strict=True
            )
        ],
        "points": [
            {"samples": columns, **find_indices(time, condition)}
            for columns, time, condition in zip(
                timepoints.columns, timepoints.times, timepoints.conditions, strict=True
            )
        ],
        "conditions": [
            {
                "name": name,
                "colour": colour,
                "dashes": dashes,
                "points": timepoints.points_by_condition[name],
                "series": [
                    series for series in paired_series if design.conditions[series[0]] == name
                ],
            }
            for name, (colour, dashes) in styles.items()
        ],
    }


def _serialise_gene_columns(result: Result, rows: Ints) -> dict[str, Any]:
    """Serialise the ids, symbols, non-empty statistics and annotations of the input `rows`."""
    genes, symbol_column = result.genes.iloc[rows], labels.find_symbol_column(result)
    gene_symbols = labels.get_gene_symbols(result, rows)
    statistics = genes.drop(columns=["gene", "status", "cluster", *result.annotation_columns])
    column_order = dict.fromkeys(
        [*(name for name in _COLUMN_FORMATS if name in statistics), *statistics]
    )
    formats = _COLUMN_FORMATS
    if "adjusted_p_time" in statistics and result.settings.get("profile") != "joint":
        # These two repeat the test of time or of condition.
        formats = formats | dict.fromkeys(("p_value", "adjusted_p"), _DOWNLOAD_ONLY)
    annotation_columns = [name for name in result.annotation_columns if name != symbol_column]
    return {
        "ids": labels.get_gene_ids(result, rows),
        "symbols": gene_symbols if any(gene_symbols) else None,
        "symbolColumn": symbol_column or "symbol",
        "statistics": [
            _serialise_statistic(str(name), column, formats)
            for name, column in statistics[list(column_order)].items()
            if labels.convert_to_strings(column.drop_duplicates()).ne("").any()
        ],
        "annotations": _serialise_annotations(genes[annotation_columns]),
    }


def _serialise_statistic(
    name: str, column: pd.Series, formats: dict[str, _ColumnFormat]
) -> dict[str, Any]:
    if column.dtype.kind == "f":
        values = convert_to_json_types(column.to_numpy(float, na_value=np.nan), digits=3)
    elif column.dtype.kind in "iu":
        values = [None if value is pd.NA else value for value in column.tolist()]
    else:
        values = labels.convert_to_strings(column).tolist()
    column_format = formats.get(name, _ColumnFormat(labels.format_title(name)))
    is_hidden = name == "n_missing" and not column.any()
    return {
        "name": name,
        "title": column_format.title,
        "description": column_format.description,
        "inDetails": column_format.in_details,
        "isNumeric": column.dtype.kind in "fiu",
        "cardStatuses": column_format.card_statuses,
        "tableStatuses": () if is_hidden else column_format.table_statuses,
        "decimals": column_format.decimals,
        "dependsOnK": column_format.depends_on_k,
        "values": values,
    }


def _serialise_annotations(annotations: pd.DataFrame) -> list[dict[str, Any]]:
    """Serialise as strings the non-empty columns of `annotations` that fit the size limits."""
    columns: list[dict[str, Any]] = []
    capacity, max_length = _MAX_ANNOTATION_TOTAL_LENGTH, _MAX_ANNOTATION_CELL_LENGTH
    for name, column in annotations.items():
        values = [
            text if len(text) <= max_length else text[:max_length] + "…"
            for text in labels.convert_to_strings(column)
        ]
        if 0 < (total_length := sum(map(len, values))) <= capacity:
            is_numeric = column.dtype.kind in "fiu"
            columns.append({"name": name, "isNumeric": is_numeric, "values": values})
            capacity -= total_length
        if len(columns) == _MAX_ANNOTATION_COLUMNS:
            break
    return columns
