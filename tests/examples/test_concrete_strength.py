import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "concrete_strength.py"


def test_intervals_cover_the_tests_of_held_out_mixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(EXAMPLE), run_name="__main__")
    left = {path.name for path in tmp_path.glob("build/demo/*")}
    assert left == {"report.html", "explore.html", "strength.png"}
    assert len(found["held_out"]) == 1005
    assert 0.87 <= found["coverage"] <= 0.93
    assert found["error"] < 6.5
    assert found["later_error"] < found["error"]
    strength = found["strength"]
    assert 0.2 < strength.epistemic_var.mean() / strength.var.mean() < 0.9
    assert "training data for strength" in strength.advice().actions[0].action
