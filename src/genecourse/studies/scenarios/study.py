"""`gc.study_scenarios`: validate the settings, run the jobs and assemble the tables."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from genecourse.errors import InputError, OptionError, check_integer
from genecourse.hierarchy.cgr_distance import check_weight
from genecourse.options import (
    FULL_SCENARIOS,
    QUICK_SCENARIOS,
    STUDY_DEFAULT_METHOD,
    STUDY_METHODS,
    STUDY_METRICS,
    STUDY_WEIGHTS,
)
from genecourse.runtime.atomic_write import PathLike
from genecourse.runtime.resources import split_range
from genecourse.simulation.profiles import Profiles, build_profiles, load_paper_profiles
from genecourse.simulation.scenarios import SCENARIOS, Noise, check_noise, find_scenario
from genecourse.studies.journal import Journal
from genecourse.studies.methods import DEFAULT_VARIANTS, MethodSpec, resolve_methods
from genecourse.studies.runner import Job, Runner, Study, check_run_count, collect_table
from genecourse.studies.scenarios.jobs import (
    CHOICE_COLUMNS,
    RUN_COLUMNS,
    ScenarioPlan,
    build_validation_tables,
    cluster_sets,
    evaluate_k_selection,
    format_cgr_name,
    score_default_analysis,
)
from genecourse.studies.scenarios.summaries import (
    compare_factor_levels,
    summarise_by_scenario,
    summarise_over_scenarios,
)

if TYPE_CHECKING:
    from genecourse.studies.report import Page

_SETS_PER_JOB = 10
_MAX_VALIDATION_SETS = 100


def study_scenarios(
    folder: PathLike | None = None,
    *,
    full: bool = False,
    sets: int | None = None,
    default_sets: int | None = None,
    scenarios: Iterable[int | str] | int | str | None = None,
    methods: MethodSpec = STUDY_METHODS,
    weights: Iterable[float] = STUDY_WEIGHTS,
    profiles: Any = None,
    noise: float = 1.0,
    sd: float = 0.0,
    seed: int = 0,
    workers: int | None = None,
    scheduler: Any = None,
    report: bool = True,
) -> Study:
    """Run the simulation study of the CGR paper.

    Parameters
    ----------
    folder : path-like, optional
        The output directory, which also records finished jobs. A study in it is resumed. By
        default nothing is written.
    full : bool, default False
        Use the paper's 1,000 data sets per scenario instead of 10.
    sets : int, optional
        The number of data sets per scenario; overrides `full`.
    default_sets : int, optional
        How many of those the slower default analysis runs on: by default 2, or 20 if `full`.
    scenarios : int, str or iterable of them, optional
        A subset of S1 to S32; by default all.
    methods : str, callable, iterable or mapping, optional
        Any of "cgr", "euclidean", "maximum", "manhattan", "canberra", "minkowski" and "default" (by
        default all), and user-defined functions ``method(course, k) -> labels``, directly or as
        ``{name: function}``. A function with a `seed` parameter receives the data set's seed.
    weights : iterable of float, default (0, 0.25, 0.5, 0.75, 1)
        The values of w for "cgr".
    profiles : array-like or DataFrame of shape (n_rows, n_times), optional
        As in `simulate`. The UT scenarios use the times of the profiles.
    noise, sd : float
        As in `simulate`.
    seed : int, default 0
        Determines each data set, together with its scenario and number.
    workers : int, optional
        The number of local processes; by default one per core.
    scheduler : str or distributed.Client, optional
        The address of a Dask scheduler, or a Dask client, to use instead of local processes.
    report : bool, default True
        Whether to write report.html and the figures in addition to the tables.

    Returns
    -------
    Study
        The tables `summary`, `overall`, `comparisons` and `runs`; with "cgr", also `validation`,
        `cuts`, `scattered` and `choices`.

    Examples
    --------
    >>> study = study_scenarios(scenarios="S1", methods="cgr", weights=[0.5], sets=2, workers=1)
    >>> study["runs"][["scenario", "set", "method", "genes", "misclustered"]]
      scenario  set     method  genes  misclustered
    0       S1    1  cgr w=0.5    460             0
    1       S1    2  cgr w=0.5    460             0
    """
    preset = FULL_SCENARIOS if full else QUICK_SCENARIOS
    weights = _validate_weights(weights)
    reserved_names = [*map(format_cgr_name, weights), *DEFAULT_VARIANTS]
    method_set = resolve_methods("methods", methods, STUDY_METHODS, reserved_names)
    sets = preset.sets if sets is None else sets
    default_sets = preset.default_sets if default_sets is None else default_sets
    check_integer("sets", sets, minimum=1)
    check_integer("default_sets", default_sets, minimum=0)
    check_integer("seed", seed, minimum=0)
    check_noise(noise, sd)
    set_count = int(sets)
    has_default = STUDY_DEFAULT_METHOD in method_set.built_in
    default_set_count = int(min(default_sets, sets)) if has_default else 0
    scenario_names = _resolve_scenario_names(scenarios)
    check_run_count(set_count * len(scenario_names), "Reduce sets or scenarios.")
    plan = ScenarioPlan(
        seed=int(seed),
        profiles=load_paper_profiles() if profiles is None else build_profiles(profiles),
        noise=Noise(float(noise), float(sd)),
        weights=weights if "cgr" in method_set.built_in else (),
        metrics=tuple(name for name in method_set.built_in if name in STUDY_METRICS),
        user_methods=method_set.user_defined,
    )
    if len(plan.profiles.means) < 2:
        raise InputError("The study needs at least 2 groups, and profiles has 1. Add a profile.")
    jobs = _create_jobs(plan, scenario_names, set_count, default_set_count)
    settings = {
        "study": "scenarios",
        "seed": plan.seed,
        "sets": set_count,
        "default_sets": default_set_count,
        "scenarios": scenario_names,
        "methods": method_set.list_identifiers(),
        "weights": list(plan.weights),
        "noise": plan.noise.walk_scale,
        "sd": plan.noise.sd,
        "times": list(plan.profiles.times),
        "profiles": "paper" if profiles is None else _serialise_profiles(plan.profiles),
    }
    with Runner(workers, scheduler) as runner:
        journal = Journal(folder, settings)
        validation_tables = build_validation_tables(plan) if plan.weights else {}
        outputs = runner.run_jobs("Clustering simulated data sets", plan, jobs, journal)

    runs = collect_table(outputs, "runs", RUN_COLUMNS)
    summary = summarise_by_scenario(runs)
    tables = {
        "summary": summary,
        "overall": summarise_over_scenarios(summary),
        "comparisons": compare_factor_levels(summary),
        "runs": runs,
        **validation_tables,
    }
    if validation_tables:
        tables["choices"] = collect_table(outputs, "choices", CHOICE_COLUMNS).astype("Int64")
    study = Study(settings, tables, _build_notes(settings), _build_page)
    if folder is not None:
        study.save(folder, report)
    return study


def _resolve_scenario_names(scenarios: Iterable[int | str] | int | str | None) -> list[str]:
    if scenarios is None:
        return [scenario.name for scenario in SCENARIOS]
    requested = [scenarios] if isinstance(scenarios, str | int) else scenarios
    return [scenario.name for scenario in sorted(set(map(find_scenario, requested)))]


def _validate_weights(weights: Iterable[float]) -> tuple[float, ...]:
    requested = list(weights) if isinstance(weights, Iterable) else [weights]
    for w in requested:
        check_weight(w)
    return tuple(sorted({round(float(w), 6) for w in requested}))


def _create_jobs(
    plan: ScenarioPlan, scenario_names: list[str], set_count: int, default_set_count: int
) -> list[Job]:
    jobs: list[Job] = []
    for name in scenario_names:
        if plan.weights or plan.metrics or plan.user_methods:
            jobs += [
                Job("cluster_sets", cluster_sets, (name, start + 1, stop))
                for start, stop in split_range(set_count, _SETS_PER_JOB)
            ]
        jobs += [
            Job("cluster_by_default", score_default_analysis, (name, set_number))
            for set_number in range(1, default_set_count + 1)
        ]
    if not jobs:
        raise OptionError("The study has no jobs. Pass at least one scenario and one method.")
    if plan.weights:
        jobs += [
            Job("choose_k", evaluate_k_selection, (set_number,))
            for set_number in range(1, min(set_count, _MAX_VALIDATION_SETS) + 1)
        ]
    return jobs


def _serialise_profiles(profiles: Profiles) -> list[dict[str, Any]]:
    return [
        {"group": str(name), "kind": str(kind), "means": means.tolist()}
        for name, kind, means in zip(profiles.names, profiles.kinds, profiles.means, strict=True)
    ]


def _build_notes(settings: dict[str, Any]) -> tuple[str, ...]:
    notes = []
    if settings["profiles"] == "paper":
        notes.append(
            "The profiles and the noise model are reconstructed from the paper's text, and the "
            "noise was calibrated so that w = 1 approximates its Table 3. Agreement with that "
            "table is therefore not independent validation."
        )
    if 0 < settings["default_sets"] < settings["sets"]:
        notes.append(
            f"The default analysis is slower, and ran on {settings['default_sets']:,} of each "
            f"scenario's {settings['sets']:,} data sets."
        )
    return tuple(notes)


def _build_page(study: Study) -> Page:
    # Imported here so that a study without a report does not load matplotlib.
    from genecourse.studies.scenarios.report import build_page

    return build_page(study)
