import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.simulation.experiments import simulate_experiment, simulate_gene_sets

# Names that resemble HTML, mathtext, paths, spreadsheet formulas, CSV and Jinja syntax.
SPECIAL_NAMES = ("</script><b>", "$x$", "../a", "$\\frac{$", "<!--", "=1+1", 'a"b,c', "{{ 7 * 7 }}")


def cluster_demo(profile):
    course, truth = simulate_experiment(genes=1200)
    return gc.enrich(gc.cluster(course, impute="knn", profile=profile), simulate_gene_sets(truth))


@pytest.fixture(scope="session")
def demo_result():
    """Return changes over time in two conditions, with missing values and gene sets."""
    return cluster_demo("time")


@pytest.fixture(scope="session")
def difference_result():
    """Return the same experiment, clustered by the difference from its control."""
    return cluster_demo("auto")


@pytest.fixture(scope="session")
def single_time_result():
    """Return the differences of two treatments, restricted to their first time."""
    values = np.random.default_rng(0).normal(8, 0.2, (300, 18))
    values[:30, 6:12] += 2
    values[30:60, 12:] -= 2
    times, conditions = np.repeat([0, 6] * 3, 3), np.repeat(["mock", "salt", "cold"], 6)
    result = gc.cluster(gc.TimeCourse(values, times, None, conditions), k=2)
    profiles = result.gene_profiles
    profiles = profiles._replace(
        values=profiles.values[:, ::2],
        filled=profiles.filled[:, ::2],
        design=result.design.with_points([0, 0], ["cold", "salt"]),
    )
    return replace(result, derived_profiles=profiles, profiles=result.profiles.query("time == 0"))


@pytest.fixture(scope="session")
def irregular_result():
    """Return the fitted curves of 12 subjects, each with five visits on days of its own."""
    rng = np.random.default_rng(0)
    times = rng.permutation(200)[:60]
    values = rng.normal(8 + np.outer(np.repeat([1, -1, 0], [20, 20, 160]), times / 100), 0.2)
    return gc.cluster(gc.TimeCourse(values, times, np.repeat(range(12), 5)), k=2)


@pytest.fixture(scope="session")
def excluded_sample_result():
    """Return a result whose fifth sample is so noisy that it was left out."""
    rng = np.random.default_rng(0)
    times = np.repeat([0, 1, 2, 3], 4)
    levels = rng.normal(8, 2, (600, 1))
    values = rng.normal(levels + np.outer(np.repeat([1, -1, 0], [40, 40, 520]), times), 0.2)
    values[:, 4] += rng.normal(0, 3, 600)
    return gc.cluster(gc.TimeCourse(values, times), k=2)


@pytest.fixture(scope="session")
def rhythm_result():
    """Return counts in which 40 genes peak at 7 h, or in the mutant at 19 h; 10 have few reads."""
    rng = np.random.default_rng(0)
    times, is_mutant = np.tile(np.repeat(np.arange(0, 24, 4), 2), 2), np.repeat([0, 1], 12)
    means = np.full((300, 24), 500.0)
    means[:40] *= np.exp2(np.cos(2 * np.pi * (times - 7 - 12 * is_mutant) / 24))
    means[-10:] = 2
    counts = pd.DataFrame(rng.poisson(means * rng.lognormal(0, 0.1, means.shape)))
    counts.index = pd.Index([f"ID{row:04}" for row in range(300)])
    conditions = np.where(is_mutant, "mutant", "control")
    return gc.cluster(gc.TimeCourse(counts, times, None, conditions, time_unit="h"), 2, period=24)


@pytest.fixture(scope="session")
def special_names():
    return SPECIAL_NAMES


@pytest.fixture(scope="session")
def special_names_result():
    """Return a result whose genes, samples, conditions, stages and sets have `SPECIAL_NAMES`."""
    rng = np.random.default_rng(0)
    ids = [*SPECIAL_NAMES, *(f"g{index}" for index in range(40))]
    signs = np.where(np.arange(len(ids)) < 24, 1, -1)[:, None]
    values = signs * np.array([-2, 0, 2, 2, 0, -2, 0, 2, 0]) + rng.normal(0, 0.1, (len(ids), 9))
    table = gc.Table(
        values,
        pd.Index(ids),
        (*SPECIAL_NAMES, "plain"),
        pd.DataFrame({SPECIAL_NAMES[0]: [SPECIAL_NAMES[0]] * len(ids)}),
    )
    stages = dict(enumerate(SPECIAL_NAMES[:3]))
    course = gc.TimeCourse(
        table, [0, 1, 2] * 3, None, np.repeat(SPECIAL_NAMES[:3], 3), time_labels=stages
    )
    gene_sets = {name: ids[index:24:3] for index, name in enumerate(SPECIAL_NAMES[:3])}
    return gc.enrich(gc.cluster(course, k=2, method="cgr"), gene_sets, source=SPECIAL_NAMES[0])


# Module scope, because Playwright's running event loop would interfere with the Dask tests.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the report's tests need chromium on PATH (apt-get install chromium)")
    api = pytest.importorskip("playwright.sync_api", reason="the report's tests need playwright")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a result's report. Any console message or request fails."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], has_touch=True)
    context.set_default_timeout(120_000)
    errors = []

    def open_page(result, width=1280, is_deferred=False, **options):
        report_url = gc.write_report(result, tmp_path / "report.html", **options).as_uri()

        def record_request(request):
            if request.url != report_url and not request.url.startswith(("data:", "blob:")):
                errors.append(request.url)

        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", record_request)
        page.add_init_script("addEventListener('error', () => document.body.dataset.ready = '')")
        page.goto(report_url)
        page.wait_for_selector("body[data-ready]")
        if not is_deferred:  # Draw the sections that wait until they are needed.
            page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert errors == []
        return page

    yield open_page
    context.close()
    assert errors == []
