"""Join a table of symbols and descriptions to the genes of a result."""

import logging
from dataclasses import replace

import pandas as pd

from genecourse.data.identifiers import NameIndex, convert_to_names, list_name_columns
from genecourse.errors import InputError
from genecourse.readers.gene_sets import read_annotations
from genecourse.results.result import Result
from genecourse.runtime.atomic_write import PathLike
from genecourse.text import format_example_names, format_names

logger = logging.getLogger(__name__)


def add_annotations(result: Result, annotations: pd.DataFrame | PathLike) -> Result:
    """Return `result` with the columns of `annotations` appended to its `genes`.

    The join is on the pair of columns that annotates most rows. The distinct values of a gene with
    several rows are joined by semicolons. An annotation of the same name is updated.
    """
    genes = result.genes
    columns = dict.fromkeys(["gene", *list_name_columns(genes, result.annotation_columns)])
    names_by_column = {column: convert_to_names(genes[column]) for column in columns}
    if isinstance(annotations, pd.DataFrame):
        source_name = "annotations"
        table = annotations.reset_index(
            drop=isinstance(annotations.index, pd.RangeIndex), allow_duplicates=True
        )
    else:
        source_name = str(annotations)
        table = read_annotations(annotations, set().union(*names_by_column.values()) - {""})
    cells = {str(name): convert_to_names(column) for name, column in table.items()}
    if len(cells) < 2:
        raise InputError(
            f"{source_name} needs a column of gene ids and at least one column of annotations, "
            f"with distinct headers; it has {format_names(table.columns)}."
        )
    key_column, gene_column, row_keys = _find_join(cells, names_by_column)
    if not any(row_keys):
        raise InputError(
            f"No gene of the table is in {source_name}. The table has ids such as "
            f"{format_example_names(names_by_column['gene'][:100])}, and the first annotation row "
            f"is {format_names(table.head(1).to_numpy().ravel())}. Pass --annotations for the same "
            "species and identifier type."
        )
    keys, added = cells.pop(key_column), {}
    reserved_names = set(genes.columns) - set(result.annotation_columns)
    for name, values in cells.items():
        values_by_key: dict[str, dict[str, None]] = {}
        for key, value in zip(keys, values, strict=True):
            if key and value:
                values_by_key.setdefault(key, {})[value] = None
        while name in reserved_names:
            name = f"input_{name}"
        previous = convert_to_names(genes[name]) if name in genes else [""] * len(genes)
        added[name] = [
            "; ".join(values_by_key.get(key, ())) or previous_value
            for key, previous_value in zip(row_keys, previous, strict=True)
        ]
    logger.info(
        f"{source_name} annotates {sum(map(bool, row_keys)):,} of the {len(genes):,} genes: its "
        f'column "{key_column}" matches "{gene_column}".'
    )
    return replace(
        result,
        genes=pd.DataFrame({**genes, **added}),
        annotation_columns=tuple(dict.fromkeys([*result.annotation_columns, *added])),
    )


def _find_join(
    cells: dict[str, list[str]], names_by_column: dict[str, list[str]]
) -> tuple[str, str, list[str]]:
    """Return the key column, the column of `Result.genes`, and the key of each row or "".

    Distinct keys are counted, so that a shared column such as the biotype is not taken for ids.
    """
    joins = []
    for key_column, keys in cells.items():
        index = NameIndex({key: key for key in keys if key})
        for gene_column, names in names_by_column.items():
            matches = index.match_names(names)
            joins.append((len(set(matches.values())), key_column, gene_column, matches))
    _, key_column, gene_column, matches = max(joins, key=lambda join: join[0])
    return key_column, gene_column, [matches.get(name, "") for name in names_by_column[gene_column]]
