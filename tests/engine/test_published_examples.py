"""Worked examples of the GUM (JCGM 100) and of the EURACHEM/CITAC guide, 3rd edition.

The expected figures are the guides' inputs recomputed without rounding, by GTC and NumPy.
"""

import numpy as np
import pytest
from pytest import approx

from symprop import Arcsine, Correlated, Model, Normal, Triangular, Uniform

READINGS = {
    "V": [5.007, 4.994, 5.005, 4.990, 4.999],
    "I": [19.663e-3, 19.639e-3, 19.640e-3, 19.685e-3, 19.678e-3],
    "phi": [1.0456, 1.0438, 1.0468, 1.0428, 1.0433],
}
IMPEDANCE = "R = V/I*cos(phi); X = V/I*sin(phi); Z = V/I"
PAIRS = ["RX", "RZ", "XZ"]


def test_gum_h1_end_gauge(engine):
    model = Model(
        "l = ls + d - ls*(da*theta + alpha*dt); d = d0 + d1 + d2; theta = mean + cycle",
        ls=Normal(50000623, 25, dof=18),
        d0=Normal(215, 5.8, dof=24),
        d1=Normal(0, 3.9, dof=5),
        d2=Normal(0, 6.7, dof=8),
        da=Uniform(-1e-6, 1e-6, dof=50),
        mean=Normal(-0.1, 0.2),
        cycle=Arcsine(-0.5, 0.5),
        alpha=Uniform(9.5e-6, 13.5e-6),
        dt=Uniform(-0.05, 0.05, dof=2),
    )
    result = model.propagate(engine=engine, check=False)
    length = result["l"]
    assert length.value == approx(50000838, abs=1e-6)
    assert length.std == approx(31.663879, abs=1e-6)
    assert length.dof == approx(16.751856, abs=1e-6)
    assert result["d"].dof == approx(25.447, abs=1e-3)
    assert length.interval(0.99)[1] - length.value == approx(91.9376, abs=1e-4)
    groups = {"ls": "ls", "d": ["d0", "d1", "d2"], "da": "da", "dt": "dt"}
    contributions = length.budget(groups).to_frame()["contribution"].to_dict()
    expected = {"ls": 25, "d": 9.6819, "da": 2.8868, "dt": 16.5990, "other": 0}
    assert contributions == approx(expected, abs=1e-4)
    assert str(length) == "50000838(32)"


def test_gum_h1_from_rounded_inputs():
    length = Model(
        "l = ls + d - ls*(da*theta + alpha*dt)",
        ls=Normal(50000623, 25, dof=18),
        d=Normal(215, 9.7, dof=25.6),
        da=Normal(0, 0.58e-6, dof=50),
        theta=Normal(-0.1, 0.41),
        alpha=Normal(11.5e-6, 1.2e-6),
        dt=Normal(0, 0.029, dof=2),
    ).propagate(check=False)["l"]
    assert (length.std, length.dof) == approx((31.710610, 16.656063), abs=1e-6)
    assert length.interval(0.99)[1] - length.value == approx(92.1398, abs=1e-4)


def test_gum_h2_resistance_and_reactance(engine):
    result = Model(IMPEDANCE, Correlated.from_readings(READINGS)).propagate(engine=engine)
    outputs = [result[name] for name in "RXZ"]
    assert [y.value for y in outputs] == approx([127.732170, 219.846512, 254.259702], abs=1e-6)
    assert [y.std for y in outputs] == approx([0.0710714, 0.2955817, 0.2363361], abs=1e-7)
    assert [y.dof for y in outputs] == approx([4, 4, 4])
    found = [result.corr(a, b) for a, b in PAIRS]
    assert found == approx([-0.588430, -0.485259, 0.992512], abs=1e-6)


def test_gum_h2_inputs_are_correlated_as_their_readings():
    result = Model(Correlated.from_readings(READINGS)).propagate()
    stds = [result[name].std for name in READINGS]
    assert stds == approx([0.00320936, 0.00947101e-3, 0.000752064], rel=2e-6)
    found = [result.corr("V", "I"), result.corr("V", "phi"), result.corr("I", "phi")]
    assert found == approx([-0.355311, 0.857624, -0.645111], abs=1e-6)


@pytest.mark.parametrize(
    ("stds", "r", "expected_stds", "expected_r"),
    [
        (
            [0.0032, 0.0095e-3, 0.00075],
            [-0.36, 0.86, -0.65],
            [0.0699787, 0.2957168, 0.2366030],
            [-0.591485, -0.490624, 0.992797],
        ),
        (
            [np.std(values, ddof=1) / 5**0.5 for values in READINGS.values()],
            [0, 0, 0],
            [0.194544, 0.200909, 0.204076],
            [0.056481, 0.526983, 0.878284],
        ),
    ],
    ids=["rounded", "correlations ignored"],
)
def test_gum_h2_from_a_stated_matrix(stds, r, expected_stds, expected_r):
    members = {
        name: Normal(np.mean(values), std)
        for (name, values), std in zip(READINGS.items(), stds, strict=True)
    }
    corr = [[1, r[0], r[1]], [r[0], 1, r[2]], [r[1], r[2], 1]]
    result = Model(IMPEDANCE, Correlated(members, corr)).propagate()
    assert [result[name].std for name in "RXZ"] == approx(expected_stds, abs=1e-6)
    assert [result.corr(a, b) for a, b in PAIRS] == approx(expected_r, abs=1e-6)


def test_eurachem_a1_cadmium_standard(engine):
    model = Model(
        "c = 1000*m*P/V; V = flask + filling + temperature",
        m=Normal(100.28, 0.05),
        P=Uniform(0.9998, 1.0),
        flask=Triangular(99.9, 100, 100.1),
        filling=Normal(0, 0.02),
        temperature=Uniform(-0.084, 0.084),
    )
    c = model.propagate(engine=engine)["c"]
    assert (c.value, c.std) == approx((1002.69972, 0.835199), abs=1e-6)
    contributions = c.budget(["P", "m", "V"]).to_frame()["contribution"]
    assert list(contributions[["P", "m", "V"]]) == approx([0.057897, 0.49995, 0.666525], abs=1e-6)

    rounded = model.replace(P=Normal(0.9999, 0.000058), V=Normal(100, 0.07))
    assert rounded.propagate()["c"].std == approx(0.863703, abs=1e-6)
