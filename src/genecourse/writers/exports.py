"""Export a result as an Excel workbook, Newick, TreeView files or gene lists, or into AnnData."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genecourse.annotation.enrichment import find_background_rows
from genecourse.arrays import Floats, Ints
from genecourse.data.design import Timepoints
from genecourse.errors import InputError, OptionError, TooLargeError
from genecourse.hierarchy.partitions import compute_leaf_order, find_cluster_nodes
from genecourse.readers.labels import find_name_index
from genecourse.readers.raw_table import Column
from genecourse.results.delimited_text import format_numeric_rows
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import (
    OutputKind,
    OverwritePolicy,
    PathLike,
    check_output,
    open_output,
)
from genecourse.runtime.resources import split_range
from genecourse.text import format_names
from genecourse.writers.tables import find_sheet_obstacle, write_workbook

logger = logging.getLogger(__name__)

_FILE_SUFFIXES = (".xlsx", ".cdt", ".gmt", ".nwk", ".newick", ".tree")
_CDT_ROWS_PER_BLOCK = 5000
# A label with an underscore needs quotes, because Newick reads an unquoted one as a space.
_UNQUOTED_NEWICK_LABEL = re.compile(r"[A-Za-z0-9.-]+")


def export(
    result: Result | PathLike, path: PathLike, *, label: str | None = None, force: bool = False
) -> Path:
    """Write a result in the formats of other programs.

    Parameters
    ----------
    result : Result or path-like
        A result of `cluster`, or the directory of a saved result.
    path : path-like
        A file whose extension selects the format: .xlsx (Excel), .cdt (TreeView, with a .gtr file
        of the same stem), .nwk (Newick) or .gmt (gene sets). A directory receives all formats and
        one gene list per cluster.
    label : str, optional
        An annotation column, such as the gene symbol, that replaces gene ids in trees and lists.
    force : bool, default False
        Overwrite a file that genecourse did not write, or that was modified after it was written.

    Returns
    -------
    Path
        The file or directory that was written.

    Raises
    ------
    OptionError
        If `path` has an unsupported extension or is an input file of the result.
    InputError
        If `path` may not be overwritten, if `label` is not a column, or if the format requires
        clusters and the result has none.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import genecourse as gc
    >>> course = gc.TimeCourse([[0, 1], [0, 2], [9, 1], [9, 0]], times=[0, 6])
    >>> result = gc.cluster(course, k=2, method="cgr")
    >>> with TemporaryDirectory() as directory:
    ...     path = gc.export(result, f"{directory}/all")
    ...     sorted(entry.name for entry in path.glob("[!.]*"))
    ['clusters.gmt', 'clusters.xlsx', 'heatmap.cdt', 'heatmap.gtr', 'lists', 'tree.nwk']
    """
    result = resolve_result(result)
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir() or not suffix[1:].isalpha():
        with open_output(path, OutputKind.EXPORT, OverwritePolicy.ATTACH) as temporary_directory:
            _export_directory(result, temporary_directory, label)
    elif suffix in _FILE_SUFFIXES:
        _export_file(result, path, label, OverwritePolicy.from_force(force))
    else:
        raise OptionError(f"{path} must end in .xlsx, .cdt, .nwk or .gmt, or be a directory.")
    return path


def annotate(data: Any, result: Result | PathLike, key: str = "genecourse") -> None:
    """Add each gene's cluster, status and confidence to an AnnData, in place.

    Parameters
    ----------
    data : AnnData of shape (n_samples, n_genes)
        Its ``var_names`` are matched to the gene ids of `result`. Genes that are not in `result`
        get missing values.
    result : Result or path-like
        A result of `cluster`, or the directory of a saved result.
    key : str, default "genecourse"
        ``data.var`` gets the columns ``{key}``, ``{key}_status`` and ``{key}_confidence``, and
        ``data.uns[key]`` gets the tables ``clusters`` and ``profiles``, their ``value_label`` and
        the ``question``. ``data.varm[f"{key}_profiles"]`` gets each gene's clustered profile,
        averaged over replicates; ``data.uns[key]["points"]`` lists its conditions and times.

    Raises
    ------
    InputError
        If `data` is not an AnnData or has no gene in common with `result`, or if `result` has
        duplicate ids and its genes differ from ``var_names``.

    Examples
    --------
    >>> import anndata
    >>> import genecourse as gc
    >>> course = gc.TimeCourse([[0, 1], [0, 2], [9, 1], [9, 0]], times=[0, 6])
    >>> data = anndata.AnnData(course.table.to_frame().T)
    >>> gc.annotate(data, gc.cluster(course, k=2, method="cgr"))
    >>> list(data.var)
    ['genecourse', 'genecourse_status', 'genecourse_confidence']
    """
    if not hasattr(data, "var_names"):
        raise InputError(
            f"data must be an AnnData, as in annotate(data, result); got {type(data).__name__}."
        )
    result = resolve_result(result)
    rows = _match_var_names(data.var_names, result)
    genes = result.genes.reset_index(drop=True).reindex(rows)
    cluster_names = [str(cluster) for cluster in result.clusters["cluster"]]
    cluster_codes = genes["cluster"].to_numpy(dtype=np.int64, na_value=0) - 1
    data.var[key] = pd.Categorical.from_codes(cluster_codes, pd.Index(cluster_names, dtype=object))
    statuses = pd.Index(list(result.counts), dtype=object)
    data.var[f"{key}_status"] = pd.Categorical(genes["status"], statuses)
    data.var[f"{key}_confidence"] = genes["confidence"].to_numpy(dtype=float, na_value=np.nan)
    profiles = result.gene_profiles
    points = Timepoints(profiles.design)
    means = points.compute_means(profiles.values[rows])
    data.varm[f"{key}_profiles"] = np.where(rows[:, None] < 0, np.nan, means)
    data.uns[key] = {
        "clusters": result.clusters.copy(),
        "profiles": result.profiles.copy(),
        "points": pd.DataFrame({"condition": points.conditions, "time": points.times}),
        "value_label": profiles.value_label,
        "question": result.question,
    }


def format_gmt_line(name: str, description: str, genes: Iterable[str]) -> str:
    """Format one gene set as a line of a GMT file, without the line terminator."""
    return "\t".join(map(_replace_delimiters, [name, description, *genes]))


def _match_var_names(var_names: pd.Index, result: Result) -> Ints:
    """Return the row index in `result.genes` of each of `var_names`, or −1 if it has none."""
    gene_ids = pd.Index(result.genes["gene"].astype(str))
    if gene_ids.equals(var_names):
        return np.arange(len(gene_ids))
    if gene_ids.has_duplicates:
        duplicates = format_names(gene_ids[gene_ids.duplicated()].unique())
        raise InputError(
            f"result has the duplicate gene ids {duplicates}, so data.var_names must be the same "
            "ids in the same order."
        )
    rows = gene_ids.get_indexer(var_names)
    if (rows < 0).all():
        raise InputError(
            f"data and result have no gene in common: data.var_names starts with "
            f"{format_names(var_names[:2])}, and result with {format_names(gene_ids[:2])}. "
            "Set var_names to the gene ids that were clustered."
        )
    return rows


def _export_file(result: Result, path: Path, label: str | None, overwrite: OverwritePolicy) -> None:
    """Write the format that the extension of `path` selects."""
    suffix, gtr_path = path.suffix.lower(), path.with_suffix(".gtr")
    # Inputs are identified by checksum, because they may have been renamed since the run.
    check_output(
        path,
        gtr_path if suffix == ".cdt" else None,
        overwrite=overwrite,
        input_checksums={source.sha256 for source in result.sources},
    )
    gene_names = _get_gene_names(result, label)
    if not result.k and suffix != ".xlsx":
        raise InputError(f"{result.format_summary()}, so only the workbook (.xlsx) can be written.")
    with open_output(path, overwrite=overwrite) as temporary_path:
        match suffix:
            case ".xlsx":
                write_result_workbook(result, temporary_path)
            case ".gmt":
                _write_gmt(result, gene_names, temporary_path)
            case ".cdt":
                _write_cdt(result, gene_names, temporary_path)
                with open_output(gtr_path, overwrite=overwrite) as temporary_gtr_path:
                    _write_gtr(result, temporary_gtr_path)
            case _:
                _write_newick(result, gene_names, temporary_path)


def _export_directory(result: Result, directory: Path, label: str | None) -> None:
    """Write every format that applies to `result` into the empty `directory`."""
    gene_names = _get_gene_names(result, label)
    try:
        write_result_workbook(result, directory / "clusters.xlsx")
    except TooLargeError as error:
        logger.warning("clusters.xlsx was not written. %s", error)
    if not result.k:
        logger.warning("%s, so no tree or gene list was written.", result.format_summary())
        return
    _write_cdt(result, gene_names, directory / "heatmap.cdt")
    _write_gtr(result, directory / "heatmap.gtr")
    _write_newick(result, gene_names, directory / "tree.nwk")
    _write_gmt(result, gene_names, directory / "clusters.gmt")
    _write_gene_lists(result, gene_names, directory / "lists")


def _get_gene_names(result: Result, label: str | None) -> list[str]:
    """Return the value of the column `label`, by default the gene id, for each input row.

    A missing label stays empty: in a list of labels, an id could be mistaken for another gene.
    """
    columns = ["gene", *result.annotation_columns]
    column = columns[find_name_index(label or "gene", columns, "The result", "--label")]
    names = Column(column, result.genes[column].to_numpy(object)).to_strings().tolist()
    if unnamed_count := sum(not names[row] for row in result.rows.tolist()):
        logger.warning(
            '%d clustered genes have no "%s" and are omitted from the gene lists.',
            unnamed_count,
            column,
        )
    return names


def write_result_workbook(result: Result, path: Path) -> None:
    """Write the tables, clustered profiles and provenance of `result` as one Excel workbook.

    The normalised values, rhythms and contrasts are left out, with a warning, if too large.
    """
    tables = {
        "genes": result.genes,
        "clusters": result.clusters,
        "profiles": result.profiles,
        "enrichment": result.enrichment,
        "values": _build_values_sheet(result) if result.k else None,
        "samples": result.samples,
        "validation": result.validation,
    }
    sheets = {name: frame for name, frame in tables.items() if frame is not None}
    omissions = []
    for name, shape, build_sheet in _list_optional_sheets(result):
        if obstacle := find_sheet_obstacle(shape, sum(frame.size for frame in sheets.values())):
            omissions.append(
                f'The workbook has no sheet "{name}": {obstacle}. '
                f"Use {name}.tsv in the result directory."
            )
        else:
            sheets[name] = build_sheet()
    write_workbook(sheets | {"about": _build_about_sheet(result, omissions)}, path)
    for message in omissions:
        logger.warning("%s", message)


def _list_optional_sheets(
    result: Result,
) -> Iterator[tuple[str, tuple[int, int], Callable[[], pd.DataFrame]]]:
    """Yield the name, the shape and a builder of each per-gene table of the model."""
    if (normalised := result.normalised) is not None:
        shape = (len(normalised), normalised.shape[1] + 1)
        yield "normalised", shape, lambda: normalised.round(4).reset_index(allow_duplicates=True)
    if (rhythms := result.rhythms) is not None:
        yield "rhythms", rhythms.shape, lambda: rhythms
    if (contrasts := result.contrast_matrices) is not None:
        yield "contrasts", contrasts.table_shape, lambda: contrasts.to_frame(result.genes["gene"])


def _build_values_sheet(result: Result) -> pd.DataFrame:
    """Return the profiles of the clustered genes in leaf order, as in the heat map."""
    rows, columns = result.rows[compute_leaf_order(result.tree)], _sort_samples(result)
    samples = [result.gene_profiles.design.samples[column] for column in columns]
    values = pd.DataFrame(result.gene_profiles.values[rows][:, columns], columns=samples)
    genes = result.genes[["gene", "cluster"]].iloc[rows].reset_index(drop=True)
    return pd.concat([genes, values], axis=1)


def _build_about_sheet(result: Result, omissions: list[str]) -> pd.DataFrame:
    """Return the provenance of `result`: version, inputs, methods, notes and citations."""
    entries = [
        ("program", f"genecourse {result.version}"),
        ("result", result.format_summary()),
        ("design", result.design.describe()),
        *([("question", result.question)] if result.question else []),
        ("values", result.gene_profiles.value_label),
        *(("omitted", sentence) for sentence in omissions),
        *(("input", f"{source.name} (SHA-256 {source.sha256})") for source in result.sources),
        *([("command", result.command)] if result.steps else []),
        *(("method", sentence) for sentence in result.methods),
        *(("note", sentence) for sentence in result.notes if sentence != result.question),
        *(("citation", citation) for citation in result.citations),
    ]
    return pd.DataFrame(entries, columns=["item", "text"])


def _write_gmt(result: Result, gene_names: Sequence[str], path: Path) -> None:
    """Write one gene set per cluster."""
    genes_by_cluster = _group_genes_by_cluster(result, gene_names)
    gene_sets = zip(
        genes_by_cluster, result.clusters["description"], genes_by_cluster.values(), strict=True
    )
    _write_lines((format_gmt_line(*gene_set) for gene_set in gene_sets), path)


def _write_gene_lists(result: Result, gene_names: Sequence[str], directory: Path) -> None:
    """Write one gene list per cluster, and the background list for enrichment tests."""
    background_rows = np.flatnonzero(find_background_rows(result))
    gene_lists = _group_genes_by_cluster(result, gene_names)
    gene_lists["background"] = _select_unique_names(gene_names, background_rows)
    directory.mkdir()
    for name, genes in gene_lists.items():
        _write_lines(genes, directory / f"{name}.txt")


def _group_genes_by_cluster(result: Result, gene_names: Sequence[str]) -> dict[str, list[str]]:
    """Map zero-padded cluster names, such as ``cluster_03``, to the names of their genes."""
    rows = result.genes.groupby("cluster").indices
    digit_count = len(str(result.k))
    return {
        f"cluster_{cluster:0{digit_count}}": _select_unique_names(gene_names, rows[cluster])
        for cluster in result.clusters["cluster"]
    }


def _select_unique_names(gene_names: Sequence[str], rows: Iterable[int]) -> list[str]:
    """Return the distinct non-empty names at `rows`, in order of first occurrence."""
    return list(
        dict.fromkeys(_replace_delimiters(gene_names[row]) for row in rows if gene_names[row])
    )


def _write_newick(result: Result, gene_names: Sequence[str], path: Path) -> None:
    """Write the tree as Newick, with each cluster's root labelled as in ``cluster3``.

    Branch lengths are differences between merge heights.
    """
    leaf_count, children = len(result.rows), result.tree[:, :2].astype(np.int64)
    heights = np.concatenate([np.zeros(leaf_count), _compute_monotonic_heights(result)])
    branch_lengths = np.zeros(len(heights))
    branch_lengths[children] = heights[leaf_count:, None] - heights[children]
    gene_ids = result.genes["gene"].tolist()
    node_labels = [
        _quote_newick_label(gene_names[row] or str(gene_ids[row])) for row in result.rows.tolist()
    ]
    node_labels += [""] * (leaf_count - 1)
    cluster_roots = find_cluster_nodes(result.tree, result.k).tolist()
    for node, cluster in dict(zip(cluster_roots, result.labels[result.rows], strict=True)).items():
        node_labels[node] = node_labels[node] or f"cluster{cluster}"
    node_tokens = [
        f"{label}:{length:.8g}"
        for label, length in zip(node_labels, branch_lengths.tolist(), strict=True)
    ]
    node_tokens[-1] = f"{node_labels[-1]};"

    # The traversal is iterative, because the depth of the tree can equal the number of genes.
    tokens: list[str] = []
    stack: list[int | str] = [len(node_tokens) - 1]
    left_children, right_children = children.T.tolist()
    while stack:
        if isinstance(item := stack.pop(), str):
            tokens.append(item)
        elif item < leaf_count:
            tokens.append(node_tokens[item])
        else:
            merge = item - leaf_count
            stack += [
                ")" + node_tokens[item],
                right_children[merge],
                ",",
                left_children[merge],
                "(",
            ]
    _write_lines(["".join(tokens)], path)


def _quote_newick_label(label: str) -> str:
    if _UNQUOTED_NEWICK_LABEL.fullmatch(label):
        return label
    return "'" + _replace_delimiters(label).replace("'", "''") + "'"


def _write_cdt(result: Result, gene_names: Sequence[str], path: Path) -> None:
    """Write the profiles as TreeView's clustered data table, with the genes in leaf order."""
    columns = _sort_samples(result)
    samples = [
        _replace_delimiters(result.gene_profiles.design.samples[column]) for column in columns
    ]
    leaves = compute_leaf_order(result.tree)
    rows = result.rows[leaves]
    gene_ids, clusters = result.genes["gene"].tolist(), result.labels.tolist()

    def generate_lines() -> Iterator[str]:
        yield "\t".join(["GID", "UNIQID", "NAME", "CLUSTER", "GWEIGHT", *samples])
        yield "EWEIGHT\t\t\t\t" + "\t1" * len(samples)
        for start, stop in split_range(len(rows), _CDT_ROWS_PER_BLOCK):
            block_rows = rows[start:stop]
            formatted_rows = format_numeric_rows(
                result.gene_profiles.values[block_rows][:, columns], "\t"
            )
            for leaf, row, values in zip(
                leaves[start:stop].tolist(), block_rows.tolist(), formatted_rows, strict=True
            ):
                gene_id = _replace_delimiters(str(gene_ids[row]))
                name = _replace_delimiters(gene_names[row]) or gene_id
                yield f"GENE{leaf}X\t{gene_id}\t{name}\t{clusters[row]}\t1\t{values}"

    _write_lines(generate_lines(), path)


