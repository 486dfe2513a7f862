"""Generate docs/reference.md from the NumPy-style docstrings of the public API.

Run it with ``make reference``. tests/test_docs.py checks that the committed page is current.
"""

import inspect
import pkgutil
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import genecourse as gc

REFERENCE_PATH = Path(__file__).with_name("reference.md")
MAX_SIGNATURE_WIDTH = 96

INTRODUCTION = """\
# Python reference

<!-- Generated from the docstrings by `make reference`. Do not edit. -->

`gc` is `import genecourse as gc`, `np` is NumPy and `pd` is pandas. Matrices are genes × samples,
and NaN is a missing value. Classes without a prefix are return types, and are not constructed
directly. An example may call its function without the prefix. `gc.__version__` is the installed
version. [Python](python.md) is the introduction."""

# A bare name is an attribute of `genecourse`, and a dotted name is relative to that package.
NAMES_BY_TOPIC = {
    "Reading": "read read_table read_gene_list read_gene_sets TimeCourse Table Design "
    "data.table.Source readers.gene_sets.GeneSet",
    "Tests and fold changes": "fit_linear_models pipeline.linear_models.LinearModels",
    "Clustering": "cluster recut enrich load Result results.schema.KChoice results.schema.Units "
    "results.schema.GeneProfiles thread_limit",
    "Comparing results": "compare_results annotation.comparison.ResultComparison plot_comparison",
    "Output": "export annotate write_report save_figures plot_overview plot_profiles "
    "plot_genes plot_dendrogram plot_validation",
    "Trees": "cgr hclust linkage hierarchy.fits.Fit hierarchy.fits.CgrFit "
    "hierarchy.fits.CgrDistances hierarchy.partitions.RTree",
    "Imputation": "impute complete overview compare_imputers imputation.completion.Completion "
    "imputation.overview.Overview imputation.comparison.Comparison",
    "Partition scores": "adjusted_rand cpp cpp_f k_algo misclustering",
    "Simulation": "simulate simulation.experiments.plan_experiment simulation.experiments.measure "
    "simulation.scenarios.Simulation simulation.experiments.ExperimentPlan",
    "Studies": "study_scenarios study_missing Study reference_set representative_subset "
    "hide_values knn_errors",
    "Estimators": "estimators.CourseClustering estimators.GapImputer",
    "Errors": "GenecourseError InputError OptionError TooLargeError GenecourseWarning",
}
PUBLIC_MODULES = ("estimators", "simulation.experiments")
FIELD_SECTIONS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns", "See Also")


def build_reference() -> str:
    """Return the Markdown of the whole page."""
    index = ["| Topic | Names |", "| --- | --- |"]
    blocks = []
    for topic, names in NAMES_BY_TOPIC.items():
        blocks.append(f"## {topic}")
        links = []
        for name in names.split():
            title, target = resolve_name(name)
            links.append(format_link(title))
            blocks.extend(format_entry(title, target))
        index.append(f"| {topic} | {', '.join(links)} |")
    return "\n\n".join([INTRODUCTION, "\n".join(index), *blocks]) + "\n"


def resolve_name(name: str) -> tuple[str, Any]:
    """Return the heading and the object for a name in `NAMES_BY_TOPIC`."""
    module, _, attribute = name.rpartition(".")
    if not module:
        return f"gc.{name}", getattr(gc, name)
    target = pkgutil.resolve_name(f"genecourse.{module}:{attribute}")
    is_importable = module in PUBLIC_MODULES and not is_named_tuple(target)
    return f"genecourse.{name}" if is_importable else attribute, target


def is_named_tuple(target: Any) -> bool:
    return inspect.isclass(target) and issubclass(target, tuple)


def format_link(title: str) -> str:
    return f"[`{title.rpartition('.')[2]}`](#{title.replace('.', '').lower()})"


def format_entry(title: str, target: Any) -> Iterator[str]:
    """Yield the Markdown blocks of a function, or of a class and its public members."""
    sections = parse_docstring(target)
    yield f"### `{title}`"
    if inspect.isfunction(target) or "Parameters" in sections:
        yield format_signature(title, target)
    yield from format_sections(sections)
    if not inspect.isclass(target):
        return
    for name, member in vars(target).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            if not re.search(rf"^(\w+, )*{name}\b", sections.get("Attributes", ""), re.M):
                yield f"#### `{target.__name__}.{name}`"
                yield from format_sections(parse_docstring(member))
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            method = getattr(target, name)
            yield f"#### `{target.__name__}.{name}`"
            yield format_signature(name, method)
            yield from format_sections(parse_docstring(method))


def format_signature(name: str, target: Any) -> str:
    """Return a code block of the signature. Annotations are omitted: docstrings give the types."""
    parameters = inspect.signature(target, annotation_format=Format.FORWARDREF).parameters
    signature = inspect.Signature(
        [
            parameter.replace(annotation=parameter.empty)
            for parameter in parameters.values()
            if parameter.name != "self"
        ]
    )
    code = textwrap.fill(f"{name}{signature}", MAX_SIGNATURE_WIDTH, subsequent_indent="    ")
    return f"```text\n{code}\n```"


def parse_docstring(target: Any) -> dict[str, str]:
    """Return the text of each section by its heading, which is empty for the summary."""
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(target) or "", flags=re.M)]
    return {heading: text.strip() for heading, text in zip(parts[::2], parts[1::2], strict=True)}


def format_sections(sections: dict[str, str]) -> Iterator[str]:
    for heading, text in sections.items():
        if heading == "Examples":
            yield from format_examples(text)
            continue
        if heading:
            yield f"**{heading}**"
        if heading == "See Also":  # Its lines are "name : description", without a type.
            text = text.replace(" : ", "\n    ")
        yield format_fields(text) if heading in FIELD_SECTIONS else format_prose(text)


def format_fields(text: str) -> str:
    """Convert ``name : type`` lines and their indented descriptions to a list."""
    items = []
    for field in re.split(r"\n+(?=\S)", text):
        header, _, description = field.partition("\n")
        name, _, type_name = header.partition(" : ")
        label = f"`{name.replace('`', '')}`" + (
            f" ({format_prose(type_name)})" if type_name else ""
        )
        description = format_prose(" ".join(description.split()))
        items.append(f"- {label}: {description}" if description else f"- {label}")
    return "\n".join(items)


def format_examples(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        is_doctest = paragraph.startswith(">>>")
        yield f"```pycon\n{paragraph}\n```" if is_doctest else format_prose(paragraph)


def format_prose(text: str) -> str:
    """Convert reStructuredText literals to Markdown, and escape markup characters outside them."""
    parts = text.replace("``", "`").split("`")
    parts[::2] = [re.sub(r"\*|<(?=\w)", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts)


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), "utf-8")
