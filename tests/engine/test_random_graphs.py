"""Identities that hold on any graph, and an independent calculation by mpmath."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from symprop import Correlated, Model, Normal

# Each is defined and well conditioned for all moderate arguments, and is Python too.
STEPS = [
    "{0} + {1}",
    "{0} - 2*{1}",
    "{0}*{1}",
    "{0}/(1 + {1}**2)",
    "sin({0})*{1}",
    "exp(-{0}**2) - {1}",
    "log(2 + tanh({0}))",
    "(1.5 + cos({0}))**atan({1})",
    "sqrt(1 + {0}**2)",
    "atan2({0}, 2 + sin({1}))",
    "hypot({0}, 3) - erf({1})",
    "max({0}, {1} + 0.0123)",
    "abs({0} - 0.0123)",
    "log({0}) if {0} > 0.0123 else {0}*{1}",
    "sqrt({0}) + {1} if {0} > 0.0123 and log({0}) < 1 else -{1}",
]
MEANS = {"a": [0.7, -1.3, 2.1], "b": -0.4, "c": [1.9, 0.2, -0.8], "d": 1.1}
STDS = np.array([0.1, 0.2, 0.05, 0.3])
CORR = np.array([[1, 0, -0.6, 0], [0, 1, 0, 0], [-0.6, 0, 1, 0], [0, 0, 0, 1]])
INPUTS = Model(
    Correlated({"a": Normal(MEANS["a"], STDS[0]), "c": Normal(MEANS["c"], STDS[2])}, -0.6),
    b=Normal(MEANS["b"], STDS[1], kind="aleatoric"),
    d=Normal(MEANS["d"], STDS[3], dof=5),
)


@st.composite
def graphs(draw):
    """Equations in order. The last, y, uses all four inputs."""
    names, equations = list(MEANS), {}
    for number in range(draw(st.integers(2, 7))):
        arguments = [f"[{draw(st.sampled_from(names[::-1]))}]" for _ in range(2)]
        equations[f"n{number}"] = draw(st.sampled_from(STEPS)).format(*arguments)
        names.append(f"n{number}")
    equations["y"] = f"[{names[-1]}] + [{names[-2]}]/3 + [a]*[b]/7 + [c]*[d]/9"
    return equations


def text(formula):
    return formula.replace("[", "(").replace("]", ")")


def propagated(equations, engine="numpy"):
    model = Model(INPUTS, {name: text(formula) for name, formula in equations.items()})
    return model.propagate(outputs="y", engine=engine, check=False)["y"]


def by_mpmath(equations, point):
    values = {**vars(mp), **dict(zip(MEANS, point, strict=True))}
    for name, formula in equations.items():
        values[name] = eval(text(formula), values)
    return values["y"]


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None)


@pytest.mark.slow
@given(graphs())
@examples(20)
def test_the_engines_agree(equations):
    plain, compiled = propagated(equations), propagated(equations, "numba")
    for figure in ("value", "epistemic_var", "aleatoric_var"):
        assert getattr(compiled, figure) == approx(getattr(plain, figure), rel=1e-11)


@pytest.mark.slow
@given(graphs())
@examples(60)
def test_gradients_and_variances_match_mpmath(equations):
    y = propagated(equations)
    points = np.column_stack(np.broadcast_arrays(*MEANS.values())).tolist()
    with mp.workdps(30):
        values = [float(by_mpmath(equations, map(mp.mpf, point))) for point in points]
        gradients = np.array(
            [
                [
                    mp.diff(lambda *x: by_mpmath(equations, x), point, by)
                    for by in np.eye(4, dtype=int).tolist()
                ]
                for point in points
            ],
            dtype=float,
        )
    assert y.value == approx(values, rel=1e-11)
    assert np.column_stack([y.sensitivity(name) for name in MEANS]) == approx(gradients, rel=1e-9)
    parts = gradients * STDS
    assert y.var == approx(np.einsum("ni,ij,nj->n", parts, CORR, parts), rel=1e-9)
    assert y.aleatoric_var == approx(parts[:, 1] ** 2, rel=1e-9)
    shared = parts[:, [1, 3]] @ parts[:, [1, 3]].T
    assert y.cov() == approx(shared + np.diag(y.var - shared.diagonal()), rel=1e-9)


@given(graphs())
@examples(40)
def test_shares_are_not_negative_and_sum_to_one(equations):
    y = propagated(equations)
    for part in (y, y[1], y.mean()):
        for by in ("source", "kind", {"pair": ["a, c"]}):
            budget = part.budget(by)
            assert min(budget.shares.values()) >= 0
            assert sum(budget.shares.values()) == approx(1, abs=1e-12)
            assert sum(budget.variances.values()) == approx(np.mean(part.var), rel=1e-12)


@given(graphs())
@examples(60)
def test_intermediate_nodes_change_nothing(equations):
    whole = equations["y"]
    for name in reversed(equations):
        whole = whole.replace(f"[{name}]", f"({equations[name]})")
    if len(whole) < 5000:
        split, joined = propagated(equations), propagated({"y": whole})
        for figure in ("value", "epistemic_var", "aleatoric_var", "dof"):
            assert getattr(joined, figure) == approx(getattr(split, figure), rel=1e-10)
