"""Render the report's HTML, with its styles, scripts and data inlined.

Static text, such as the methods paragraph and the settings, is rendered here. The scripts draw
everything else in the browser.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path, PurePath
from typing import Any

import jinja2
import pandas as pd

from genecourse.annotation.enrichment import ENRICHMENT_FDR, MIN_SET_SIZE
from genecourse.options import NO_ONTOLOGY
from genecourse.plotting.labels import capitalise_first, format_sample_warnings, format_title
from genecourse.report.encoding import encode_payload
from genecourse.report.payload import build_payload
from genecourse.results.result import Result, resolve_result
from genecourse.runtime.atomic_write import OverwritePolicy, PathLike, open_output
from genecourse.text import FDR_CITATION, format_count

_DEFAULT_RESULT_DIRECTORY = "results"
_STYLE_SHEETS = ("base.css", "controls.css", "content.css")
_IMPORT_PATTERN = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)
_EXPORT_PATTERN = re.compile(r"^export ", re.MULTILINE)
_OPTION_PATTERN = re.compile(r"(--profile \w+|--reference(?: NAME)?)")
# The statuses for which the "Excluded genes" section shows examples.
_EXAMPLE_STATUSES = ("shared_response", "constant_difference", "discordant", "uncertain", "flat")
_STATUS_EXPLANATIONS = {
    "shared_response": (
        "These genes change over time, but no condition differs significantly from the reference, "
        "so the change is not attributed to the treatment. To cluster them, run again with "
        "--profile time."
    ),
    "constant_difference": (
        "These genes differ between conditions, but do not change significantly over time in any "
        "of them. To cluster the differences, run again with --profile difference and --reference."
    ),
}
# Messages that are stored with the gene set settings, and shown in the "Gene sets" section.
_MESSAGE_SETTINGS = ("summary", "advice")
_MAX_SETTING_ITEMS = 29


def write_report(
    result: Result | PathLike, path: PathLike, *, folder: PathLike | None = None
) -> Path:
    """Write the interactive report: one HTML file that works offline.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory in which one is saved.
    path : path-like
        Output file. If it is ``report.html`` in the directory of a saved result, the file becomes
        part of that result.
    folder : path-like, optional
        Directory of the saved result, for the ``recut`` commands that the page shows. By default,
        `result` if that is a directory, otherwise ``"results"``.

    Returns
    -------
    pathlib.Path
        The file written.

    Examples
    --------
    >>> import genecourse as gc
    >>> from tempfile import TemporaryDirectory
    >>> course, _ = gc.simulate("S24")
    >>> result = gc.cluster(course, k=4, method="cgr")
    >>> with TemporaryDirectory() as directory:
    ...     gc.write_report(result, f"{directory}/report.html").is_file()
    True
    """
    default_directory = _DEFAULT_RESULT_DIRECTORY if isinstance(result, Result) else result
    page = render_report(resolve_result(result), folder or default_directory)
    with open_output(path, overwrite=OverwritePolicy.ATTACH) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")
    return Path(path).expanduser()


def render_report(result: Result, result_directory: PathLike = _DEFAULT_RESULT_DIRECTORY) -> str:
    """Return the report's HTML. Its ``recut`` commands refer to `result_directory`."""
    data, arrays = build_payload(result)
    directory_name = _format_directory_name(result_directory)
    data["recutCommands"] = _build_recut_commands(directory_name, data["cuts"])
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        format_count=format_count, capitalise_first=capitalise_first, format_title=format_title
    )
    environment.filters["split_options"] = _OPTION_PATTERN.split
    inputs = [(_format_setting_value(source.name), source.sha256) for source in result.sources]
    statuses = {status["name"]: status for status in data["statuses"]}
    samples = result.samples.map(_format_table_cell)
    sample_warnings = zip(result.design.samples, format_sample_warnings(result), strict=True)
    question, question_mark, question_hint = result.question.removeprefix("Question: ").partition(
        "? "
    )
    return environment.from_string(_read_asset("page.html")).render(
        result=result,
        title=", ".join(name for name, _ in inputs[:3]) or Path(result_directory).name,
        statuses=statuses.values(),
        example_statuses=[statuses[name] for name in _EXAMPLE_STATUSES if name in statuses],
        sample_warnings=[f"{name} ({warning})" for name, warning in sample_warnings if warning],
        embedded_gene_count=len(arrays["inputRows"]),
        question=capitalise_first(question + question_mark).strip(),
        question_hint=question_hint.strip(),
        notes=[note for note in _list_notes(result) if note != result.question],
        status_explanations=_STATUS_EXPLANATIONS,
        is_fitted=data["profiles"]["isFitted"],
        has_imputed_values=arrays.get("samples.imputedBits", arrays["profiles.imputedBits"]).any(),
        has_imputed_profiles=arrays["profiles.imputedBits"].any(),
        has_profile_switch=data["profiles"]["isFitted"] and len(set(result.design.conditions)) > 1,
        is_difference=data["profiles"]["isDifference"],
        has_contrasts=bool(data["contrasts"]),
        rhythms=data["rhythms"],
        directory_name=directory_name,
        has_scores=bool(data["scores"]),
        gene_sets=result.settings.get("gene_sets"),
        significance_level=ENRICHMENT_FDR,
        samples=samples.loc[:, samples.ne("").any()],
        methods=build_methods_paragraph(result),
        references=list_references(result),
        languages={step.language for step in result.steps},
        settings=format_settings(result.settings),
        inputs=inputs,
        style=bundle_styles(),
        script=_bundle_scripts(),
        payload=encode_payload(data, arrays),
    )


