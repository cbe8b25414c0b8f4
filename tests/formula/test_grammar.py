import builtins
import contextlib
import math

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from symprop import Model, Normal, SympropError
from symprop.core.formula.parser import (
    MAX_FORMULA_LENGTH,
    MAX_NESTING,
    MAX_TEXT_LENGTH,
    parse_formula,
)
from symprop.errors import collected_warnings
from tests.shorthand import close, estimate


@pytest.mark.parametrize(
    "formula",
    [
        "-a**2",
        "a**-b",
        "a**b**2",
        "a - b - c",
        "a/b/c",
        "a/b*c",
        "2**-a*b",
        "-2**2 + - -a",
        "(-2)**2*+a",
        "1e-3*a + .5 + 5. + 2E+2",
        "a if a > b else b if b > c else c",
        "a + 1 if a < b < c else b + 1",
        "1 if c < a < b else 0",
        "1 if not a > b and c > b or a > c else 0",
        "1 if a < b or c < b and a > c else 0",
        "max(a, c, b) - min(c, b, a)",
    ],
)
def test_precedence_is_pythons(formula):
    values = {"a": 2.0, "b": 3.0, "c": 5.0}
    assert estimate(formula, values).value == close(eval(formula, dict(values)))


def test_layout_comments_and_typeset_signs():
    model = Model(
        """
        # any order
        y = (z^2 − 1     # a bracket continues the line
             + 2×z·3)\r
        z = `flow rate (m³/s)` + `if`; w = 1 if z ≥ 3 else 0
        """
    )
    result = model.propagate({"flow rate (m³/s)": 1, "if": 2})
    assert (result["y"].value, result["w"].value) == (26, 1)


def test_accented_names_and_a_byte_order_mark():
    assert Model("\N{BYTE ORDER MARK}y = x̄*β̂ + T₁").inputs == ("x̄", "β̂", "T₁")


def test_a_syntax_error_marks_its_span():
    with pytest.raises(SympropError) as caught:
        Model("a = 1\nk = A*exq(-Ea/T)")
    problem, line, marks = str(caught.value).splitlines()
    assert "'exq' is not a function. Did you mean 'exp'?" in problem
    assert "line 2, column 7" in problem
    assert line[marks.index("^") : marks.rindex("^") + 1] == "exq"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = (a + b", r"Expected '\)'"),
        ("y = a +", "Expected a number"),
        ("y = x*12.3(1)", r"Normal\(12.3, 0.1\)"),
        ("y = 5%", "rel=0.05"),
        ("y = np.exp(x)", r"just exp\("),
        ("y = a b", "operator is missing"),
        ("y = a.real", "Expected the end"),
        ("y = a[0]", "Expected the end"),
        ("y = x²", r"x\*\*2"),
        ("y = log(a, 2)", "log takes 1 argument, but got 2"),
        ("y = a if b else c", "Expected a comparison"),
        ("y = a if b > 0", "Expected 'else'"),
        ("y = 2*(a > 0)", "comparison is not a number"),
        ("a + b", "name = formula"),
        ("2*y = a", r"left side.*'2\*y'"),
        ("y = 1e999", "out of the range"),
        ("y = 1e-999", "out of the range"),
        ("y = 10**400*x", "out of the range"),
        ("y = exp(exp(exp(9)))", "out of the range"),
        ("y = 2*pi; pi = 3", "left side"),
    ],
)
def test_bad_text_says_what_to_do(text, message):
    with pytest.raises(SympropError, match=message):
        Model(text)


def test_a_keywords_formula_names_its_node():
    with pytest.raises(SympropError, match="In the formula of 'k'"):
        Model(k="2*")


@pytest.mark.parametrize("user", ["2*pi", Normal("2*pi", 1)])
def test_a_node_named_pi_is_never_silently_ignored(user):
    with pytest.raises(SympropError, match=r"defines 'pi'.*'y'"):
        Model(y=user, pi=3)
    assert estimate("2*`pi`", pi=3).value == 6


