"""Citations and text formatters shared by messages, reports and figures."""

from collections.abc import Collection, Iterable

CGR_CITATION = (
    "Cinar O, Ilk O, Iyigun C (2018). Clustering of short time-course gene expression data with "
    "dissimilar replicates. Annals of Operations Research 263:405–428."
)
SLOPES_CITATION = (
    "Möller-Levet CS, Klawonn F, Cho KH, Yin H, Wolkenhauer O (2005). Clustering of unevenly "
    "sampled gene expression time-series data. Fuzzy Sets and Systems 152:49–66."
)
SIZE_FACTORS_CITATION = (
    "Anders S, Huber W (2010). Differential expression analysis for sequence count data. "
    "Genome Biology 11:R106."
)
MODERATION_CITATION = (
    "Smyth GK (2004). Linear models and empirical Bayes methods for assessing differential "
    "expression in microarray experiments. Statistical Applications in Genetics and Molecular "
    "Biology 3:3."
)
QUASI_LIKELIHOOD_CITATION = (
    "Lund SP, Nettleton D, McCarthy DJ, Smyth GK (2012). Detecting differential expression in "
    "RNA-sequence data using quasi-likelihood with shrunken dispersion estimates. Statistical "
    "Applications in Genetics and Molecular Biology 11(5):8."
)
Q_VALUES_CITATION = (
    "Storey JD (2002). A direct approach to false discovery rates. Journal of the Royal "
    "Statistical Society B 64:479–498."
)
JACCARD_CITATION = (
    "Hennig C (2007). Cluster-wise assessment of cluster stability. Computational Statistics and "
    "Data Analysis 52:258–271."
)
FDR_CITATION = (
    "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B 57:289–300."
)

_MAX_NAME_LENGTH = 80


def escape_surrogates(text: str) -> str:
    """Escape the surrogates that stand for a path's undecodable bytes, which UTF-8 cannot store."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def format_count(number: int, noun: str) -> str:
    """Format `number` followed by `noun`, in the plural unless `number` is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_names(names: Iterable[object], max_count: int | None = 5) -> str:
    """Return `names` quoted and comma-separated, for a message.

    Names beyond the first `max_count` are only counted; None lists all of them. Each name is
    truncated to `_MAX_NAME_LENGTH` characters.

    >>> format_names(["a", "b", "c"], max_count=2)
    '"a", "b" and 1 more'
    """
    strings = [str(name) for name in names]
    quoted = [
        f'"{name}"' if len(name) <= _MAX_NAME_LENGTH else f'"{name[: _MAX_NAME_LENGTH - 3]}..."'
        for name in strings[:max_count]
    ]
    omitted_count = len(strings) - len(quoted)
    return ", ".join(quoted) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_example_names(names: Collection[str]) -> str:
    """Format up to three of `names`, evenly spaced in sorted order."""
    step = max(1, len(names) // 3)
    return format_names(sorted(names)[step // 2 :: step][:3])
