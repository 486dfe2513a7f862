"""Time `gc.read` against the pandas call that loads the same file without validation.

python benchmarks/reading.py [--writing] [--limits]
"""

import argparse
import gzip
import logging
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import genecourse as gc
from genecourse.writers.tables import write_table

ADDRESS_SPACE_LIMIT_BYTES = 1_500_000_000
FAST_GZIP = {"method": "gzip", "compresslevel": 1}


def simulate_frame(gene_count, sample_count, counts=False):
    rng = np.random.default_rng(0)
    values = rng.normal(5, 2, (gene_count, sample_count))
    if counts:
        values = np.exp(values).astype(int)
    else:
        values = np.where(rng.random(values.shape) < 0.02, np.nan, values.round(4))
    samples = [f"t{column // 3}_rep{column % 3 + 1}" for column in range(sample_count)]
    gene_ids = pd.Index([f"ENSG{row:011}" for row in range(gene_count)], name="gene")
    return pd.DataFrame(values, gene_ids, samples)


def generate_cases():
    """Yield the label, file name, writer and pandas reader of each case."""
    frame, read_csv = simulate_frame(60_000, 48), pd.read_csv
    counts = simulate_frame(60_000, 48, counts=True)
    annotated = frame.assign(description="kinase, putative")
    long_form = simulate_frame(20_000, 24).stack().rename_axis(["gene", "sample"]).rename("value")
    yield "60,000 × 48, CSV", "a.csv", frame.to_csv, read_csv
    yield "the same, counts", "a.tsv", partial(counts.to_csv, sep="\t"), partial(read_csv, sep="\t")
    yield "the same, quoted text", "a.csv", annotated.to_csv, read_csv
    yield (
        "the same, decimal commas",
        "a.csv",
        partial(frame.to_csv, sep=";", decimal=","),
        partial(read_csv, sep=";", decimal=","),
    )
    yield "the same, gzip", "a.csv.gz", partial(frame.to_csv, compression=FAST_GZIP), read_csv
    if find_spec("pyarrow"):
        yield "the same, Parquet", "a.parquet", frame.to_parquet, pd.read_parquet
    yield "300 × 6", "a.csv", simulate_frame(300, 6).to_csv, read_csv
    yield "20,000 × 300", "a.csv", simulate_frame(20_000, 300).to_csv, read_csv
    yield "1,000,000 × 12", "a.csv", simulate_frame(1_000_000, 12).to_csv, read_csv
    yield "20,000 × 24, long", "a.csv", long_form.to_csv, read_csv
    read_excel = partial(pd.read_excel, engine="calamine")
    yield "10,000 × 24, xlsx", "a.xlsx", simulate_frame(10_000, 24).to_excel, read_excel


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def benchmark_reading(directory):
    print(f"| Table | pandas {pd.__version__}, s | genecourse, s | Ratio |\n{'| --- ' * 4}|")
    for label, file_name, write_file, read_with_pandas in generate_cases():
        write_file(path := directory / file_name)
        durations = [
            (measure_seconds(read_with_pandas, path), measure_seconds(gc.read, path))
            for _ in range(7)
        ]
        pandas_seconds, seconds = np.min(durations, axis=0)
        ratio = seconds / pandas_seconds
        print(f"| {label} | {pandas_seconds:.3f} | {seconds:.3f} | {ratio:.2f} |", flush=True)


def benchmark_writing(directory):
    """Time saving, loading and exports. Half of the genes follow one of nine shapes."""
    for gene_count, sample_count in ((20_000, 24), (600_000, 12)):
        rng = np.random.default_rng(1)
        shapes = rng.normal(0, 1.5, (9, sample_count // 3)).repeat(3, axis=1)
        responses = shapes[rng.integers(9, size=gene_count)] * (rng.random((gene_count, 1)) < 0.5)
        course = gc.read((simulate_frame(gene_count, sample_count) / 7 + 8 + responses).round(4))
        result = gc.cluster(course, k=9)
        jobs = {
            "save": partial(result.save, directory / f"{gene_count}"),
            "load": partial(gc.load, directory / f"{gene_count}"),
            "table": partial(write_table, course.table, directory / "a.tsv"),
            "table, with pandas": partial(course.table.to_frame().to_csv, directory / "b.csv"),
        }
        for extension in ("xlsx", "cdt", "nwk", "gmt"):
            jobs[extension] = partial(gc.export, result, directory / f"{gene_count}.{extension}")
        print(f"{gene_count:,} × {sample_count}: {result.format_summary()}")
        for label, job in jobs.items():
            print(f"  {label}: {measure_seconds(job):.2f} s", flush=True)


def benchmark_limits(directory):
    """Time the rejection of files that each exceed one limit, under an address space limit."""
    header, row = b"gene,0h,2h\n", b"x,1,2\n"
    contents = {
        "6 million rows": header + row * 6_000_000,
        "200,000 columns": (b"x" + b",1" * 200_000 + b"\n") * 3,
        "a line of 100 MB": header + b"x" * 100_000_000,
        "6 GB in gzip": gzip.compress(header) + gzip.compress((b"x" * 59 + b"\n") * 10**6) * 100,
    }
    limit_memory = partial(resource.setrlimit, resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT_BYTES,) * 2)
    command = [sys.executable, "-m", "genecourse", "inspect", "a.csv"]
    for label, content in contents.items():
        (directory / "a.csv").write_bytes(content)
        start = time.perf_counter()
        process = subprocess.run(
            command, cwd=directory, preexec_fn=limit_memory, capture_output=True
        )
        print(f"{label}: {time.perf_counter() - start:.1f} s; {process.stderr.decode().strip()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writing", action="store_true", help="time saving, loading and exports")
    parser.add_argument("--limits", action="store_true", help="time rejections of oversized files")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        if options.writing:
            benchmark_writing(Path(directory))
        elif options.limits:
            benchmark_limits(Path(directory))
        else:
            benchmark_reading(Path(directory))


if __name__ == "__main__":
    main()