def build_methods_paragraph(result: Result) -> str:
    """Return a paragraph that describes the analysis, for the methods section of a paper."""
    sentences = [
        f"Time courses of {format_count(len(result.genes), 'gene')}, measured at "
        f"{result.design.describe()}, were analysed with genecourse {result.version}.",
        *result.methods,
    ]
    if "used" in result.samples and not (is_used := result.samples["used"]).all():
        names = ", ".join(result.samples["sample"][~is_used].astype(str))
        sentences.append(f"The samples left out were: {names}.")
    if result.k:
        is_automatic = result.choice.get("suggested") == result.k and not result.settings.get("k")
        selection = "selected automatically from the data" if is_automatic else "set by the analyst"
        sentences.append(
            f"The result has {format_count(len(result.rows), 'gene')} in "
            f"{format_count(result.k, 'cluster')}; the number of clusters was {selection}."
        )
    if result.k and (matched_sets := result.gene_sets) and len(matched_sets.terms):
        source = result.settings["gene_sets"]["source"]
        source_phrase = f" in {source}" if source else ""
        sentences.append(
            f"Each cluster was tested for over-representation of "
            f"{format_count(len(matched_sets.terms), 'gene set')} (those{source_phrase} with at "
            f"least {MIN_SET_SIZE} measured genes) by a one-sided hypergeometric test against the "
            f"{len(matched_sets.genes):,} measured genes, and p-values were adjusted within each "
            "cluster (Benjamini and Hochberg 1995)."
        )
        if (ontology := result.settings["gene_sets"].get("ontology", NO_ONTOLOGY)) != NO_ONTOLOGY:
            sentences.append(
                f"Annotations were propagated along the is_a and part_of relations of {ontology}."
            )
    return " ".join(sentences)


def list_references(result: Result) -> list[str]:
    """Return the works that the methods paragraph cites, in alphabetical order."""
    has_enrichment = result.enrichment is not None and len(result.enrichment) > 0
    return sorted({*result.citations, *([FDR_CITATION] if has_enrichment else [])})


def format_settings(
    settings: Mapping[str, Any], *, nested_placeholder: str | None = None
) -> list[tuple[str, str]]:
    """Format `settings` as (name, text) pairs, omitting None and empty lists.

    Parameters
    ----------
    settings : mapping
        Values are scalars, lists or nested mappings.
    nested_placeholder : str, optional
        Text that replaces a mapping, or a list that contains one. By default, a mapping is
        flattened to dotted names.

    Examples
    --------
    >>> settings = {"k": None, "rates": [0.1, 0.5], "imputation": {"k": 10}}
    >>> format_settings(settings)
    [('rates', '0.1, 0.5'), ('imputation.k', '10')]
    >>> format_settings(settings, nested_placeholder="see study.json")
    [('rates', '0.1, 0.5'), ('imputation', 'see study.json')]
    """

    def format_entries(entries: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
        for name, value in entries.items():
            items = value if isinstance(value, list | tuple) else [value]
            if nested_placeholder and any(isinstance(item, Mapping) for item in items):
                yield prefix + name, nested_placeholder
            elif isinstance(value, Mapping):
                yield from format_entries(value, f"{prefix}{name}.")
            elif len(items) > _MAX_SETTING_ITEMS:
                yield prefix + name, f"{len(items):,} entries"
            elif items and value is not None and name not in _MESSAGE_SETTINGS:
                yield prefix + name, ", ".join(map(_format_setting_value, items))

    return list(format_entries(settings, ""))


def bundle_styles() -> str:
    """Concatenate the report's style sheets."""
    return "\n".join(_read_asset(f"styles/{name}") for name in _STYLE_SHEETS)


def _bundle_scripts() -> str:
    """Concatenate main.js and its transitive imports into one module, dependencies first.

    The modules then share one scope, so their top-level names must be unique.
    """
    sources: dict[str, str] = {}

    def add_module(name: str) -> None:
        source = _read_asset(f"scripts/{name}")
        for dependency in _IMPORT_PATTERN.findall(source):
            if dependency not in sources:
                add_module(dependency)
        sources[name] = _EXPORT_PATTERN.sub("", _IMPORT_PATTERN.sub("", source))

    add_module("main.js")
    return "\n".join(sources.values())


def _read_asset(name: str) -> str:
    return resources.files("genecourse.report").joinpath(name).read_text(encoding="utf-8")


def _format_directory_name(result_directory: PathLike) -> str:
    # Reports are shared, so they must not disclose absolute paths.
    path = Path(result_directory).expanduser()
    is_local = path.name and not path.is_absolute() and ".." not in path.parts
    name = path.as_posix() if is_local else path.resolve().name
    return f"./{name}" if name.startswith("-") else name


def _build_recut_commands(name: str, k_values: Iterable[int]) -> dict[int, str]:
    """Return the shell command that saves the cut of the result `name` at each of `k_values`."""
    return {
        k: shlex.join(["genecourse", "recut", name, "-k", str(k), "-o", f"{name}-k{k}"])
        for k in k_values
    }


def _list_notes(result: Result) -> list[str]:
    """Return the notes without the absolute input paths that a result of format 1 can contain."""
    notes = list(result.notes)
    for source in result.sources:
        notes = [note.replace(source.name, _format_setting_value(source.name)) for note in notes]
    return notes


def _format_setting_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    # Reports are shared, so they must not disclose absolute paths.
    path = PurePath(str(value))
    return path.name if path.is_absolute() else str(value)


def _format_table_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
