"""The `simulate` and `study` commands, which reproduce the evaluations of the two papers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from genecourse.cli.options import (
    FILE_TYPE,
    Callback,
    Decorator,
    InputOptions,
    add_course_options,
    add_options,
    create_list_option,
    drop_unset_options,
    force_option,
    no_report_option,
    output_directory_option,
    tables_argument,
)
from genecourse.errors import InputError
from genecourse.options import (
    REPORT_FILE,
    STUDY_DEFAULT_METHOD,
    STUDY_EXTREME_THRESHOLD,
    STUDY_IMPUTERS,
    STUDY_LINKAGES,
    STUDY_MAX_GENES,
    STUDY_METHODS,
    STUDY_PATTERNS,
    STUDY_WEIGHTS,
)
from genecourse.runtime.atomic_write import STANDARD_STREAM, OverwritePolicy, check_output

if TYPE_CHECKING:
    import pandas as pd

    from genecourse.data.table import Table, TimeCourse
    from genecourse.simulation.profiles import Profiles
    from genecourse.studies.runner import Study

# Input options that are only meaningful for a time course.
_DESIGN_OPTION_NAMES = frozenset(
    {"samples", "time", "replicate", "condition", "batch", "covariate", "stages"}
)


def _create_integer_option(flag: str, help: str) -> Decorator:
    return click.option(flag, type=int, metavar="N", help=help)


def _create_float_option(flag: str, help: str) -> Decorator:
    return click.option(flag, type=float, metavar="X", help=help)


def _create_study_list_option(
    flag: str, item_type: type, help: str, default: Sequence[object] = ()
) -> Decorator:
    """Return a list option. `default` is only shown in the help; the library applies it."""
    suffix = f" Default: {', '.join(map(str, default))}." if default else ""
    return create_list_option(flag, item_type, "A,B", help + suffix)


def _add_simulation_options(callback: Callback) -> Callback:
    """Add the options that override the profiles and noise of the CGR paper."""
    options = (
        click.option(
            "--profiles",
            "profiles_path",
            type=Path,
            metavar="FILE",
            help="Custom group profiles: a row per group and a column per time point.",
        ),
        _create_integer_option("--replicates", "Number of replicates with --profiles. Default: 3."),
        _create_float_option("--noise", "Random-walk noise, relative to the paper's. Default: 1."),
        _create_float_option("--sd", "Standard deviation of added Gaussian noise. Default: 0."),
    )
    return add_options(callback, options)


def _add_study_options(callback: Callback) -> Callback:
    options = (
        output_directory_option,
        click.option("--full", is_flag=True, help="Use the paper's study size, not a reduced one."),
        _create_integer_option("--seed", "Random seed. Default: 0."),
        _create_integer_option("--workers", "Number of processes. Default: one per core."),
        click.option(
            "--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."
        ),
        no_report_option,
    )
    return add_options(callback, options)


@click.command("simulate", short_help="Write a data set from the CGR paper's simulation.")
@click.option("--scenario", metavar="NAME", help="S1 to S32, or the scenario code in the paper.")
@click.option(
    "-o",
    "--output",
    "output_path",
    required=True,
    type=FILE_TYPE,
    help="Output table (.tsv, .csv or .xlsx; .gz compresses text).",
)
@_create_integer_option("--genes", "Scale the group sizes to a total of N genes.")
@create_list_option("--sizes", int, "N,...", "Genes per group: one value for all, or one for each.")
@create_list_option("--times", float, "A,B,...", "Custom time points.")
@click.option("--scatter-constants", is_flag=True, help="Give constant genes random levels.")
@_add_simulation_options
@click.option("--seed", default=0, show_default=True, metavar="N", help="Random seed.")
@force_option
def run_simulate_command(
    output_path: Path,
    profiles_path: Path | None,
    replicates: int | None,
    force: bool,
    **options: Any,
) -> None:
    """Simulate one data set from a scenario of the CGR paper, or from custom profiles.

    \b
    Examples:
      genecourse simulate --scenario S24 -o s24.tsv
      genecourse simulate --scenario S24 --scatter-constants -o figure2.tsv
      genecourse simulate --profiles custom.tsv --sizes 200 --noise 0 --sd 0.3 -o data.tsv.gz

    The true group of each gene is saved next to the table: s24.truth.tsv for s24.tsv.
    """
    if options["scenario"] is None and profiles_path is None:
        raise click.UsageError("Specify --scenario, such as S24, or --profiles.")
    from genecourse.simulation.scenarios import find_scenario, simulate
    from genecourse.writers.tables import write_frame

    stem = Path(output_path.name.removesuffix(".gz")).stem
    truth_path = output_path.with_name(f"{stem}.truth{output_path.name.removeprefix(stem)}")
    overwrite = OverwritePolicy.from_force(force)
    has_truth_file = str(output_path) != STANDARD_STREAM
    paths = [output_path, truth_path] if has_truth_file else [output_path]
    check_output(*paths, overwrite=overwrite, inputs=[profiles_path])
    options = drop_unset_options(options)
    course, truth = simulate(profiles=_read_profiles(profiles_path, replicates), **options)
    write_frame(course.table.to_frame().round(6).reset_index(), output_path, overwrite=overwrite)
    scenario = find_scenario(options.get("scenario", 1))
    source = profiles_path or f"{scenario.name} ({scenario.code})"
    click.echo(f"{source}: {len(truth):,} genes, {course.design.describe()}")
    if has_truth_file:
        write_frame(truth, truth_path, overwrite=overwrite)
        click.echo(f"Wrote {output_path}, and the true groups to {truth_path}")


@click.group("study", short_help="Rerun a paper's evaluation, on any data and method.")
def run_study_command() -> None:
    """Rerun the evaluation of either paper, on local cores or on a Dask cluster.

    \b
    Examples:
      genecourse study scenarios -o scenarios
      genecourse study missing ratios.tsv -o missing --full

    Completed jobs are saved in the output directory. To resume a study, repeat the command.
    """


@run_study_command.command("scenarios", short_help="Run the CGR paper's simulation study.")
@_add_study_options
@_create_integer_option("--sets", "Data sets per scenario. Default: 10; 1,000 with --full.")
@_create_integer_option(
    "--default-sets", "Data sets for the default analysis. Default: 2; 20 with --full."
)
@_create_study_list_option("--scenarios", str, "Scenarios, from S1 to S32. Default: all.")
@_create_study_list_option(
    "--methods", str, "Clustering methods; a custom one is module:function.", STUDY_METHODS
)
@_create_study_list_option("--weights", float, "Values of w for cgr.", STUDY_WEIGHTS)
@_add_simulation_options
def run_scenarios_command(
    output_directory: Path,
    no_report: bool,
    profiles_path: Path | None,
    replicates: int | None,
    **options: Any,
) -> None:
    """Cluster simulated data sets with CGR, conventional metrics and the default analysis.

    \b
    Examples:
      genecourse study scenarios -o quick
      genecourse study scenarios -o full --full --scheduler tcp://head:8786
      genecourse study scenarios -o custom --profiles profiles.tsv --methods cgr,mymodule:cluster
    """
    from genecourse.studies.scenarios.study import study_scenarios

    profiles = _read_profiles(profiles_path, replicates)
    study = study_scenarios(
        output_directory, profiles=profiles, report=not no_report, **drop_unset_options(options)
    )
    headings = {"misclustering": "misclustered %", "misclustering_shape": "by shape alone %"}
    table = (
        study["overall"]
        .assign(measure=lambda table: table["measure"].map(headings))
        .dropna(subset="measure")
    )
    _print_percentages(table, "method", "measure")
    _print_completion(study, output_directory, no_report)


@run_study_command.command("missing", short_help="Run the missing-values paper's study on a table.")
@tables_argument
@_add_study_options
@_create_integer_option("--runs", "Runs per rate. Default: 10; 100 with --full.")
@_create_integer_option(
    "--default-runs", "Runs per rate for the default analysis. Default: 2; 10 with --full."
)
@_create_study_list_option(
    "--rates", float, "Fractions of genes with missing values. Default: from 0.01 to 0.5."
)
@_create_study_list_option("--patterns", str, "Missingness patterns.", STUDY_PATTERNS)
@_create_integer_option("--per-gene", 'Missing values per gene in pattern "several". Default: 3.')
@_create_float_option(
    "--extreme", f"Values beyond ±X are extreme. Default: {STUDY_EXTREME_THRESHOLD}."
)
@_create_integer_option(
    "--subset", "Use a representative 1/N of the genes. Default: 7, or less to keep 300 genes."
)
@_create_integer_option(
    "--genes", f"Maximum number of complete genes, before --subset. Default: {STUDY_MAX_GENES:,}."
)
@_create_integer_option("--max-sample-gaps", "Exclude samples with more than N missing values.")
@_create_study_list_option(
    "--imputers", str, "Imputation methods; a custom one is module:function.", STUDY_IMPUTERS
)
@_create_study_list_option(
    "--clusterers",
    str,
    "Clustering methods; a custom one is module:function.",
    (*STUDY_LINKAGES, STUDY_DEFAULT_METHOD),
)
@add_course_options
def run_missing_command(
    tables: tuple[Path, ...],
    output_directory: Path,
    no_report: bool,
    inputs: InputOptions,
    **options: Any,
) -> None:
    """Mask values in the complete genes of a table, and measure how much the clusters change.

    \b
    Examples:
      genecourse study missing ratios.tsv -o missing
      genecourse study missing gasch.tsv --columns "Heat*hs.1" -o heat --full
      genecourse study missing ratios.tsv -o custom --imputers knn,mymodule:impute

    The table need not be a time course.
    """
    from genecourse.hierarchy.partitions import K_ALGO_GENE_FRACTION
    from genecourse.studies.missing.study import study_missing

    data = _read_course_or_table(inputs, tables)
    study = study_missing(
        data, output_directory, report=not no_report, **drop_unset_options(options)
    )
    table = study["summary"].query(f"share == {K_ALGO_GENE_FRACTION} and measure == 'cpp'")
    table = table[table["pattern"] == table["pattern"].iloc[0]]
    click.echo("CPP, the percentage of genes that remain in their cluster, over all rates:")
    _print_percentages(table, "clusterer", "treatment")
    _print_completion(study, output_directory, no_report)


def _read_profiles(path: Path | None, replicates: int | None) -> Profiles | None:
    if path is None:
        if replicates is not None:
            raise click.UsageError(
                "--replicates requires --profiles; the paper's scenarios have 3 replicates."
            )
        return None
    from genecourse.simulation.profiles import read_profile_file

    return read_profile_file(path, replicates)


def _read_course_or_table(inputs: InputOptions, paths: tuple[Path, ...]) -> TimeCourse | Table:
    """Read a time course, falling back to a plain table unless a design option was specified."""
    try:
        return inputs.read_course(paths)
    except InputError:
        if _DESIGN_OPTION_NAMES & inputs.to_record().keys():
            raise
    return inputs.read_table(paths)


def _print_percentages(table: pd.DataFrame, row_key: str, column_key: str) -> None:
    """Print the estimates in `table` as percentages, pivoted by `row_key` and `column_key`."""
    from genecourse.studies.report import tabulate_estimates

    cells = tabulate_estimates(table, row_key, column_key, scale=100, digits=1)
    click.echo(cells.rename_axis(index=None, columns=None).to_string() + "\n")


def _print_completion(study: Study, output_directory: Path, no_report: bool) -> None:
    for note in study.notes:
        click.echo(note)
    hint = "" if no_report else f"; open {output_directory / REPORT_FILE}"
    click.echo(f"Wrote {output_directory}{hint}")
