"""The commands that operate on saved results: `recut`, `report`, `export`, `compare` and `plot`."""

import math
from pathlib import Path

import click

from genecourse.cli.options import (
    PATH_TYPE,
    POSITIVE_INTEGER,
    CommaSeparatedList,
    create_list_option,
    force_option,
    threads_option,
)
from genecourse.cli.output import (
    ResultWriter,
    add_output_options,
    add_report_options,
    parse_gene_option,
)
from genecourse.cli.summary import print_result
from genecourse.errors import check_choice
from genecourse.options import FIGURE_FORMATS, PLOT_TIME_AXES
from genecourse.runtime.atomic_write import (
    EXPORTS_DIRECTORY,
    OutputKind,
    OverwritePolicy,
    check_output,
    open_output,
)

# The only export that contains the enrichment table.
_WORKBOOK_PATH = Path(EXPORTS_DIRECTORY, "clusters.xlsx")
_MAX_PRINTED_PAIRS = 30


@click.command("recut", short_help="Cut a result at another k, or split or merge its clusters.")
@click.argument("result_directory", metavar="DIR", type=PATH_TYPE)
@click.option("-k", type=POSITIVE_INTEGER, metavar="N", help="Cut the tree into N clusters.")
@create_list_option("--split", int, "C,...", "Split each of these clusters in two.")
@click.option(
    "--merge",
    type=CommaSeparatedList(int),
    multiple=True,
    metavar="A,B",
    help="Merge these clusters into one. Repeat the option for each group to merge.",
)
@add_output_options
@threads_option
def run_recut_command(
    result_directory: Path,
    writer: ResultWriter,
    k: int | None,
    split: list[int] | None,
    merge: tuple[list[int], ...],
    threads: int | None,
) -> None:
    """Derive new clusters from the tree of a saved result. The input table is not needed.

    \b
    Examples:
      genecourse recut results -k 8 -o results-8
      genecourse recut results --split 3 -o finer
      genecourse recut results --merge 4,5 --merge 1,2 -o coarser

    Clusters are renumbered by shape. -k gives the same clusters as the slider in the report.
    """
    if sum(map(bool, (k, split, merge))) != 1:
        raise click.UsageError("Specify exactly one of -k, --split and --merge.")
    from genecourse.pipeline.recut import recut
    from genecourse.results.result import load

    writer.check_preconditions()
    previous = load(result_directory)
    result = recut(previous, k, split=split, merge=merge or None, threads=threads)
    print_result(result, skipped_note_count=len(result.notes))
    writer.write_result(result, previous)


@click.command(
    "report",
    short_help="Regenerate the report and figures, with gene sets, formats or labels.",
    context_settings={"show_default": True},
)
@click.argument("output_directory", metavar="DIR", type=PATH_TYPE)
@add_report_options
def run_report_command(writer: ResultWriter) -> None:
    """Write the report and the figures of a saved result, without reclustering.

    \b
    Examples:
      genecourse report results --figures pdf,png --label HSP104,SSA4
      genecourse report results --gene-sets wb.gaf.gz --ontology go-basic.obo
      genecourse report results --annotations symbols.tsv

    The figures are redrawn in every format that DIR already contains. --gene-sets and --annotations
    also update the tables, and the workbook in DIR/exports if it exists.
    """
    from genecourse.results.result import load

    writer.check_options()
    writer = writer.include_existing_formats()
    result = load(writer.output_directory)
    result_directory = writer.output_directory.expanduser()
    # One atomic update, so that a failure cannot leave new tables with old figures.
    with open_output(
        writer.output_directory, OutputKind.RESULT, OverwritePolicy.MERGE
    ) as temporary_directory:
        if writer.gene_sets or writer.annotations:
            result = writer.record_command(writer.add_enrichment(result), result)
            result.save(temporary_directory)
            if (result_directory / _WORKBOOK_PATH).exists():
                from genecourse.writers.exports import write_result_workbook

                (temporary_directory / EXPORTS_DIRECTORY).mkdir()
                write_result_workbook(result, temporary_directory / _WORKBOOK_PATH)
            result_directory = temporary_directory
        elif writer.label:
            from genecourse.results.serialisation import write_record

            result = writer.record_command(result, result)
            write_record(result, temporary_directory)
        writer.write_report_and_figures(result, result_directory, temporary_directory)
    writer.print_completion(result)


