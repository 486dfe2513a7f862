"""Sample naming schemes of laboratories, each with its expected design."""

import itertools
import random
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.readers.labels import is_same_partition

SCHEMES = [
    line
    for line in Path(__file__).with_name("naming_schemes.txt").read_text("utf-8").splitlines()
    if not line.startswith("#")
]


class Sample(NamedTuple):
    name: str
    condition: str
    time: float
    replicate: str
    serial: int
    batch: int


def generate_samples(line):
    """Yield the samples that one line of naming_schemes.txt defines."""
    pattern, conditions, times, replicates = map(str.strip, line.lstrip("!").split("|"))
    replicates = ["?"] * 3 if replicates == "?" else replicates.split(";")
    layout = itertools.product(
        enumerate(conditions.split(";")), times.split(";"), enumerate(replicates, 1)
    )
    barcode_rng = random.Random(1)
    for serial, ((condition_index, condition), time, (replicate_number, replicate)) in enumerate(
        layout, 1
    ):
        label, _, value = time.partition("=")
        parts = {"c": condition, "t": label, "r": replicate, "s": serial, "u": 100 + 7 * serial}
        parts["b"] = 1 + serial**2 // 3 % 2
        parts["d"] = "".join(barcode_rng.choices("ACGT", k=8))
        parts["k"] = condition_index * len(replicates) + replicate_number
        parts["w"] = f"{'ABCDEFGH'[(serial - 1) % 8]}{(serial + 7) // 8}"
        number = float(value or re.search(r"-?[\d.]+", label)[0])
        for technical_replicate in (1, 2) if "{x}" in pattern else (1,):
            yield Sample(
                pattern.format(x=technical_replicate, **parts),
                condition,
                number,
                replicate,
                serial,
                parts["b"],
            )


def apply_make_names(samples):
    """Yield `samples` with their names converted as by R's `make.names(unique = TRUE)`."""
    name_counts = Counter()
    for sample in samples:
        name = re.sub(r"[^\w.]", ".", re.sub(r"^(?![^\W\d_]|\.(?!\d))", "X", sample.name))
        yield sample._replace(name=name + f".{name_counts[name]}" * bool(name_counts[name]))
        name_counts[name] += 1


def classify_outcome(samples, **options):
    """Return "correct" or "incorrect" for the design, or the first line of the error message."""
    names = [sample.name for sample in samples]
    values = np.arange(2.0 * len(names)).reshape(2, -1) + 0.5
    try:
        design = gc.read(pd.DataFrame(values, ["a", "b"], names), **options).design
    except gc.InputError as error:
        return str(error).splitlines()[0]
    merged = {sample.serial: sample for sample in samples}.values()
    _, conditions, times, replicates, _, batches = zip(*merged, strict=True)
    if len(design) != len(times):
        return "incorrect"
    is_correct = np.allclose(times / np.abs(times).max(), design.times / np.abs(design.times).max())
    is_correct &= is_same_partition(conditions, design.conditions)
    is_correct &= all(
        is_same_partition(labels, replicates) or is_same_partition(labels, batches)
        for labels in design.covariates.values()
    )
    if len(set(replicates)) > 1:
        series = list(zip(design.conditions, design.replicates, strict=True))
        is_correct &= is_same_partition(list(zip(conditions, replicates, strict=True)), series)
    elif replicates[0] == "?" and not any(name.endswith(".1") for name in names):
        is_correct &= not design.paired or len(set(names)) < len(names)
    return "correct" if is_correct else "incorrect"


@pytest.mark.parametrize("line", SCHEMES)
def test_scheme_is_parsed_correctly_or_rejected(line):
    samples = list(generate_samples(line))
    outcome = classify_outcome(samples)
    assert outcome != "incorrect"
    assert (outcome != "correct") == line.startswith("!"), outcome
    if (mangled := list(apply_make_names(samples))) != samples:
        assert classify_outcome(mangled) != "incorrect"
    if len(samples) > 8:
        assert classify_outcome([sample for sample in samples if sample.serial != 5]) != "incorrect"


@pytest.mark.parametrize(
    "scheme",
    [
        *("t{t}_r{r} |", "T{t}_{r} |", "{t}h_{r} |", "{t}_{r} |", "{t}_rep{r} |", "time{t}_{r} |"),
        *("tp{t}_r{r} |", "X{t}h.{r} |", "wt_{t}_r{r} |", "{c}_{t}_r{r} | ctrl;trt"),
    ],
)
@pytest.mark.parametrize("labels", ["123456", "ABCDEF"])
def test_common_schemes_need_no_option(scheme, labels):
    for count in range(2, 7):
        assert (
            classify_outcome(
                list(generate_samples(f"{scheme} | 0;4;8 | {';'.join(labels[:count])}"))
            )
            == "correct"
        )


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("{r}_day{t} | | 0;3;7 | P03;P07;P12", '--replicate "P03"'),
        ("{r}_{c}_{t}h | mock;LPS | 2;6;24 | D1;D2;D3", '--replicate "D1"'),
        ("{c}_{t}h_{r} | WT;KO | 2;6 | 4;5;6", '--replicate "4"'),
        ("{c}_{t}h_{r} | WT;KO | 2;6 | pool1;pool2", '--replicate "pool1"'),
        ("{c}_{t}h_{r} | 8am;8pm | 0;3;7 | 1;2", '--condition "8am"'),
        ("{c}_{t}h | cdc15;cdc28 | 0;3;7 |", '--condition "cdc15"'),
        ("{c}_{t}h_{r} | M1;M2 | 0;6;24 | 1;2;3", '--condition "M1"'),
        ("{c}_{t}h_{r} | 2D;3D | 0;6;24 | 1;2;3", '--condition "2D"'),
        ("{c}_ZT{t}_{r} | 3mo;24mo | 0;6;12 | 1;2", '--condition "3mo"'),
        ("{c}_{t}h_{r} | WT;KO | 0;3 | 1;2;3_redo", '--ignore "redo"'),
        ("{c}_{t}_rep{r} | LPS;dex | 0;10;40 | 1;2", "--time-unit min"),
        ("NaCl_{t}_{r}_S{s} | | 0;60;120 | 1;2", "--time-unit min"),
        ("{c}_{t}M_{r} | WT;5xFAD | 1;3;6 | 1;2", "--time-unit min"),
    ],
)
def test_option_suggested_by_error_resolves_ambiguity(line, hint):
    samples = list(generate_samples(line))
    assert hint in classify_outcome(samples)
    flag, value = shlex.split(hint)
    assert classify_outcome(samples, **{flag[2:].replace("-", "_"): value}) == "correct"


@pytest.mark.parametrize("hours", ["8am;12pm;4pm;8pm", "8 AM;2 PM;2 AM", "8:30am;1:00pm;8:30pm"])
@pytest.mark.parametrize("unit", [None, "h"])
def test_times_of_day_are_not_suggested_as_conditions(hours, unit):
    names = [sample.name for sample in generate_samples(f"{{t}}_rep{{r}} | | {hours} | 1;2")]
    with pytest.raises(gc.InputError, match="are times of day") as raised:
        gc.read(pd.DataFrame([range(len(names))], ["a"], names), time_unit=unit)
    assert {*raised.value.sheet.time, *raised.value.sheet.condition} == {""}
    assert {*raised.value.sheet.replicate} == {"1", "2"}
