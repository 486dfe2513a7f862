"""Measure the report's write time, file size and interaction latency in Chromium.

    python benchmarks/report.py [stem] [large] [million] [--keep DIR]

stem times the command with and without --no-report. large is 60,000 clustered genes × 24 samples
with missing values and gene sets, and million is 1,000,000 clustered genes × 8 samples. --keep
caches their results in DIR. Latency is the time from an event to the end of the next frame.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright
from runs import run_python

import genecourse as gc

# Clicks the element if the value is null, and otherwise sets its value. Returns milliseconds.
MEASURE_LATENCY_SCRIPT = """async ([selector, value]) => {
  const waitForFrame = () =>
    new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  await waitForFrame();
  const element = document.querySelector(selector);
  const start = performance.now();
  if (value === null) element.click();
  else Object.assign(element, { value }).dispatchEvent(new Event("input"));
  await waitForFrame();
  return performance.now() - start;
}"""


def simulate_course(gene_count, time_count, replicate_count, missing_fraction):
    """Return a course of genes in 20 random shapes, with ids and symbols, and each gene's group."""
    rng = np.random.default_rng(0)
    shapes = rng.normal(0, 0.9, (20, time_count)).cumsum(axis=1)
    groups = rng.integers(20, size=gene_count)
    values = np.tile(shapes[groups] * rng.lognormal(0, 0.3, (gene_count, 1)), replicate_count)
    values += rng.normal(0, 0.4, values.shape) + rng.normal(9, 1.5, (gene_count, 1))
    values[rng.random(values.shape) < missing_fraction] = np.nan
    id_numbers = rng.permutation(5 * gene_count)[:gene_count]
    gene_ids = pd.Index([f"ENSG{number:011}" for number in id_numbers])
    letters = rng.integers(ord("A"), ord("Z") + 1, (gene_count, 6), np.uint8)
    annotations = pd.DataFrame({"symbol": letters.view("S6")[:, 0].astype(str)})
    samples = tuple(f"s{column}" for column in range(values.shape[1]))
    times = np.tile(np.arange(time_count) ** 2, replicate_count)
    replicates = np.repeat(np.arange(replicate_count), time_count)
    table = gc.Table(values, gene_ids, samples, annotations)
    return gc.TimeCourse(table, times, replicates), groups


def build_large_result():
    course, groups = simulate_course(60_000, 8, 3, missing_fraction=0.02)
    rng, gene_ids, gene_sets = np.random.default_rng(1), course.genes.to_numpy(), {}
    for index in range(5000):
        size = int(rng.lognormal(3.5, 1)) + 5
        enriched_rows = rng.choice(np.flatnonzero(groups == index % 20), size // 4)
        random_rows = rng.integers(len(gene_ids), size=size)
        gene_sets[f"gene set {index}"] = gene_ids[[*enriched_rows, *random_rows]]
    return gc.enrich(gc.cluster(course, keep_all=True), gene_sets)


def build_million_gene_result():
    return gc.cluster(simulate_course(1_000_000, 4, 2, missing_fraction=0)[0], keep_all=True)


RESULT_BUILDERS = {"large": build_large_result, "million": build_million_gene_result}


def print_latency(page, label, section_id, events):
    """Scroll to `section_id`, and time each (selector, value) in `events`."""
    page.evaluate(f"document.getElementById('{section_id}').scrollIntoView()")
    latencies = [page.evaluate(MEASURE_LATENCY_SCRIPT, event) for event in events]
    print(f"  {label:<34}median {statistics.median(latencies):4.0f} ms, max {max(latencies):4.0f}")


def benchmark_page(result, directory):
    start = time.perf_counter()
    path = gc.write_report(result, directory / "report.html")
    report_end = time.perf_counter()
    gc.save_figures(result, directory / "figures")
    print(f"{result.format_summary()}, {len(result.design)} samples")
    print(f"  report written in {report_end - start:.1f} s, {path.stat().st_size / 1e6:.1f} MB")
    print(f"  figures written in {time.perf_counter() - report_end:.1f} s")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        load_seconds = []
        for _ in range(3):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-ready]")
            page.evaluate(MEASURE_LATENCY_SCRIPT, ["h1", None])
            load_seconds.append(page.evaluate("performance.now()") / 1000)
        median_seconds = statistics.median(load_seconds)
        print(f"  interactive after {median_seconds:.2f} s (max of 3: {max(load_seconds):.2f})")

        slider_steps = [["#k", k] for k in range(2, 51)]
        for section_id in ("clusters", "heatmap"):
            print_latency(page, f"slider over the {section_id}, steps", section_id, slider_steps)
        slider_jumps = [["#k", k] for k in (2, 50) * 3]
        print_latency(page, "slider, jumps between 2 and 50", "clusters", slider_jumps)
        zoom_clicks = [["#zoom-in", None]] * 11 + [["#zoom-out", None]] * 11
        print_latency(page, "zoom", "heatmap", zoom_clicks)
        contrast_titles = page.locator("#contrast option").all_text_contents()
        contrast_events = [["#contrast", title] for title in contrast_titles]
        print_latency(page, "volcano plot", "responders", contrast_events)
        queries = ("a", "ab", "abc", "\n".join(result.genes["gene"][:500]), "")
        print_latency(page, "search", "genes", [["#search", query] for query in queries])
        sort_clicks = [[f"#gene-table th:nth-child({column}) button", None] for column in (1, 3, 5)]
        print_latency(page, "sort", "genes", sort_clicks)


def benchmark_stem(directory):
    command = ["-m", "genecourse", "cluster", *datasets.get_stem_paths(), "-o", directory / "stem"]
    run_python(*command)
    for flags in ([], ["--keep-all"]):
        durations = [
            (run_python(*command, *flags, "--no-report")[0], run_python(*command, *flags)[0])
            for _ in range(3)
        ]
        no_report_seconds, seconds = np.median(durations, axis=0)
        label = " ".join(["STEM", *flags])
        print(f"{label}: {seconds:.1f} s, and {no_report_seconds:.1f} s with --no-report")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["stem", "large"])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="cache the results in DIR")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for suite_name in options.suites:
            if suite_name == "stem":
                benchmark_stem(directory)
                continue
            result_directory = (options.keep or directory) / suite_name
            if not result_directory.exists():
                RESULT_BUILDERS[suite_name]().save(result_directory)
            benchmark_page(gc.load(result_directory), directory)


if __name__ == "__main__":
    main()
