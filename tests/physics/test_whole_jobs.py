"""Physics together with the rest: trained models, fits, Dask, files, the report and the shell."""

import json
import runpy
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import integrate

from symprop import Complex, Model, Normal, SympropError, Table, fit
from symprop.cli.main import main
from tests.physics.helpers import is_estimate, solved

EXAMPLE = Path(__file__).parents[2] / "examples" / "reactor_yield.py"
TABLE = Table([0, 10, 20, 40], Normal([1, 1.2, 1.5, 2.3], [0.01, 0.02, 0.02, 0.04]))


def test_the_side_reaction_limits_the_reactors_yield():
    found = runpy.run_path(str(EXAMPLE))
    product, hours = found["product"], found["hours"]

    def rates(t, y):
        """With the constants from which the data was simulated."""
        r1, r2 = np.exp([-0.32, -2.0]) * np.exp(6000 * (1 / 350 - 1 / y[2])) * y[:2]
        return -r1, r1 - r2, 20 * r1 - 2 * (y[2] - 350)

    truth = integrate.solve_ivp(rates, (0, 10), [1, 0, 350], t_eval=hours, rtol=1e-8).y[1]
    assert (abs(product.value - truth) < 3 * product.epistemic_var**0.5).all()
    shares = product[found["best"]].budget(["ln_k1", "ln_k2", "E", "jacket"]).variances
    assert max(shares, key=shares.get) == "ln_k2"


def test_the_solvers_own_error_is_not_taken_for_curvature():
    text = "dA/dt = -k*A^2; A(0) = 1; dB/dt = k*A^2; B(0) = 0; whole = A + B"
    assert Model(text, k=Normal(1, 0.1), t=2).propagate()["whole"].std < 1e-12
    assert Model("dx/dt = -k*x; x(0) = 1", k=Normal(1, 1e-12), t=2).propagate()["x"].std > 0


def test_a_name_within_a_solver_has_no_one_slope():
    x = solved("dx/dt = -k*x; x(0) = 1; k = a*t", a=Normal(1, 0.01), t=1)["x"]
    assert x.sensitivity("a") == pytest.approx(-0.5 * np.exp(-0.5))
    for ask in (lambda: x.sensitivity("k"), lambda: x.budget(["k"])):
        with pytest.raises(SympropError, match="'k' changes within a rate"):
            ask()


@pytest.mark.parametrize(
    "solver",
    [
        "dw/dt = -x; w(0) = 0; dx/dt = -k*x + w; x(0) = 1",
        "x = integral(k, t, 0, 2)",
        "solve t in (0, 9): k = 2; x = t",
    ],
)
def test_a_name_both_within_and_beside_a_solver_has_no_one_slope(solver):
    model = Model(f"{solver}; k = a*t; y = x + k; z = 2*k", a=Normal(1, 0.01))
    result = model.propagate({} if "solve" in solver else {"t": 1})
    with pytest.raises(SympropError, match="'k' changes within"):
        result["y"].sensitivity("k")
    with pytest.raises(SympropError, match="no node"):
        (2 * result["y"]).sensitivity("k")
    assert "solve" in solver or result["z"].sensitivity("k") == 2


def test_an_integrals_variable_is_no_input_but_may_be_given():
    model = Model("cp = 2*T; H = integral(cp, T, 0, end)")
    assert model.inputs == ("end",)
    assert model.propagate({"end": 3, "T": 5})["cp"].value == 10
    assert Model(model, "y = H + cp").inputs == ("T", "end")


@pytest.mark.parametrize(
    "model",
    [
        "f = 2*a*u; y = integral(f, u, 0, x)",
        "solve y in (0, 500): sqrt(y/a) = x",
        "z = x*(1 + 1j); y = a*abs(z)^2/2",
        ["y = a*interp(f, x)", {"f": Table(range(6), np.arange(6) ** 2, method="cubic")}],
    ],
)
def test_each_kind_can_be_fitted(model):
    x, y = np.arange(1.0, 6), np.array([2.1, 7.8, 18.3, 31.6, 50.2])
    a, (squares,), *_ = np.linalg.lstsq(x[:, None] ** 2, y)
    found = fit(model, {"x": x, "y": y}, {"a": 1})
    assert is_estimate(found.parameters["a"], a[0], np.sqrt(squares / 4 / np.sum(x**4)), 1e-6)
    assert found.propagate({"x": 3}, check=False)["y"].value == pytest.approx(9 * a[0])


def test_a_fitted_curve_drives_a_rate_without_its_scatter():
    t, heat = np.arange(5.0), np.array([1.0, 3.1, 4.9, 7.1, 8.9])
    line = fit("q = a + b*t", {"t": t, "q": heat}, {"a": 0, "b": 1})
    with pytest.raises(SympropError, match=r"with_scatter\(std=0\)"):
        Model(line, "dx/dt = q; x(0) = 0").propagate({"t": 2})
    bare = Model(line.with_scatter(std=0), "dx/dt = q; x(0) = 0; exact = a*t + b*t^2/2")
    result = bare.propagate({"t": 2}, check=False)
    assert is_estimate(result["x"], result["exact"].value, result["exact"].std, 1e-7)


def test_partitions_share_a_table_and_split_a_complex_name():
    model = Model("v = interp(y, x); z = 1j*v", y=TABLE)
    lazy = model.propagate(dd.from_pandas(pd.DataFrame({"x": [12.0, 18.0]}), npartitions=2))
    assert is_estimate(lazy["z.imag"].mean(), 1.35, 0.02 / 2**0.5)
    with pytest.raises(SympropError, match=r"'z\.real' and 'z\.imag'"):
        lazy["z"]


def test_the_report_typesets_every_kind(tmp_path):
    model = Model(
        """dA/dt = -k*A*interp(y, t); A(0) = 1; A += 1 at 1 every 2
        solve largest x in (0, 9): x^2 = A + abs(Z)
        W = (Z + 2j)*integral(exp(-x*u), u, 0, inf)""",
        k=Normal(0.1, 0.002),
        y=TABLE,
        Z=Complex(Normal(1, 0.01), Normal(2, 0.01), 0.2),
        t=3.5,
    )
    latex = model._repr_latex_()
    assert r"\frac{\mathrm{d}A}{\mathrm{d}t} &= " in latex
    assert r"\int_{0}^{ \infty }" in latex
    model.propagate().report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(part in page for part in ("∫", "for the largest", "every", "W.imag", "Z.real"))


def test_a_model_file_holds_equations_tables_and_complex_inputs(tmp_path, capsys):
    (tmp_path / "model.toml").write_text(
        """equations = ["solve x in (0, 40): interp(f, x) = 1.9", "size = abs(Z)"]
        [inputs]
        f.x = [0, 10, 20, 40]
        f.y = { mean = [1, 1.2, 1.5, 2.3], std = [0.01, 0.02, 0.02, 0.04] }
        Z = { real = "3.0(1)", imag = "4.0(1)", corr = 0.5 }"""
    )
    main(["run", str(tmp_path / "model.toml"), "--json"])
    found = json.loads(capsys.readouterr().out)["results"]
    assert (found["x"]["value"], found["x"]["std"]) == pytest.approx((30, 0.55901699))
    assert found["size"]["std"] == pytest.approx(0.1 * 1.48**0.5)