def test_text_never_runs(monkeypatch):
    calls = []
    monkeypatch.setattr(builtins, "tripwire", lambda *a: calls.append(a), raising=False)
    for text in ("tripwire(1)", "__import__('math')", "(lambda: tripwire())()"):
        with pytest.raises(SympropError):
            Model(y=text)
    name = "tripwire(1)"
    for engine in ("numpy", "numba"):
        assert estimate(f"2*`{name}`", engine=engine, **{name: Normal(1, 1)}).std == 2
    assert Model(f"y = 2*`{name}`").gradient("y") == {name: 2}
    assert not calls


@pytest.mark.parametrize(
    "nested",
    [
        lambda n: "(" * n + "x" + ")" * n,
        lambda n: "sin(" * n + "x" + ")" * n,
        lambda n: "1 + (" * (n - 1) + "x" + ")" * (n - 1),
        lambda n: "-" * n + "x",
        lambda n: "x**" * n + "x",
        lambda n: "1 if x < 0 else " * n + "x",
        lambda n: "1 if " + "not " * n + "x > 0 else 0",
    ],
)
def test_nesting_works_up_to_its_limit_and_is_refused_beyond(nested):
    assert math.isfinite(estimate(nested(MAX_NESTING), x=Normal(1, 0.1)).std)
    with pytest.raises(SympropError, match=f"nests more than {MAX_NESTING}"):
        Model(y=nested(100 * MAX_NESTING))


@pytest.mark.slow
def test_length_is_limited():
    assert estimate("+".join("x" * 5000), x=Normal(1, 1)).std == 5000
    assert Model(y="x + " * (MAX_FORMULA_LENGTH // 4 - 1) + "x").inputs == ("x",)
    with pytest.raises(SympropError, match="longer than 100,000"):
        Model(y="x + " * MAX_FORMULA_LENGTH + "x")
    with pytest.raises(SympropError, match="limit is 10,000,000"):
        Model(" " * (MAX_TEXT_LENGTH + 1))


def test_a_power_tower_is_never_worked_out():
    tower = Model("a = 9; b = a**a; c = a**b; y = a**c")
    with pytest.raises(SympropError, match=r"'y' has no value.*range of float64"):
        tower.propagate()
    assert tower.expression("y").free_symbols == {sympy.Symbol("a")}
    assert Model("y = ((((2*x)**999)**999)**999)**999").expression("y").free_symbols


names = st.sampled_from(["x", "lambda", "e5", "pi", "`pi`", "`if`", "`a b`", "`a``b`", "μ"])
numbers = st.floats(-1e6, 1e6).map(lambda number: f"({number!r})")
FORMS = [
    *(f"({{0}}) {sign} ({{1}})" for sign in ("+", "-", "*", "/", "**")),
    "-({0})",
    "sin({0})",
    "max({0}, {1}, {2})",
    "max({0}, max({1}, {2}))",
    "({0}) if ({1}) < ({2}) else ({1})",
    "({0}) if not (x > ({1}) or x < 1 <= ({2})) and (x != 2 and x == x) else x",
]
formulas = st.recursive(
    names | numbers,
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner, inner),
    max_leaves=12,
)


@given(formulas)
@settings(max_examples=200, derandomize=True, deadline=None)
def test_a_printed_formula_parses_back(text):
    try:
        formula = parse_formula(text)
    except SympropError:  # a constant without a value, such as 1/0
        return
    assert parse_formula(str(formula)) == formula


def test_a_long_list_of_arguments_parses_back():
    formula = parse_formula(f"max({', '.join(f'x{n}' for n in range(3 * MAX_NESTING))})")
    assert parse_formula(str(formula)) == formula


WORDS = "x y 0 1 2.5 1e308 pi + - * / ** ( ) ( ) , < == = if else and not log( max( ` ; # .".split()  # noqa: SIM905
soup = st.lists(st.sampled_from(WORDS) | st.characters(), max_size=8).map(" ".join)


@pytest.mark.slow
@given(soup | formulas)
@settings(max_examples=300, derandomize=True, deadline=None)
def test_any_text_gives_a_result_or_a_symprop_error(text):
    with contextlib.suppress(SympropError), collected_warnings():
        model = Model(f"z = {text}")
        data = {name: Normal([0, -1.5, 2], 0.1) for name in model.inputs}
        z = model.propagate(data, check=False)["z"]
        assert "inf" not in f"{z.value}"
        model.gradient("z")
