import runpy
from pathlib import Path

from pytest import approx

EXAMPLE = Path(__file__).parents[2] / "examples" / "penalised_fit.py"


def test_the_penalty_finds_the_simulated_peaks_and_owns_up_to_shrinking_them():
    found = runpy.run_path(str(EXAMPLE))
    assert found["found"] == ["h2", "h5"]
    assert "'h2', 'h5' by more than two" in " ".join(found["sparse"].summary().notes)
    for name, truth in {"width": 0.8, "h2": 3, "h5": 1}.items():
        estimate = found["refitted"].parameters[name]
        assert estimate.value == approx(truth, abs=3 * estimate.std)
