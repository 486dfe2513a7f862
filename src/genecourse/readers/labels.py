"""Patterns of conventional column names, and predicates on names and per-sample labels."""

import functools
import re
import unicodedata
from collections.abc import Hashable, Sequence

from genecourse.errors import InputError
from genecourse.text import format_names

# Sample sheet columns by name, each with one label per sample.
type SampleMetadata = dict[str, list[str]]


class NamePattern:
    """A set of names, defined by a regular expression in which spaces are optional.

    Membership ignores case, punctuation and the affixes that GEO and other programs add.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern.replace(" ", " ?"))

    def __contains__(self, name: str) -> bool:
        return self._pattern.fullmatch(_strip_program_affixes(name)) is not None


_FEATURE = "gene|transcript|tx|protein|probe|probe set|feature|target|tracking|locus|ensembl|entrez"
_FEATURE += "|mirna|metabolite|analyte"
_UNIT = "s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|wks?|weeks?|months?|years?"
_AGE = f"(dev |developmental |development )?stage|age( in)?( ({_UNIT}))?"
_FOLD_CHANGE = "(.* )?(log2? fc|log2? fold change)( .*)?"
_P_VALUE = "(.* )?(p val(ue)?|q val(ue)?|p adj(ust)?|adj p|fdr)( .*)?"
_QUALITY = (
    r"(.* )?\b(lfc se|base mean|ave expr|log cpm|conf (lo|hi)|nbeads|ms ms count"
    r"|sequence coverage|mol(ecular)? weight)\b.*"
)
_NORMALISED = "tpm|[fr]pkm|(log2? )?cpm|norm|normali[sz]ed|vst|vsd|rlog|log(2|10)|z ?scores?"
_CYCLES = "(mean |avg |raw )?(d|δ|delta ){0,2}c[tq]( (mean|values?))?|cp|crt"
_COUNTS = "(raw |read |est |expected |estimated )?counts?|num reads"
_ID_SUFFIX = "( (id|no|nr|num|number|name))?"

ID = NamePattern(
    rf"({_FEATURE})s?|(({_FEATURE}|uniq|unique|row|stable) )*(ids?|identifier)|id ref|y?orf|spot"
    "|uid|protein groups?|locus tag|systematic name|ensembl gene id version"
)
NAME = NamePattern(
    rf"(({_FEATURE}|external|hgnc|mgi|official|short|row) )*(names?|symbols?|accession)"
    r"( [a-z]+)?|uniprot( id)?|refseq|entrez gene"
)
ANNOTATION = NamePattern(
    r"((gene|transcript|protein|effective|eff|exon|seq|sequence) )?(length|len|width|size)( bp)?"
    r"|(gene |tx )?(start|end|stop)( pos| position| bp)?|chr|chrom|chromosome( name)?|seqnames?"
    r"|strand|pos|position|gc( content| percent)?|(gene )?(description|(bio)?type)|notes?|comments?"
    r"|gweight|gorder|gid|stat|score|rank|index|cluster|module"
    rf"|{_FOLD_CHANGE}|{_P_VALUE}|{_QUALITY}"
    r"|mean|average|median|sum|total|sd|stdev|variance|cv|min|max|mw( kda)?|coverage"
    r"|((med|row|average|precursor) )?(m z|rt|retention time)( min| s| sec)?|charge"
    r"|((exact|neutral|mono ?isotopic|molecular) )?mass( da)?"
    r"|tax id|(\D* )?(peptides|psms)"
)
OTHER_ID = NamePattern(r"\D+\sids?")
SAMPLE = NamePattern(rf"(sample|library|array|column|file)s?{_ID_SUFFIX}")
TIME = NamePattern(
    rf"((sampling|collection|harvest|treatment) )?time( points?)?( in)?( ({_UNIT}))?|tp|zt"
    r"|[hd]p[if]|time (post|after) .*|(mins?|minutes?|hrs?|hours?|days?|weeks?|months?)"
    rf"( (post|after) .*)?|{_AGE}"
)
AGE = NamePattern(_AGE)
REPLICATE = NamePattern(
    rf"(bio |biol |biological )?(rep|repl|replicate|repeat)s?{_ID_SUFFIX}|b rep"
)
SUBJECT = NamePattern(
    "(mouse|rat|animal|subj(ect)?|donor|patient|individual|participant|volunteer|plant)"
    + _ID_SUFFIX
)
TECHNICAL = NamePattern(
    rf"(tech|technical)( (rep|replicate))?{_ID_SUFFIX}|t rep|lane|run|injection"
)
CONDITION = NamePattern(
    r"conditions?|strain|genotype( variation)?|treatment|group\d?|tissue|(cell )?line|cell type"
    r"|agent|drug|dose|diet|infection|stimul(us|ation)|disease( state)?|temperature|medium"
    r"|cultivar"
)
BATCH = NamePattern(
    rf"(sex|gender|batch|block|plate|(tmt )?set|plex|experiment|flow cell|date){_ID_SUFFIX}"
)
# Processing steps shared by a group of samples, such as "seq_batch" or "extraction date".
PROCESSING = NamePattern(
    r".*batch.*|(.*\W)?(run|lane|plate|date|flow cell|chip|slide|plex)(id)?\b.*"
    rf"|(block|(tmt )?set|experiment){_ID_SUFFIX}"
)
DATE = NamePattern(r"(.*\W)?date\b.*")
VALUE = NamePattern(
    rf"values?|expression|expr|(raw |read |norm |normali[sz]ed )?counts?|raw|{_NORMALISED}"
    rf"|intensity|abundance|signal|ratio|{_CYCLES}|{_COUNTS}"
)
_VALUE_HINTS = {"ct": NamePattern(_CYCLES), "counts": NamePattern(_COUNTS)}
NORMALISED = NamePattern(_NORMALISED)
COMPUTED = NamePattern("l?fc|fold( change)?|[pqz]|log|scaled|imputed|corrected|diff(erence)?")
P_VALUE = NamePattern(_P_VALUE)
NON_DESIGN = NamePattern(
    r"notes?|comments?|remarks?|rine?|rqn|dv200|(rna )?conc(entration)? ng ul|avg spot len|m?bases"
    r"|m?bytes|lib(rary)? size|(norm|size) factors?|(total |mapped )?reads|(i[57] )?(index|barcode)"
    r"|fastq [12]|strandedness|replaceable|(create|release) date|(term source|protocol) ref"
)
# Labels of an injection or library that is not part of the experiment.
NON_SAMPLE = NamePattern(
    r"((solvent|extraction|process|method) )?(blanks?|blk|pool(ed)?( qc)?|qc( pool)?|wash|ntc"
    r"|bridge|toss(ed)?|drop(ped)?|discard(ed)?|excluded?|removed?|omit(ted)?|fail(ed)?"
    r"|outlier)( \d+)*"
)
MISSING_LABELS = frozenset({"", "na", "n/a", "nan", "#n/a"})
# Labels of a sample taken before the time course starts.
BASELINE = NamePattern("base line|basal|before|initial|start|pre( (treatment|dose|infection))?")
UNTREATED = NamePattern("control|ctrl|un(treated|infected|stimulated|induced)|naive")
# Genotypes and controls: an adjacent number is neither a dose nor part of a gene name.
REFERENCE = NamePattern(
    "wt|wild type|ko|kd|oe|mut(ant)?|mock|sham|veh(icle)?|dmso|pbs|ctr?l?|con(trol)?"
)
FOLD_CHANGE = NamePattern(_FOLD_CHANGE)
MELTED = NamePattern("variable|name|key|var2")
TIME_UNIT = NamePattern("(unit )?(time )?units?")
TOTAL = NamePattern("(grand |column )?(totals?|sum)|mean|average|median")
# Without a TOTAL row next to them, these may be gene names.
SUMMARY = NamePattern("min|max|sd|stdev|sem|cv|count|n")

# Other symbols are not separators, because they may distinguish groups: 6h+, 6h*, ♀.
SEPARATORS = re.compile(r"""(?:[-\s_,;:/\\|()[\]{}<>=#@&%~"'–—]|(?<!\d)\.|\.(?!\d))+""")
_NUMERAL_SEQUENCES = (
    "I II III IV V VI",
    "i ii iii iv v vi",
    "1st 2nd 3rd 4th",
    "one two three four",
)
_NUMERAL_VALUES = {
    word: value for sequence in _NUMERAL_SEQUENCES for value, word in enumerate(sequence.split(), 1)
}


@functools.lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Casefold `name` and replace its punctuation by spaces: ``Gene_ID`` gives ``gene id``."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))


def mask_numbers(name: str) -> str:
    """Normalise `name` and replace its numbers by #: ``t15_rep2`` gives ``t# rep#``."""
    return re.sub(r"\d+( \d+)*", "#", normalise_name(name))


@functools.lru_cache(maxsize=4096)
def _strip_program_affixes(name: str) -> str:
    """Normalise `name` without the affixes of ``time:ch1``, ``Factor Value[time]``, ``R.Label``."""
    name = re.sub(r"^((R|PG|EG)\.|[CT]: )(?=\D)", "", name)
    return re.sub("^(factor ?value|characteristics) | ch1$", "", normalise_name(name))


def is_design_column_name(name: str) -> bool:
    """Return whether `name` is a conventional name of a sample sheet column."""
    return any(name in pattern for pattern in (SAMPLE, TIME, REPLICATE, SUBJECT, CONDITION, BATCH))


def is_replicate_label(name: str) -> bool:
    """Return whether `name` has the form ``r1``, ``Rep 2`` or ``replicate_3``."""
    return re.fullmatch(r"r(ep|eplicate)? ?\d+", normalise_name(name)) is not None


def is_annotation_name(name: str) -> bool:
    """Return whether a column called `name` is a gene id or annotation, even if it is numeric."""
    # Perseus displays a type prefix on every column except the samples.
    has_perseus_prefix = name.startswith(("N: ", "C: ", "M: "))
    return has_perseus_prefix or any(
        name in pattern for pattern in (ID, NAME, OTHER_ID, ANNOTATION)
    )


def get_value_hint(quantity: str) -> str | None:
    """Return the value type that the column name `quantity` states, as ``Cq`` states "ct"."""
    if quantity.lstrip().startswith(("-", "−")):  # -ddCt is already a log ratio.
        return None
    return next((hint for hint, pattern in _VALUE_HINTS.items() if quantity in pattern), None)


def contains_words(text: str, words: str) -> bool:
    """Return whether `words` occur consecutively in `text`, ignoring case and separators."""
    return f" {normalise_name(words)} " in f" {normalise_name(text)} "


def find_name_index(
    requested: str, names: Sequence[str], source: str, option: str, noun: str = "column"
) -> int:
    """Return the index in `names` of the value of `option`, preferring an exact match.

    Raises InputError, which lists the valid names, if no name matches after normalisation.
    """
    for normalise in (str, normalise_name):
        for index, name in enumerate(names):
            if normalise(name) == normalise(requested):
                return index
    raise InputError(
        f'{source} has no {noun} "{requested}" for {option}. Choose from '
        f"{format_names(names, 20) or 'none'}."
    )


def determines_labels(keys: Sequence[Hashable], labels: Sequence[Hashable]) -> bool:
    """Return whether samples with equal `keys` always have equal `labels`."""
    return len(set(zip(keys, labels, strict=True))) == len(set(keys))


def is_same_partition(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    """Return whether two labellings divide the samples into the same groups."""
    return determines_labels(first, second) and determines_labels(second, first)


def group_times_by_label(labels: Sequence[str], times: Sequence[float]) -> dict[str, set[float]]:
    """Return the set of times at which each label occurs."""
    times_by_label: dict[str, set[float]] = {}
    for label, time in zip(labels, times, strict=True):
        times_by_label.setdefault(label, set()).add(time)
    return times_by_label


def has_replicate_labels(metadata: SampleMetadata) -> bool:
    """Return whether `metadata`, parsed from sample names, has a replicate or subject column."""
    return "replicate" in metadata or "subject" in metadata


def is_counting_sequence(numbers: Sequence[float]) -> bool:
    """Return whether `numbers` are 1, 2, 3, ..., with at most a quarter of them absent."""
    are_positive_integers = all(number >= 1 and number % 1 == 0 for number in numbers)
    return are_positive_integers and 3 * max(numbers) <= 4 * len(set(numbers))


def parse_ordinal(label: str) -> float:
    """Return the ordinal value of an integer, a letter or a numeral, or 0 for any other label."""
    if label in _NUMERAL_VALUES:
        return _NUMERAL_VALUES[label]
    if re.fullmatch("[A-Za-z]", label):
        return ord(label.upper()) - ord("A") + 1
    return float(label) if re.fullmatch(r"\d{1,6}", label) else 0
