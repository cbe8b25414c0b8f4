"""What fuzzing has found. Each input must give a result or a SympropError."""

import pytest

from tests.fuzz.targets import TARGETS, attempt

FINDINGS = [
    ("values", b"6j"),
]


@pytest.mark.parametrize(("target", "data"), FINDINGS)
def test_a_finding_stays_mended(target, data):
    attempt(TARGETS[target], data)
