"""The `cluster` and `demo` commands, which run the full analysis."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from genecourse.cli.options import (
    PATH_TYPE,
    POSITIVE_INTEGER,
    SINGLE_FILE,
    InputOptions,
    add_course_options,
    tables_argument,
    threads_option,
)
from genecourse.cli.output import ResultWriter, add_output_options
from genecourse.cli.summary import print_design, print_result
from genecourse.options import (
    CGR_METRIC,
    DEFAULT_FDR,
    DEFAULT_IMPUTATION_METHOD,
    DEFAULT_LINKAGE,
    DEFAULT_MAX_K,
    DEFAULT_MAX_MISSING,
    DEFAULT_METHOD,
    DEFAULT_MIN_CHANGE,
    DEFAULT_MIN_COUNT,
    DEFAULT_TIME_AXIS,
    DIFFERENCE_W,
    IMPUTATION_METHODS,
    LOG_BASES,
    METHODS,
    METRICS,
    NO_IMPUTATION,
    PROFILES,
    PUBLISHED_W,
    R_LINKAGES,
    SCALED_W,
    SCALINGS,
    TIME_AXES,
    VALUE_TYPES,
)
from genecourse.runtime.atomic_write import open_output

if TYPE_CHECKING:
    from genecourse.data.table import TimeCourse

_DEMO_TABLE_FILE = "expression.tsv"
_DEMO_SAMPLE_SHEET_FILE = "samples.tsv"
_DEMO_GENE_SETS_FILE = "gene-sets.gmt"


@click.command(
    "cluster",
    short_help="Cluster a time course and write tables, figures and a report.",
    context_settings={"show_default": True},
)
@tables_argument
@add_output_options
@add_course_options
@click.option(
    "--method",
    type=click.Choice(METHODS),
    default=DEFAULT_METHOD,
    help="stable normalises, filters genes and refines the clusters; cgr runs the published "
    "algorithm on the input values.",
)
@click.option(
    "--profile",
    type=click.Choice(PROFILES),
    default="auto",
    help="With several conditions, what is tested and clustered: the difference from the "
    "reference, the change over time, or both jointly. auto uses the difference if there is a "
    "reference.",
)
@click.option(
    "--reference",
    metavar="NAME",
    help="Condition, or level of a factor, that the others are compared with. By default, one "
    "named like a control.",
)
@click.option(
    "--period",
    type=click.FloatRange(0, min_open=True),
    metavar="T",
    help="Also fit a rhythm of this period, in the unit of the times. 24 h for ZT and CT times.",
)
@click.option(
    "--shape-prior/--no-shape-prior",
    default=True,
    help="Raise the power of the tests with the shapes that responders share.",
)
@click.option(
    "-k",
    type=POSITIVE_INTEGER,
    metavar="N",
    help="Number of clusters. Default: chosen from the data.",
)
@click.option(
    "--max-k",
    type=click.IntRange(min=2),
    default=DEFAULT_MAX_K,
    metavar="N",
    help="Maximum k to evaluate.",
)
@click.option("--keep-all", is_flag=True, help="Cluster every tested gene, significant or not.")
@click.option(
    "--genes",
    **SINGLE_FILE,
    metavar="LIST",
    help="Cluster the genes in this file instead: a list, or a DESeq2, edgeR or limma table, of "
    "which the rows that pass --fdr are taken.",
)
@click.option(
    "--fdr",
    type=click.FloatRange(0, 1, min_open=True),
    default=DEFAULT_FDR,
    metavar="RATE",
    help="False discovery rate threshold of the test for differential expression.",
)
@click.option(
    "--min-change",
    type=click.FloatRange(min=0),
    default=DEFAULT_MIN_CHANGE,
    metavar="LOG2",
    help="Minimum log2 fold change of a clustered gene: 1 is twofold.",
)
@click.option(
    "--min-count",
    type=click.FloatRange(min=0),
    default=DEFAULT_MIN_COUNT,
    metavar="N",
    help="Minimum mean count that a gene must reach at one time point or more.",
)
@click.option("--keep-samples", is_flag=True, help="Keep outlier and possibly swapped samples.")
@click.option(
    "--values",
    type=click.Choice(VALUE_TYPES),
    default="auto",
    help="Type of the input values. linear is log-transformed but not normalised between "
    "samples; z-scores are per gene; ct is qPCR cycles; proportions may be percentages.",
)
@click.option(
    "--log-base",
    type=click.Choice(list(LOG_BASES)),
    help="Base of values that are logs. Default: recognised where possible, or else 2.",
)
@click.option(
    "--control-genes",
    metavar="LIST",
    help="Normalise on these unchanged genes: a file, or ids separated by commas. ERCC spike-ins "
    "are recognised without it.",
)
@click.option(
    "--scale",
    type=click.Choice(SCALINGS),
    default="auto",
    help="Scaling of each gene. auto centres, but keeps ratios relative to their baseline.",
)
@click.option(
    "--time-axis",
    type=click.Choice(TIME_AXES),
    default=DEFAULT_TIME_AXIS,
    help="Spacing of the time points when computing slopes.",
)
@click.option(
    "-w",
    type=click.FloatRange(0, 1),
    metavar="W",
    help="Weight of levels relative to slopes: 1 is levels only, 0 is slopes only. Default: "
    f"{SCALED_W}; {DIFFERENCE_W:g} for differences; {PUBLISHED_W} with --method cgr or --scale "
    "none.",
)
@click.option(
    "--linkage",
    type=click.Choice(list(R_LINKAGES), case_sensitive=False),
    default=DEFAULT_LINKAGE,
    metavar="NAME",
    help=f"Linkage for --method cgr, named as in R: {', '.join(R_LINKAGES)}.",
)
@click.option(
    "--metric",
    type=click.Choice([CGR_METRIC, *METRICS], case_sensitive=False),
    default=CGR_METRIC,
    metavar="NAME",
    help=f"Metric for --method cgr: cgr (levels and slopes), or {', '.join(METRICS)}.",
)
@click.option("-p", default=2.0, metavar="P", help="Exponent of the Minkowski metric.")
@click.option(
    "--impute",
    type=click.Choice([*IMPUTATION_METHODS, NO_IMPUTATION], case_sensitive=False),
    default=DEFAULT_IMPUTATION_METHOD,
    metavar="NAME",
    help=f"Imputation method: {', '.join(IMPUTATION_METHODS)}, or none with --method cgr.",
)
@click.option(
    "--max-missing",
    type=click.FloatRange(0, 1),
    default=DEFAULT_MAX_MISSING,
    metavar="FRACTION",
    help="Exclude genes that have no value at more than this fraction of the time points.",
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed for resampling."
)
@threads_option
def run_cluster_command(
    tables: tuple[Path, ...],
    writer: ResultWriter,
    inputs: InputOptions,
    genes: Path | None,
    control_genes: str | None,
    **options: Any,
) -> None:
    """Cluster the genes of a time course, and write a result directory.

    \b
    Examples:
      genecourse cluster expression.tsv -o results
      genecourse cluster counts.csv --samples samples.csv --gene-sets go.gmt -o results
      genecourse cluster rep1.txt rep2.txt --method cgr -k 12 -o results

    TABLE has a row per gene and a column per sample. Times and replicates come from a sample
    sheet, or from headers such as t16_rep2. `genecourse inspect` shows how a table is parsed.
    """
    from genecourse.pipeline.run import cluster
    from genecourse.readers.gene_lists import read_gene_list

    writer.check_preconditions()
    gene_list = read_gene_list(genes, fdr=options["fdr"]) if genes else None
    if control_genes is not None:
        options["control_genes"] = _parse_control_genes(control_genes)
    course = inputs.read_course(tables)
    print_design(course)
    result = cluster(course, genes=gene_list, **options)
    result = dataclasses.replace(result, settings=result.settings | {"reading": inputs.to_record()})
    print_result(result, skipped_note_count=len(course.table.notes))
    writer.write_result(result)


def _parse_control_genes(text: str) -> list[str]:
    """Return the ids in the file that `text` names, or else those that it separates by commas."""
    from genecourse.readers.gene_lists import read_gene_list

    if Path(text).expanduser().exists():
        return read_gene_list(text)
    return [name.strip() for name in text.split(",") if name.strip()]


@click.command("demo", short_help="Simulate a realistic experiment and analyse it.")
@click.option(
    "-o",
    "--output",
    "output_directory",
    default="genecourse-demo",
    show_default=True,
    metavar="DIR",
    type=PATH_TYPE,
    help="Output directory.",
)
def run_demo_command(output_directory: Path) -> None:
    """Simulate a heat shock and an untreated control, and analyse them with the defaults.

    \b
    Examples:
      genecourse demo
      genecourse demo -o my-demo

    The simulated files are saved in DIR/input, as examples of the input formats.
    """
    writer = ResultWriter(output_directory)
    writer.start_figure_worker()
    from genecourse.annotation.enrichment import enrich
    from genecourse.pipeline.run import cluster
    from genecourse.simulation.experiments import simulate_experiment, simulate_gene_sets

    writer.check_preconditions()
    course, truth = simulate_experiment()
    gene_sets = simulate_gene_sets(truth)
    print_design(course)
    result = cluster(course)
    print_result(result)
    writer.write_result(enrich(result, gene_sets, source=_DEMO_GENE_SETS_FILE))
    input_directory = output_directory / "input"
    if not input_directory.expanduser().exists():  # The user may have edited an earlier copy.
        _write_demo_inputs(course, gene_sets, input_directory)
    command = [
        *("genecourse", "cluster", str(input_directory / _DEMO_TABLE_FILE)),
        *("--samples", str(input_directory / _DEMO_SAMPLE_SHEET_FILE)),
        *("--gene-sets", str(input_directory / _DEMO_GENE_SETS_FILE)),
        *("-o", "again"),
    ]
    click.echo(f"To run the same analysis from the saved input files:\n  {shlex.join(command)}")


def _write_demo_inputs(
    course: TimeCourse, gene_sets: dict[str, list[str]], directory: Path
) -> None:
    """Write the simulated inputs. They are not in the manifest, so later runs keep them."""
    from genecourse.writers.exports import format_gmt_line
    from genecourse.writers.tables import write_frame, write_table

    write_table(course.table, directory / _DEMO_TABLE_FILE)
    sample_sheet = course.design.to_frame()
    sample_sheet["time"] = [f"{time:g} {course.design.time_unit}" for time in sample_sheet["time"]]
    write_frame(sample_sheet, directory / _DEMO_SAMPLE_SHEET_FILE)
    lines = (format_gmt_line(name, "", genes) + "\n" for name, genes in gene_sets.items())
    with open_output(directory / _DEMO_GENE_SETS_FILE) as temporary_path:
        temporary_path.write_text("".join(lines), encoding="utf-8")
