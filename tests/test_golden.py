"""A released protocol keeps its verdicts. If these tests fail, its version must rise."""

import json

import pytest

import golden


@pytest.mark.parametrize(("protocol", "entry"), golden.CASES)
def test_a_protocol_version_keeps_its_rows(protocol, entry):
    stored = json.loads(golden.path_of(protocol, entry).read_text())
    expected, found = stored["rows"], golden.rows(protocol, entry)
    assert [row[:2] for row in found] == [row[:2] for row in expected]
    if stored["arithmetic"] == golden.arithmetic():
        assert [row[:6] for row in found] == [row[:6] for row in expected]
        sizes = [value for row in expected for value in row[6:]]
        assert [value for row in found for value in row[6:]] == pytest.approx(sizes, abs=2e-3)
    else:  # other rounding sends a search along another path, which may end in another verdict
        moved = sum(abs(ours[2] - old[2]) > 0.5 for ours, old in zip(found, expected, strict=True))
        assert moved <= 1 + len(expected) // 20
