"""The examples with XGBoost and PyTorch, against the truths that they simulate."""

import io
import runpy
from pathlib import Path

import pandas
import pytest

from symprop import Model, Normal
from symprop.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_xgboost_feeds_arrhenius_and_runs_from_the_shell(tmp_path, monkeypatch, capsys):
    pytest.importorskip("xgboost")
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(EXAMPLES / "boosted_kinetics.py"))
    assert found["coverage"] == pytest.approx(0.9, abs=0.04)
    capsys.readouterr()
    assert not main(found["__doc__"].split("    symprop ")[1].split())
    model = Model(found["kinetics"], loading=0.6, acidity=0.3, T=Normal(520, 2))
    printed, expected = (
        pandas.read_csv(io.StringIO(capsys.readouterr().out)),
        model.propagate()["lnk"],
    )
    assert (printed.lnk[0], printed.lnk_std[0]) == pytest.approx((expected.value, expected.std))


def test_a_network_passes_on_the_error_of_its_feature(tmp_path):
    pytest.importorskip("torch")
    found = runpy.run_path(str(EXAMPLES / "torch_network.py"))
    batch = found["batch"]
    assert batch.value == pytest.approx(550 * 0.75, abs=2 * batch.epistemic_var**0.5)
    assert batch.sensitivity("tempering") == pytest.approx(-550 * 0.5 / 4 / 60, rel=0.15)
    assert batch.aleatoric_var**0.5 == pytest.approx(12, rel=0.2)
    found["alloy"].save(tmp_path / "alloy.symprop")