def _write_gtr(result: Result, path: Path) -> None:
    """Write the tree as TreeView's gene tree file.

    TreeView clamps similarities to [−1, 1], so heights are rescaled to 1 at a leaf and 0 at the
    root.
    """
    leaf_count, heights = len(result.rows), _compute_monotonic_heights(result)
    similarities = 1 - heights / (heights.max(initial=0) or 1)
    node_ids = [f"GENE{leaf}X" for leaf in range(leaf_count)]
    node_ids += [f"NODE{merge}X" for merge in range(1, leaf_count)]
    children = result.tree[:, :2].astype(np.int64).T.tolist()
    merges = zip(node_ids[leaf_count:], *children, similarities.tolist(), strict=True)
    lines = (
        f"{parent_id}\t{node_ids[left]}\t{node_ids[right]}\t{similarity:.9f}"
        for parent_id, left, right, similarity in merges
    )
    _write_lines(lines, path)


def _compute_monotonic_heights(result: Result) -> Floats:
    """Return the running maximum of the merge heights.

    Without inversions, cutting the tree by height in a viewer reproduces the clusters.
    """
    return np.maximum.accumulate(result.tree[:, 2])


def _sort_samples(result: Result) -> Ints:
    """Sort the columns of the profiles by condition (in input order), time and replicate."""
    design = result.gene_profiles.design
    condition_ranks = [result.design.conditions.index(name) for name in design.conditions]
    return np.lexsort((np.array(design.replicates), design.times, np.array(condition_ranks)))


def _replace_delimiters(text: str) -> str:
    """Replace tabs and line breaks with spaces, for formats that cannot quote them."""
    return text.replace("\t", " ").replace("\n", " ").replace("\r", " ")


def _write_lines(lines: Iterable[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(f"{line}\n" for line in lines)
