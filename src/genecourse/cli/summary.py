"""Print the design and the result of an analysis to the terminal."""

import shutil
import textwrap
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from genecourse.data.table import TimeCourse
    from genecourse.results.result import Result

_MAX_PRINTED_CLUSTERS = 30
_LOW_STABILITY = 0.6


def print_design(course: TimeCourse) -> None:
    """Print the parsed design, so that the user can check it before the analysis runs."""
    _print_wrapped(f"Read {len(course.values):,} genes: {course.design.describe()}")


def print_result(result: Result, skipped_note_count: int = 0) -> None:
    """Print the notes, the question, the gene counts, clusters and choice of k.

    The first `skipped_note_count` notes are omitted, because they have already been printed.
    """
    from genecourse.results.schema import STATUSES

    for note in result.notes[skipped_note_count:]:
        if note != result.question:
            _print_wrapped(note)
    click.echo(f"\n{result.question}".rstrip())
    click.secho(result.format_summary(), bold=True)
    for status, count in result.counts.items():
        if count and status != "clustered":
            _print_wrapped(f"{count:>9,} {status}: {STATUSES[status]}")
    if result.k:
        _print_clusters(result)
    _print_k_choice(result)


def print_enrichment(result: Result) -> None:
    """Print the top gene set of each cluster, if the result has been tested for enrichment."""
    if result.enrichment is None:
        return
    from genecourse.plotting.labels import select_top_terms

    click.echo(f"\n{result.settings['gene_sets']['summary']}")
    clusters = range(1, min(result.k, _MAX_PRINTED_CLUSTERS) + 1)
    terms_by_cluster = select_top_terms(result, (result.labels == cluster for cluster in clusters))
    if any(terms_by_cluster):
        click.echo("\n  cluster  adjusted p  top gene set")
    for cluster, terms in zip(clusters, terms_by_cluster, strict=True):
        if terms:
            click.echo(f"{cluster:>9}{terms[0].adjusted_p:>12.1e}  {terms[0].label}")


def _print_clusters(result: Result) -> None:
    has_stability = result.clusters["stability"].notna().any()
    click.echo(f"\n  cluster    genes  {'stability  ' if has_stability else ''}shape")
    for row in result.clusters.head(_MAX_PRINTED_CLUSTERS).to_dict("records"):
        stability = f"{row['stability']:>9.2f}  " if has_stability else ""
        prefix = f"{row['cluster']:>9}{row['size']:>9,}  {stability}"
        _print_wrapped(prefix + row["description"], indent=len(prefix))
    if result.k > _MAX_PRINTED_CLUSTERS:
        click.echo(f"  and {result.k - _MAX_PRINTED_CLUSTERS:,} more in clusters.tsv")
    if (result.clusters["stability"] < _LOW_STABILITY).any():
        click.echo()
        _print_wrapped(
            "Stability is the expected overlap (Jaccard index) with a repeat of the experiment. "
            f"Below {_LOW_STABILITY}, noise reassigns many genes to a neighbouring cluster: use "
            "the genes with high confidence in genes.tsv, or a smaller k."
        )


def _print_k_choice(result: Result) -> None:
    choice = result.choice
    click.echo()
    if choice.get("suggested") not in (None, result.k):
        _print_wrapped(f"k = {result.k}, as requested. The suggested k is {choice['suggested']}.")
    _print_wrapped(choice.get("reason", ""))
    if "runners_up" in choice:
        if choice["runners_up"]:
            _print_wrapped(f"Alternatives: k = {' or '.join(map(str, choice['runners_up']))}.")
        if not choice["clear"] and result.settings["scale"] != "z-score":
            _print_wrapped(
                "Clusters reflect amplitude as well as shape; --scale z-score uses shape only."
            )
        return
    for score_name, lowest_k in choice.get("lowest", {}).items():
        decrease_k = choice["largest_decrease"].get(score_name)
        suffix = f", largest decrease at k = {decrease_k}" if decrease_k else ""
        _print_wrapped(f"  {score_name.upper()}: lowest at k = {lowest_k}{suffix}")


def _print_wrapped(text: str, indent: int = 2) -> None:
    width = shutil.get_terminal_size((1000, 0)).columns
    click.echo(textwrap.fill(text, max(width, 60), subsequent_indent=" " * indent))
