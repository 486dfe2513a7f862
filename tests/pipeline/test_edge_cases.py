"""The default method gives a valid result or an informative error for any input."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import COURSE, DESIGN, build_course, mask_values

import genecourse as gc


def test_noise_free_replicates_and_extreme_outliers_raise_no_warning():
    values = np.tile(np.random.default_rng(0).normal(8, 1, (200, 6)), 3)
    assert gc.cluster(gc.TimeCourse(mask_values(values, 0.2), DESIGN.times)).k
    values = COURSE.values.copy()
    values[0] = np.repeat([0, 1e6, -1e6], 6)
    assert gc.cluster(gc.TimeCourse(values, DESIGN.times), values="log").k


def test_out_of_range_value_error_names_gene_and_sample():
    values = COURSE.values.copy()
    values[2, 1] = -1e300
    for method in ("stable", "cgr"):
        with pytest.raises(gc.InputError, match=r'Gene "3" is -1e\+300 in sample "sample2"'):
            gc.cluster(build_course(values), method=method)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 400}, gc.InputError, "--keep-all"),
        ({"genes": ["unknown"]}, gc.InputError, "No listed gene"),
        ({"genes": "g1"}, gc.OptionError, "list of ids"),
        ({"genes": ["g1"], "keep_all": True}, gc.OptionError, "not both"),
        ({"fdr": 5}, gc.OptionError, "such as 0.05"),
        ({"scale": "center"}, gc.OptionError, "centre"),
        ({"linkage": "average"}, gc.OptionError, "needs --method cgr"),
        ({"method": "cgr", "scale": "z-score"}, gc.OptionError, "--scale has no effect"),
        ({"values": "counts", "min_count": 1e6}, gc.InputError, "too few reads"),
    ],
)
def test_invalid_option_error_names_the_fix(options, error, message):
    with pytest.raises(error, match=message):
        gc.cluster(COURSE, **options)


@given(st.integers(0, 10**6))
@settings(max_examples=25)
def test_small_table_gives_valid_result_or_input_error(seed):
    rng = np.random.default_rng(seed)
    gene_count, time_count, replicate_count, condition_count = rng.integers(
        [1, 2, 1, 1], [30, 5, 4, 3]
    )
    design = np.indices((condition_count, replicate_count, time_count)).reshape(3, -1)
    values = rng.normal(0, 0.2, (gene_count, design.shape[1]))
    values += rng.normal(0, 2, (gene_count, time_count))[:, design[2]]
    variants = [
        values,
        values + 9,
        np.round(20 * 2**values),
        values[rng.integers(2, size=gene_count) % gene_count],
    ]
    values = [*variants, 0 * values, np.round(values)][rng.integers(6)]
    values = mask_values(values, rng.choice([0, 0, 0.1, 0.5]), seed)
    course = gc.TimeCourse(values, design[2] + seed % 2, design[1] if seed % 3 else None, design[0])
    options = {"keep_all": seed % 5 < 2, "k": [None, None, 1, 3][rng.integers(4)]}
    options["scale"] = str(rng.choice(["auto", "z-score", "none", "first"]))
    try:
        result = gc.cluster(course, **options)
    except gc.InputError as error:
        causes = ("to cluster", "No gene", "no usable values", "--values linear")
        assert any(cause in str(error) for cause in causes), error  # noqa: PT017
        return
    assert result.clusters["size"].sum() == result.counts["clustered"] == len(result.rows)
    assert result.genes["confidence"][result.rows].between(0, 1).all()
    assert result.clusters["stability"].between(0, 1).all()
    assert result.k in (0, options["k"] or result.choice["suggested"])
