"""The messages of diagnostics."""

from collections.abc import Mapping
from dataclasses import fields

import pytest

from genecourse.results.diagnostics import Diagnostic, QuestionAnswered, Transform
from genecourse.results.messages import format_diagnostic

VALUES_BY_TYPE = {
    int: 3,
    float: 1.5,
    bool: True,
    str: "counts",
    Transform: Transform("counts", 4),
    Mapping[str, str]: {"drug": "mock"},
    Mapping[str, int]: {"drug": 3},
    QuestionAnswered: QuestionAnswered("difference", {"drug": "mock"}, "", True),
}


@pytest.mark.parametrize("diagnostic_type", Diagnostic.__subclasses__())
def test_every_diagnostic_has_a_message(diagnostic_type):
    values = {
        field.name: VALUES_BY_TYPE.get(field.type, ["a", "b"]) for field in fields(diagnostic_type)
    }
    if "noise_source" in values:
        values["noise_source"] = "other_genes"
    if "grouping" in values:
        values["grouping"] = "series"
    assert format_diagnostic(diagnostic_type(**values)).endswith(".")
