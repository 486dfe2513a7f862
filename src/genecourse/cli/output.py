"""The output options of the commands that write a result directory, and the steps that write it."""

import dataclasses
import errno
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from genecourse.cli.figure_worker import FigureWorker
from genecourse.cli.options import (
    SINGLE_FILE,
    Callback,
    add_option_group,
    list_given_arguments,
    no_report_option,
    output_directory_option,
)
from genecourse.cli.summary import print_enrichment
from genecourse.errors import OptionError, check_choice
from genecourse.options import (
    FIGURE_FORMATS,
    FIGURE_NAMES,
    FIGURES_DIRECTORY,
    NO_ONTOLOGY,
    PLOT_TIME_AXES,
    REPORT_FILE,
)
from genecourse.runtime.atomic_write import (
    EXPORTS_DIRECTORY,
    OutputKind,
    OverwritePolicy,
    check_output,
    open_output,
)

if TYPE_CHECKING:
    from genecourse.results.result import Result

_REPORT_OPTIONS = (
    click.option(
        "--gene-sets",
        metavar="FILE",
        help="Test each cluster for enrichment: GMT, GMX, GAF, gene2go, SGD's GO slim table "
        "or two columns.",
        **SINGLE_FILE,
    ),
    click.option(
        "--ontology",
        metavar="FILE|none",
        help="OBO file that names the terms and gives each gene its terms' ancestors. "
        "Required for GAF and gene2go; none if they are already propagated.",
        **SINGLE_FILE,
    ),
    click.option(
        "--annotations",
        metavar="FILE",
        help="Table from gene ids to symbols and descriptions, for the tables, search and labels.",
        **SINGLE_FILE,
    ),
    click.option(
        "--match-on",
        metavar="COL",
        help="Column of identifiers to match to the gene sets. Default: the one with most matches.",
    ),
    click.option(
        "--figures",
        default=["svg"],
        multiple=True,
        metavar="FORMATS",
        help="Figure formats: one or more of svg, pdf and png, as in pdf,png.",
    ),
    click.option(
        "--label",
        multiple=True,
        metavar="GENES",
        help="Genes to label in the overview figure: A,B,C or a file. Default: the strongest "
        "responders.",
    ),
    click.option(
        "--plot-time",
        type=click.Choice(PLOT_TIME_AXES),
        default="linear",
        help="Time axis of the figures: linear, or evenly spaced time points.",
    ),
)


