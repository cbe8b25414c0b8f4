"""Complex quantities, against the GUM, Rice's distribution and Python's cmath."""

import cmath
import pickle

import numpy as np
import pytest
import sympy

from symprop import (
    Complex,
    Correlated,
    Estimate,
    Function,
    Model,
    NonlinearityWarning,
    Normal,
    SympropError,
    uncertain,
)
from tests.physics.helpers import is_estimate, solved
from tests.shorthand import close

LOAD = Complex(Normal(75, 0.5), Normal(25, 0.4), corr=0.3)
REFLECTION = Model("G = (Z - Z0)/(Z + Z0)", Z=LOAD, Z0=Normal(50, 0.05))


def test_the_impedance_of_gum_h2():
    readings = {
        "V": [5.007, 4.994, 5.005, 4.990, 4.999],
        "I": [0.019663, 0.019639, 0.019640, 0.019685, 0.019678],
        "phi": [1.0456, 1.0438, 1.0468, 1.0428, 1.0433],
    }
    model = Model("Z = V/I*exp(1j*phi); size = abs(Z)", Correlated.from_readings(readings))
    result = model.propagate()
    Z = result["Z"]
    assert isinstance(Z, Estimate)
    assert Z.value == close(127.7321699 + 219.8465119j, 1e-9)
    assert is_estimate(Z.real, 127.7321699, 0.071071407)
    assert is_estimate(Z.imag, 219.8465119, 0.29558168)
    assert result.corr(Z.real, Z.imag) == close(-0.58842978, 1e-7)
    assert is_estimate(result["size"], 254.2597019, 0.23633613)
    assert (result["size"].dof, Z.real.dof) == close((4, 4))


@pytest.mark.parametrize(
    ("x", "mean", "std", "phase_std"),
    [
        (0.001, 0.01256445466, 0.006567684455, 1.744127245),
        (0.01, 0.01548572461, 0.007758371829, 1.117546869),
        (0.1, 0.1005012694, 0.009974710806, 0.1005126612),
    ],
)
def test_the_polar_form_near_zero(x, mean, std, phase_std):
    model = Model("r = abs(z); angle = phase(z)", z=Complex(Normal(x, 0.01), Normal(0, 0.01)))
    if x < 0.1:
        with pytest.warns(NonlinearityWarning):
            model.propagate(method="linear")
    first = model.propagate(check=False)
    assert (first["r"].value, first["r"].std, first["angle"].std) == close((x, 0.01, 0.01 / x))
    drawn = model.propagate(method="montecarlo", samples=2**16, check=False)
    assert (drawn["r"].value, drawn["r"].std, drawn["angle"].std) == close(
        (mean, std, phase_std), 0.012
    )


def test_a_reflection_coefficient():
    derived = "r = abs(G); angle = phase(G); vswr = (1 + r)/(1 - r); loss = -20*log10(r)"
    result = Model(REFLECTION, derived).propagate()
    G = result["G"]
    assert is_estimate(G.real, 0.2307692308, 0.0032881737)
    assert is_estimate(G.imag, 0.1538461538, 0.0022251353)
    assert result.corr(G.real, G.imag) == close(0.050935465, 1e-7)
    assert is_estimate(result["r"], 0.2773500981, 0.0030582272)
    assert is_estimate(result["angle"], 0.5880026035, 0.0091289254)
    assert is_estimate(result["vswr"], 1.767591879, 0.011712345)
    assert is_estimate(result["loss"], 11.13943352, 0.095775788)
    assert {*G.real.budget().variances} == {"Z", "Z0"}
    assert repr(G) == "G = 0.2308(33) + 0.1538(22)j"


