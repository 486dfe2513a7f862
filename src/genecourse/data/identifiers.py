"""Match gene names between two sources, and find the columns that can hold such names."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from genecourse.data.table import normalise_gene_id

_NAME_SEPARATOR_PATTERN = re.compile(r"\s*(?:;|///|\|)\s*")
_NUMERIC_ID_COLUMN_PATTERN = re.compile(r"entrez|gene.?id|ncbi", re.IGNORECASE)
_EMPTY_NAMES = {"", "-", "--", "---"}
# These are missing-value codes if they recur, but a fly gene is named na.
_PLACEHOLDER_NAMES = {"0", "NA", "N/A", "n/a", "na"}


class NameIndex[T]:
    """Look up gene names exactly, or else without their version suffix and case.

    Case is ignored only where it distinguishes no two genes: the fly's ``dl`` and ``Dl`` stay
    apart, while the mouse's ``Fos`` matches the human ``FOS``.

    Examples
    --------
    >>> NameIndex({"Dl": 1, "FOS": 2, "JUN": 3}).match_names(["dl", "Dl", "Fos", "x; Jun"])
    {'Dl': 1, 'Fos': 2, 'x; Jun': 3}
    """

    def __init__(self, value_by_name: Mapping[str, T]) -> None:
        self._exact = dict(value_by_name)
        self._folded: dict[str, T] = {}
        self._ambiguous_keys: set[str] = set()
        for name, value in value_by_name.items():
            if self._folded.setdefault(key := normalise_gene_id(name), value) != value:
                self._ambiguous_keys.add(key)
            if "." in name and "." not in key:
                self._exact.setdefault(strip_version(name), value)

    def match_names(self, names: Iterable[str]) -> dict[str, T]:
        """Return the value of each of `names` that matches. ``A;B`` matches as its first match."""
        exact, folded, ambiguous_keys = self._exact, self._folded, self._ambiguous_keys
        keys = {name: normalise_gene_id(name) for name in names}
        case_keys = set()
        if len(set(keys.values())) < len(keys):
            spellings = {strip_version(name): key for name, key in keys.items()}
            case_keys = {key for key, count in Counter(spellings.values()).items() if count > 1}
        matches: dict[str, T] = {}
        folded_matches: dict[str, T] = {}
        for name, name_key in keys.items():
            if name in exact:
                matches[name] = exact[name]
                continue
            is_group = name_key not in folded
            if is_group and ";" not in name and "|" not in name and "///" not in name:
                continue
            for part in split_names(name) if is_group else (name,):
                if (key := normalise_gene_id(part) if is_group else name_key) not in folded:
                    continue
                if (spelling := strip_version(part)) in exact:
                    matches[name] = exact[spelling]
                    break
                if key not in ambiguous_keys and key not in case_keys:
                    folded_matches[name] = folded[key]
                    break
        # If case distinguishes some genes and most names match exactly, it distinguishes all.
        if case_keys and len(matches) > len(folded_matches):
            return matches
        return matches | folded_matches


def split_names(cell: str) -> list[str]:
    """Split a cell that lists several names, such as a protein group."""
    return _NAME_SEPARATOR_PATTERN.split(cell.strip())


def convert_to_names(column: pd.Series) -> list[str]:
    """Return the stripped gene name in each cell of `column`, with "" for a missing one."""
    if column.dtype.kind == "f":  # Integer ids with missing values.
        column = column.convert_dtypes()
    names = [str(cell).strip() for cell in column.astype(object).where(column.notna(), "").tolist()]
    present = _PLACEHOLDER_NAMES.intersection(names)
    missing = _EMPTY_NAMES | {name for name in present if names.count(name) > 1}
    return ["" if name in missing else name for name in names]


def list_name_columns(genes: pd.DataFrame, annotation_columns: Collection[str]) -> list[str]:
    """Return "gene" and those `annotation_columns` of `genes` that may hold gene names."""
    return [name for name in ("gene", *annotation_columns) if _may_hold_gene_ids(genes[name])]


def _may_hold_gene_ids(column: pd.Series) -> bool:
    """Return False for row numbers, lengths and positions, which match numeric ids by accident."""
    if pd.to_numeric(column.dropna().head(200), errors="coerce").isna().any():
        return True
    if column.name != "gene":
        return bool(_NUMERIC_ID_COLUMN_PATTERN.search(str(column.name)))
    numbers = pd.to_numeric(column, errors="coerce")
    return bool(numbers.max() > 1.05 * len(numbers))


def strip_version(name: str) -> str:
    """Return `name` as `normalise_gene_id` does, but in its own case."""
    name = name.strip()
    return name.rpartition(".")[0] if "." in name and "." not in normalise_gene_id(name) else name
