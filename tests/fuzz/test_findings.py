"""What fuzzing has found. Each input must give a result or a SympropError."""

import pytest

from tests.fuzz.targets import TARGETS, attempt

FINDINGS = [
    ("values", b"6j"),
    ("values", "7 +/-1e302m +/-10²²6//+2 ;e".encode()),
    ("units", b"((((10**99*m)**99*m)**99*m)**99*m)**99"),
    ("units", b"m*9*,*9*,*9*,*9"),
]


@pytest.mark.parametrize(("target", "data"), FINDINGS)
def test_a_finding_stays_mended(target, data):
    attempt(TARGETS[target], data)
