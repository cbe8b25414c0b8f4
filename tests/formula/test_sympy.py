import math

import pytest
import sympy as sp
from sympy.physics import units

from symprop import Function, Model, Normal, SympropError
from tests.shorthand import close, figures

x, y, z = sp.symbols("x y z", real=True)


@pytest.mark.parametrize(
    "expression",
    [
        sp.E * x / 3 + sp.pi * sp.sqrt(2),
        x ** sp.Rational(1, 3) / sp.sqrt(x + 1),
        sp.exp(-(x**2)) * sp.erfc(x) + sp.atan2(x, 2),
        sp.sec(x) + sp.coth(x) + sp.csc(x) * sp.cot(x) + sp.sech(x) / sp.csch(x),
        sp.log(x, 3, evaluate=False),
        sp.Abs(x - 1) + sp.Max(x, 0.2, x**2) + sp.Min(1, x),
        sp.Piecewise((1, x < 0), (x**2, (x < 1) & ~(x > 0.8) | (x > 5)), (x, True)),
        x * sp.Heaviside(x - 0.5),
        sp.Float(1.0000000000000049) * x,
    ],
    ids=str,
)
def test_an_expression_means_what_sympy_means(expression):
    exact = expression.doit()
    expected = float(exact.subs(x, 0.7)), abs(float(exact.diff(x).subs(x, 0.7))) * 0.01
    for part in (sp.Eq(y, expression, evaluate=False), {y: expression}):
        assert figures(Model(part, x=Normal(0.7, 0.01)).propagate(check=False)["y"]) == close(
            expected
        )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (sp.I * x, "holds I, which is no real number"),
        (x / sp.S(0), "holds zoo"),
        (x * sp.Integer(10) ** 400, "range of float64"),
        (x / sp.Integer(10) ** 400, "range of float64"),
        (sp.zeta(x), "zeta is not a function.*Function"),
        (sp.besselj(2, x), "besselj is not a function.*Function"),
        (sp.LambertW(x, -1), "LambertW is not a function.*Function"),
        (sp.Function("exp")(x), "exp is not a function"),
        (x > 1, "not a number"),
        (sp.Piecewise((1, x > 0)), r"End it with \(value, True\)"),
        (sp.Piecewise((1, sp.Symbol("flag")), (0, True)), "flag > 0"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(expression, message):
    with pytest.raises(SympropError, match=f"'y'.*{message}"):
        Model(y=expression)


def test_a_deep_expression_is_refused():
    deep = x
    for _ in range(150):
        deep = sp.sin(deep, evaluate=False)
    with pytest.raises(SympropError, match="nests more than 100"):
        Model(y=deep)


@pytest.mark.parametrize("constant", [{"R": 8.314}, "R = 8.314"])
def test_expression_and_gradient_are_in_terms_of_the_leaves(constant):
    model = Model("k = A*exp(-u); u = Ea/(R*T)", constant, A=Normal(1, 0.1), Ea=Normal(5, 1))
    A, Ea, R, T = leaves = sp.symbols("A Ea R T")
    k = A * sp.exp(-Ea / (R * T))
    assert model.expression("k") == k
    assert model.gradient("k") == {leaf.name: k.diff(leaf) for leaf in leaves}
    assert model.expression("T") == T


@pytest.mark.parametrize(
    "formula",
    [
        "abs(log(x))",
        "abs(exp(x) - 3)*abs(exp(x))",
        "floor(3*x)*x",
        "sign(log(x))*x",
        "max(x, x**2)",
        "cbrt(log(x))",
    ],
)
def test_a_gradient_is_a_formula_for_the_sensitivity(formula):
    model = Model(y=formula, x=Normal(0.4, 0.001))
    result = Model(model, slope=model.gradient("y")["x"]).propagate(check=False)
    assert result["slope"].value == close(result["y"].sensitivity("x"))


def test_a_function_is_an_undefined_sympy_function():
    model = Model("y = 2*f", f=Function(math.erf, "x"))
    assert str(model.gradient("y")["x"]) == "2*Derivative(f(x), x)"


@pytest.mark.parametrize(("step", "count"), [("sin({0})", 150), ("{0}*(1 - {0})", 40)])
def test_an_expression_too_large_for_sympy_points_to_sensitivity(step, count):
    model = Model({f"x{n + 1}": step.format(f"x{n}") for n in range(count)})
    with pytest.raises(SympropError, match="sensitivity"):
        model.expression(f"x{count}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        "{0}*2 if {0} < 0 else {0} - 1",
        "max({0}*2, {0} - 1) - 3",
        "1 if 9 < {0} else abs({0} - 3)",
        "exp(-{0})/(1 + {0})",
    ],
)
def test_nested_branches_and_repeated_parts_have_an_expression_and_a_gradient(step):
    model = Model({f"x{n + 1}": step.format(f"x{n}") for n in range(6)})
    found = sp.lambdify("x0", [model.expression("x6"), model.gradient("x6")["x0"]], "math")
    for start in (0.3, 2.6):
        last = model.propagate({"x0": start})["x6"]
        assert found(start) == pytest.approx([last.value, last.sensitivity("x0")])


@pytest.mark.parametrize("odd", [units.speed_of_light, units.meter, sp.Idx("i")])
def test_sympys_constants_and_units_are_refused(odd):
    with pytest.raises(SympropError, match=f"{odd}, which is neither a number nor a plain symbol"):
        Model(y=odd * x)