FORMULAS = [
    *(f"{f}(z)" for f in "sqrt exp log log10 sin cos tan sinh cosh tanh".split()),  # noqa: SIM905
    *("-z", "z**3", "z**-2", "z**0.5", "z**1.7", "2**z", "z**z", "(1 - 2j)/z", "z*(z + 1j)"),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_functions_and_their_slopes_are_those_of_cmath(formula):
    points = np.array([0.7 + 0.4j, -1.3 + 2j, -0.2 - 1.1j])
    f = np.vectorize(lambda z: eval(formula, vars(cmath), {"z": complex(z)}))
    slope = (f(points + 1e-6) - f(points - 1e-6)) / 2e-6
    w = solved(f"w = {formula}", z=Complex(Normal(points.real, 0.01), points.imag))["w"]
    assert w.value == close(f(points))
    assert w.real.std + 1j * w.imag.std == close(
        0.01 * (abs(slope.real) + 1j * abs(slope.imag)), 1e-7
    )


def test_parts_of_real_and_complex_numbers():
    text = "a = real(z); b = imag(conj(z)); c = phase(-2); d = imag(3); e = z if a > 0 else 1"
    result = solved(text, z=Complex(-4, 3))
    assert [result[name].value for name in "abcde"] == [-4, -3, np.pi, 0, 1]
    assert solved("r = sqrt(-4 + 0j)")["r"].value == close(2j)
    assert solved("r = 1j*z", {"z": Complex([0, 2], [1, 0])})["r"].value == close([-1, 2j])


def test_complex_estimates_compose_and_do_arithmetic():
    result = REFLECTION.propagate()
    assert result.outputs == ("G.real", "G.imag")
    G, Z0 = pickle.loads(pickle.dumps((result["G"], result["Z0"])))
    text = "back = Z0*(1 + G)/(1 - G)"
    routes = [
        Z0 * (1 + G) / (1 - G),
        Model(result, text).propagate()["back"],
        Model(text, G=G, Z0=Z0).propagate()["back"],
        Model(REFLECTION.rename({"Z": "load"}), text).propagate()["back"],
    ]
    for back in routes:
        assert is_estimate(back.real, 75, 0.5)
        assert (back - result["Z"]).imag.std < 1e-14
    assert is_estimate(abs(G), 0.2773500981, 0.0030582272)
    turned = np.exp(1j * uncertain(0.5, 0.01)) ** 2
    assert is_estimate(turned.imag, np.sin(1), 0.02 * np.cos(1))
    for figure in (lambda: G.std, G.interval, G.budget, lambda: np.floor(G)):
        with pytest.raises(SympropError, match=r"\.real"):
            figure()


def test_a_circuit_with_units_solved_for_resonance_and_integrated():
    circuit = Model(
        "Z = R + 1j*w*L + 1/(1j*w*C)", R="50 ohm", L=Normal(10, 0.2, unit="mH"), C="1 uF"
    )
    Z = circuit.replace(w="2e4 1/s").with_units({"Z": "kohm"}).propagate()["Z"]
    assert (Z.unit, Z.value, Z.imag.std) == ("kohm", close(0.05 + 0.15j), close(0.004))
    resonance = Model(circuit, "solve w in (0, top): phase(Z) = 0", top="1e6 1/s").propagate()
    assert is_estimate(resonance["w"], 1e4, 100)
    F = solved("F = integral(exp(-(k + 2j)*t), t, 0, inf)", k=Normal(1, 0.01))["F"]
    assert (F.value, F.imag.std) == (close(0.2 - 0.4j), close(0.0016))


def test_the_gradient_never_treats_a_modulus_as_analytic():
    model = Model("Z = R + 1j*X; r = abs(Z); half = Z/2; y = 2*r")
    assert model.gradient("half") == {"R": sympy.S.Half, "X": sympy.I / 2}
    assert all(slope.has(sympy.Derivative) for slope in model.gradient("y").values())


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["y = sqrt(-1)"], "no real value"),
        (["y = max(z, 1)"], "'max' gets a complex number"),
        (["y = 1 if z > 0 else 0"], "gets a complex number"),
        (["solve x in (0, 1): x = z"], "'z' is complex"),
        (["dx/dt = z*x; x(0) = 1"], "is complex"),
        (["y = integral(x, x, 0, z)"], "is complex"),
        ([{"y": Function(np.abs, "z")}], "'z' is complex"),
        ([{"y": Normal("z", 1)}], "'z' is complex"),
        ([{"y": 2j}], r"write Complex\(real, imag\)"),
        (["`z.real` = 1"], "already a part"),
        ([{"y": Complex(Normal(1, 0.1, unit="m"), 2)}], "same unit"),
    ],
)
def test_a_complex_number_for_a_real_one_is_an_error_when_the_model_is_built(parts, cause):
    with pytest.raises(SympropError, match=cause):
        Model(*parts, z=Complex(1, 2))


def test_a_condition_refuses_a_complex_name():
    with pytest.raises(SympropError, match="complex"):
        Model(Z=Complex(Normal(3, 0.1), 4)).propagate().probability("Z > 5")