@click.command("export", short_help="Export a result for Excel, TreeView and enrichment tools.")
@click.argument("result_directory", metavar="DIR", type=PATH_TYPE)
@click.option(
    "-o",
    "--output",
    "output_path",
    metavar="PATH",
    type=PATH_TYPE,
    help="A .xlsx, .cdt, .nwk or .gmt file, or a directory for all formats. Default: DIR/exports.",
)
@click.option("--label", metavar="COL", help="Annotation column to use as gene names.")
@force_option
def run_export_command(
    result_directory: Path, output_path: Path | None, label: str | None, force: bool
) -> None:
    """Export a result as an Excel workbook, TreeView's CDT and GTR, Newick, GMT and gene lists.

    \b
    Examples:
      genecourse export results
      genecourse export results -o supplement.xlsx
      genecourse export results -o clusters.gmt --label "Gene Symbol"
    """
    from genecourse.writers.exports import export

    output_path = output_path or result_directory / EXPORTS_DIRECTORY
    click.echo(f"Wrote {export(result_directory, output_path, label=label, force=force)}")


@click.command("compare", short_help="Compare the clusters of two results.")
@click.argument("directory_a", metavar="DIR_A", type=PATH_TYPE)
@click.argument("directory_b", metavar="DIR_B", type=PATH_TYPE)
@click.option(
    "-o",
    "--output",
    "output_directory",
    required=True,
    metavar="DIR",
    type=PATH_TYPE,
    help="Output directory.",
)
@create_list_option("--figures", str, "FORMATS", "Figure formats: svg (the default), pdf or png.")
def run_compare_command(
    directory_a: Path, directory_b: Path, output_directory: Path, figures: list[str] | None
) -> None:
    """Find the clusters of two results that share genes, and the time lag of each pair.

    \b
    Examples:
      genecourse compare wild-type mutant -o comparison
      genecourse compare rna protein -o comparison --figures pdf,png

    Genes are matched by id or by any annotation column. DIR gets overlap.tsv, genes.tsv,
    summary.tsv and the figure. A positive lag means that DIR_B is later.
    """
    from genecourse.annotation.comparison import compare_results
    from genecourse.plotting.comparison import plot_comparison
    from genecourse.plotting.saving import save_figure

    for extension in (figures := figures or ["svg"]):
        check_choice("--figures", extension, FIGURE_FORMATS)
    check_output(output_directory, kind=OutputKind.COMPARISON)
    comparison = compare_results(directory_a, directory_b)
    figure = plot_comparison(comparison, (directory_a.resolve().name, directory_b.resolve().name))
    with open_output(output_directory, OutputKind.COMPARISON) as temporary_directory:
        comparison.write_tables(temporary_directory)
        for extension in figures:
            save_figure(figure, temporary_directory / f"comparison.{extension}")
    click.echo(comparison.format_summary())
    if len(pairs := comparison.significant_pairs.head(_MAX_PRINTED_PAIRS)):
        unit = comparison.result_a.design.time_unit or ""
        click.echo("\n     A     B    genes  adjusted p  lag of B")
        for pair in pairs.to_dict("records"):
            lag = "" if math.isnan(pair["lag"]) else f"{pair['lag']:>8g} {unit}"
            click.echo(
                f"{pair['cluster_a']:>6}{pair['cluster_b']:>6}{pair['overlap']:>9,}"
                f"{pair['adjusted_p']:>12.1e}  {lag}".rstrip()
            )
    click.echo(f"\nWrote {output_directory}")


@click.command("plot", short_help="Plot chosen genes, with every replicate and a fitted curve.")
@click.argument("result_directory", metavar="DIR", type=PATH_TYPE)
@click.option(
    "--genes",
    required=True,
    multiple=True,
    metavar="GENES",
    help="Ids or symbols: A,B,C or a file.",
)
@click.option(
    "-o",
    "--output",
    "output_path",
    required=True,
    metavar="FILE",
    type=PATH_TYPE,
    help="A .svg, .pdf or .png file.",
)
@click.option(
    "--plot-time",
    type=click.Choice(PLOT_TIME_AXES),
    default="linear",
    help="Time axis: linear (the default), or evenly spaced time points.",
)
@force_option
def run_plot_command(
    result_directory: Path, genes: tuple[str, ...], output_path: Path, plot_time: str, force: bool
) -> None:
    """Plot genes of a saved result: every replicate, and a curve with its band per condition.

    \b
    Examples:
      genecourse plot results --genes HSP104,SSA4 -o genes.pdf
      genecourse plot results --genes candidates.txt -o genes.png --plot-time even

    Any gene of the input can be plotted, whether or not it was clustered.
    """
    from genecourse.plotting.genes import plot_genes
    from genecourse.plotting.saving import save_figure

    check_choice("The extension of -o", output_path.suffix.lower()[1:], FIGURE_FORMATS)
    names = [gene for value in genes for gene in parse_gene_option(value)]
    figure = plot_genes(result_directory, names, time_axis=plot_time)
    save_figure(figure, output_path, OverwritePolicy.from_force(force))
    click.echo(f"Wrote {output_path}")
