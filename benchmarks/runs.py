"""Time end-to-end runs and their stages, each in a new process with a warm compilation cache.

    python benchmarks/runs.py [stages] [script] [first]

Unlike in the other benchmarks, the simulated tables have no discrete groups: a third of the genes
respond, with continuously distributed amplitudes, peak times and widths.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

# gene_count, time_count, replicate_count, value_type, missing_fraction
TABLE_SPECS = [
    (300, 3, 2, "counts", 0),
    (300, 6, 4, "log", 0.05),
    (6_000, 6, 4, "counts", 0),
    (6_000, 6, 4, "log", 0.05),
    (6_000, 50, 6, "counts", 0),
    (6_000, 50, 6, "log", 0.05),
    (60_000, 6, 4, "counts", 0),
    (60_000, 6, 4, "log", 0.05),
    (60_000, 50, 6, "counts", 0),
    (60_000, 50, 6, "log", 0.05),
    (600_000, 3, 2, "counts", 0),
    (600_000, 6, 4, "log", 0.05),
]

BASELINE_SCRIPT = """
import sys, fastcluster, numpy as np, pandas as pd
from scipy.spatial.distance import pdist
table = pd.read_csv(sys.argv[1], sep="\\t", index_col=0).to_numpy()
slopes = np.diff(table.reshape(len(table), 3, 4)).reshape(len(table), -1)
level, slope = pdist(table, "sqeuclidean"), pdist(slopes, "sqeuclidean")
level *= 0.5 / level.max()
slope *= 0.5 / slope.max()
level += slope
fastcluster.linkage(level, "ward", preserve_input=False)
"""


def write_simulated_table(
    path, gene_count, time_count, replicate_count, value_type, missing_fraction
):
    import numpy as np
    import pandas as pd

    rng, shape = np.random.default_rng(gene_count + time_count), (gene_count, 1)
    peak_time, width = rng.uniform(0, 1.2, shape), rng.uniform(0.15, 0.6, shape)
    amplitude = rng.laplace(0, 1.5, shape) * (rng.random(shape) < 1 / 3)
    response = amplitude * np.exp(-(((np.linspace(0, 1, time_count) - peak_time) / width) ** 2))
    means = (rng.normal(7, 2, shape) + response).repeat(replicate_count, axis=1)
    if value_type == "counts":
        values = rng.negative_binomial(25, 25 / (25 + 2**means))
    else:
        values = rng.normal(means, 0.25).round(3)
        values[rng.random(values.shape) < missing_fraction] = np.nan
    samples = [
        f"t{time_index}_rep{replicate + 1}"
        for time_index in range(time_count)
        for replicate in range(replicate_count)
    ]
    frame = pd.DataFrame(values, columns=samples).rename("g{}".format)
    frame.to_csv(path, sep="\t", index_label="id")


def time_library_stages(table_path, output_directory):
    """Print each stage's duration and the peak memory as JSON. Runs in a child process."""
    timestamps = [time.perf_counter()]
    import genecourse as gc

    read, cluster = gc.read, gc.cluster  # Triggers the lazy imports, which count as start-up.
    timestamps.append(time.perf_counter())
    course = read(table_path)
    timestamps.append(time.perf_counter())
    result = cluster(course)
    timestamps.append(time.perf_counter())
    result.save(output_directory)
    timestamps.append(time.perf_counter())
    gc.write_report(result, output_directory / "report.html")
    timestamps.append(time.perf_counter())
    gc.save_figures(result, output_directory / "figures")
    timestamps.append(time.perf_counter())
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mb = max_rss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(json.dumps([[end - start for start, end in pairwise(timestamps)], peak_mb]))


def run_python(*arguments, **environment):
    """Run a Python subprocess, and return its duration in seconds and its standard output."""
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **environment},
        stdout=subprocess.PIPE,
        check=True,
    )
    return time.perf_counter() - start, process.stdout


def benchmark_stages(directory):
    """Time the default analysis in seconds: each library stage, and the complete command."""
    print(f"{'':<32}  start   read  cluster   save   page  figures  command  peak MB")
    table_path = directory / "table.tsv"
    for spec in TABLE_SPECS:
        gene_count, time_count, replicate_count, value_type, missing_fraction = spec
        # A child's peak memory starts from its parent's, so the parent must not build the table.
        run_python(__file__, "write", table_path, json.dumps(spec))
        command = ("-m", "genecourse", "cluster", table_path, "-o", directory / "command")
        repeat_count = 3 if gene_count <= 6_000 else 1
        command_seconds = min(run_python(*command)[0] for _ in range(repeat_count))
        _, output = run_python(__file__, "child", table_path, directory / "library")
        stage_seconds, peak_mb = json.loads(output)
        case = f"{gene_count:,} × {time_count * replicate_count}, {value_type}"
        if missing_fraction:
            case += f", {missing_fraction:.0%} missing"
        columns = zip([*stage_seconds, command_seconds], (7, 7, 9, 7, 7, 9, 9), strict=True)
        cells = "".join(f"{seconds:{width}.2f}" for seconds, width in columns)
        print(f"{case:<32}{cells}{peak_mb:9.0f}", flush=True)


def benchmark_against_script(directory):
    """Time `--method cgr --no-report` on 20,000 genes against pandas, pdist and fastcluster."""
    table_path, program = directory / "s24.tsv", ("-m", "genecourse")
    run_python(*program, "simulate", "--scenario", "S24", "--genes", 20_000, "-o", table_path)
    options = ("--method", "cgr", "--no-report", "-o", directory / "result")
    seconds = min(run_python(*program, "cluster", table_path, *options)[0] for _ in range(4))
    script_seconds = min(run_python("-c", BASELINE_SCRIPT, table_path)[0] for _ in range(2))
    speedup = script_seconds / seconds
    print(f"genecourse {seconds:.2f} s, script {script_seconds:.2f} s: {speedup:.1f}×")


def benchmark_first_run(directory):
    """Time the demo with an empty compilation cache, and then with a warm one."""
    command = ("-m", "genecourse", "demo", "-o", directory / "demo")
    for label in ("first", "second"):
        seconds, _ = run_python(*command, NUMBA_CACHE_DIR=str(directory / "cache"))
        print(f"{label} run: {seconds:.1f} s")


SUITES = {
    "stages": benchmark_stages,
    "script": benchmark_against_script,
    "first": benchmark_first_run,
}


def main():
    match sys.argv[1:]:
        case ["child", table_path, output_directory]:
            time_library_stages(table_path, Path(output_directory))
        case ["write", table_path, spec]:
            write_simulated_table(table_path, *json.loads(spec))
        case suite_names:
            for name in suite_names or SUITES:
                print(f"\n{name}: {SUITES[name].__doc__}", flush=True)
                with tempfile.TemporaryDirectory() as directory:
                    SUITES[name](Path(directory))


if __name__ == "__main__":
    main()