@dataclasses.dataclass(frozen=True)
class ResultWriter:
    """Writes a result directory. Each field but `figure_worker` is a command-line parameter."""

    output_directory: Path
    no_report: bool = False
    gene_sets: Path | None = None
    ontology: Path | None = None
    annotations: Path | None = None
    match_on: str | None = None
    figures: tuple[str, ...] = ("svg",)
    label: tuple[str, ...] = ()
    plot_time: str = "linear"
    figure_worker: FigureWorker = dataclasses.field(default_factory=FigureWorker)

    def start_figure_worker(self, threads: int | None = None) -> None:
        """Run the figure worker until the current command ends, if there are figures to draw."""
        if not self.no_report:
            click.get_current_context().with_resource(self.figure_worker.run_process(threads))

    def check_preconditions(self) -> None:
        """Raise before the analysis if the destination or an option would fail `write_result`."""
        check_output(self.output_directory, kind=OutputKind.RESULT)
        self.check_options()

    def check_options(self) -> None:
        """Raise if a report option is invalid or names a missing file."""
        for extension in self._parse_figure_formats():
            check_choice("--figures", extension, FIGURE_FORMATS)
        if self.match_on and not self.gene_sets:
            raise OptionError("--match-on requires --gene-sets.")
        if self.gene_sets and not self.gene_sets.expanduser().exists():
            raise FileNotFoundError(errno.ENOENT, "No such gene set file", str(self.gene_sets))
        if self.ontology and not self.gene_sets:
            raise OptionError("--ontology requires --gene-sets.")
        for path in (
            self.annotations,
            None if str(self.ontology) == NO_ONTOLOGY else self.ontology,
        ):
            if path and not path.expanduser().exists():
                raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
        # A pipe can be read only once, so its format is checked after the analysis.
        if self.gene_sets and not self.ontology and self.gene_sets.expanduser().is_file():
            from genecourse.readers.gene_sets import check_ontology_not_required

            check_ontology_not_required(self.gene_sets)
        self._read_labelled_genes()

    def include_existing_formats(self) -> Self:
        """Return a writer that also redraws the figure formats already in the directory.

        Figures in those formats would otherwise be deleted or become stale.
        """
        figures_directory = self.output_directory.expanduser() / FIGURES_DIRECTORY
        existing_formats = (
            extension
            for extension in FIGURE_FORMATS
            if any((figures_directory / f"{name}.{extension}").exists() for name in FIGURE_NAMES)
        )
        return dataclasses.replace(self, figures=(*self.figures, *existing_formats))

    def record_command(self, result: Result, previous: Result | None) -> Result:
        """Record ``--label``, and the current command as the step from `previous` to `result`."""
        from genecourse.results.provenance import OUTPUT_DIRECTORY, record_command

        if (genes := self._read_labelled_genes()) is not None:
            settings = result.settings | {"labelled_genes": genes}
            result = dataclasses.replace(result, settings=settings)
        return record_command(result, previous, list_given_arguments(OUTPUT_DIRECTORY))

    def write_result(self, result: Result, previous: Result | None = None) -> None:
        """Save the tables, then the report and figures. A later failure keeps the tables.

        `previous` is the saved result from which `result` was derived, if any.
        """
        directory = self.output_directory
        try:
            result = self.add_enrichment(result)
        except Exception:
            self.record_command(result, previous).save(directory)
            self._print_recovery_hint()
            raise
        result = self.record_command(result, previous)
        writer = self.include_existing_formats()
        exports_directory = directory.expanduser() / EXPORTS_DIRECTORY
        had_exports = exports_directory.exists()
        result.save(directory)
        if had_exports and not exports_directory.exists():
            command = shlex.join(["genecourse", "export", str(directory)])
            click.echo(
                f"The previous result's exports were deleted. To export again: {command}", err=True
            )
        if not self.no_report:
            try:
                with open_output(
                    directory, OutputKind.RESULT, OverwritePolicy.MERGE
                ) as temporary_directory:
                    writer.write_report_and_figures(result, directory, temporary_directory)
            except BaseException:
                self._print_recovery_hint()
                raise
        self.print_completion(result)

    def add_enrichment(self, result: Result) -> Result:
        """Return `result` with ``--annotations`` added and ``--gene-sets`` tested, if specified."""
        from genecourse.annotation.enrichment import enrich

        if self.annotations:
            result = enrich(result, annotations=self.annotations)
        if not self.gene_sets:
            return result
        from genecourse.plotting.labels import get_gene_ids, get_gene_symbols
        from genecourse.readers.gene_sets import read_gene_sets

        gene_sets = read_gene_sets(
            self.gene_sets, [*get_gene_ids(result), *get_gene_symbols(result)]
        )
        return enrich(
            result,
            gene_sets,
            ontology=self.ontology,
            match_on=self.match_on,
            source=self.gene_sets.name,
        )

    def write_report_and_figures(
        self, result: Result, result_directory: Path, temporary_directory: Path
    ) -> None:
        """Write into `temporary_directory`. `result` must be saved in `result_directory`."""
        with self.figure_worker.save_figures_concurrently(
            result,
            result_directory,
            temporary_directory / FIGURES_DIRECTORY,
            time_axis=self.plot_time,
            formats=self._parse_figure_formats(),
            genes=result.settings.get("labelled_genes") or None,
        ):
            from genecourse.report.html import write_report

            write_report(result, temporary_directory / REPORT_FILE, folder=self.output_directory)

    def print_completion(self, result: Result) -> None:
        """Print the enrichment summary and the location of the output."""
        print_enrichment(result)
        report_path = self.output_directory / REPORT_FILE
        hint = "" if self.no_report else f". Open {report_path} in a browser."
        click.echo(f"\nWrote {self.output_directory}{hint}")

    def _print_recovery_hint(self) -> None:
        command = shlex.join(["genecourse", "report", str(self.output_directory)])
        click.echo(
            f"\nThe tables are saved in {self.output_directory}. "
            f"Run `{command}` to add the report and figures.",
            err=True,
        )

    def _parse_figure_formats(self) -> list[str]:
        return [name.strip(" .").lower() for name in ",".join(self.figures).split(",")]

    def _read_labelled_genes(self) -> list[str] | None:
        if not self.label:
            return None
        return [gene for value in self.label for gene in parse_gene_option(value)]


def parse_gene_option(value: str) -> list[str]:
    """Return the genes of one option `value`, which is a file or a comma-separated list."""
    if Path(value).is_file() or value.lower().endswith((".txt", ".csv", ".tsv", ".xlsx")):
        from genecourse.readers.gene_lists import read_gene_list

        return read_gene_list(value)
    return [name.strip() for name in value.split(",") if name.strip()]


def add_output_options(callback: Callback) -> Callback:
    """Add -o, --no-report and the report options, which `callback` receives as `writer`."""
    options = (output_directory_option, no_report_option, *_REPORT_OPTIONS)
    return add_option_group(callback, options, "writer", _extract_result_writer)


def add_report_options(callback: Callback) -> Callback:
    """Like `add_output_options`, for a command that declares `output_directory` itself."""
    return add_option_group(callback, _REPORT_OPTIONS, "writer", _extract_result_writer)


def _extract_result_writer(values: dict[str, Any]) -> ResultWriter:
    names = [field.name for field in dataclasses.fields(ResultWriter) if field.name in values]
    writer = ResultWriter(**{name: values.pop(name) for name in names})
    writer.start_figure_worker(values.get("threads"))
    return writer
