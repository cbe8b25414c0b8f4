"""Formulas over many simulated rows, beside the same arrays by hand and by other libraries."""

from importlib.util import find_spec

import numpy as np
import pandas as pd

from symprop import Model, Normal, set_threads
from tests.benchmarks.timing import close, compare

ROWS = 10_000_000
A, A_STD, EA, EA_STD, T_STD, R = 1.39e15, 0.05 * 1.39e15, 271.9e3, 300.0, 0.5, 8.314462618
ARRHENIUS = Model(
    "k = A*exp(-Ea/(R*T))",
    A=Normal(A, A_STD),
    Ea=Normal(EA, EA_STD),
    T=Normal("T", T_STD, kind="aleatoric"),
    R=R,
)
_SAME = close(1e-11)


def frame(rows, **ranges):
    rng = np.random.default_rng(0)
    return pd.DataFrame({name: rng.uniform(*ends, rows) for name, ends in ranges.items()})


def three_arrays(model, data):
    estimate = model.propagate(data)[model.outputs[0]]
    return estimate.value, estimate.epistemic_var, estimate.aleatoric_var


def arrhenius_by_hand(T, A=A, Ea=EA):
    inverse = 1 / (R * T)
    k = A * np.exp(-Ea * inverse)
    squared = k * k
    return (
        k,
        squared * (0.05**2 + (EA_STD * inverse) ** 2),
        squared * (T_STD * Ea * inverse / T) ** 2,
    )


def arrhenius():
    data = frame(ROWS, T=(700, 800))
    T = data["T"].to_numpy()
    work = "Arrhenius, 10 million rows: value and both variances"

    def ours():
        return three_arrays(ARRHENIUS, data)

    def value(A=A, Ea=EA):
        return [A * np.exp(-Ea / (R * T))]

    by_hand = "NumPy, all three by hand"
    yield compare(work, by_hand, ours, lambda: arrhenius_by_hand(T), _SAME, 1 / 3)
    set_threads(1)
    yield compare("The same on one thread", "NumPy, the value alone", ours, value, _SAME)
    set_threads(None)
    yield compare(
        "The same from a dict, which is copied",
        "NumPy, the value alone",
        lambda: three_arrays(ARRHENIUS, {"T": T}),
        value,
        _SAME,
    )
    wide = frame(ROWS, T=(700, 800), A=(1e15, 2e15), Ea=(265e3, 275e3))
    per_row = ARRHENIUS.replace(A=Normal("A", rel=0.05), Ea=Normal("Ea", EA_STD))
    columns = [wide[name].to_numpy() for name in ("A", "Ea")]
    _SAME(three_arrays(per_row, wide), arrhenius_by_hand(T, *columns))
    yield compare(
        "The same with A and Ea for each row",
        "NumPy, the value alone",
        lambda: three_arrays(per_row, wide),
        lambda: value(*columns),
        _SAME,
    )


def against_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    data = frame(ROWS, T=(700, 800))
    # Already on the device, and left there: JAX pays for no copies.
    temperatures = jax.device_put(data["T"].to_numpy())

    def rate(A, Ea, T):
        return A * jax.numpy.exp(-Ea / (R * T))

    def one_row(A, Ea, T):
        k, (by_A, by_Ea, by_T) = jax.value_and_grad(rate, (0, 1, 2))(A, Ea, T)
        return k, (by_A * A_STD) ** 2 + (by_Ea * EA_STD) ** 2, (by_T * T_STD) ** 2

    all_rows = jax.jit(jax.vmap(one_row, (None, None, 0)))
    yield compare(
        "Arrhenius, 10 million rows: value and both variances",
        "JAX: jit, vmap, grad, float64",
        lambda: three_arrays(ARRHENIUS, data),
        lambda: jax.block_until_ready(all_rows(A, EA, temperatures)),
        _SAME,
        0.25,
    )


def _thermistor():
    """Steinhart and Hart's equation."""
    model = Model(
        "T = 1/(a + b*log(R) + c*log(R)**3)",
        a=Normal(1.13e-3, 1e-6),
        b=Normal(2.34e-4, 1e-7),
        c=Normal(8.8e-8, 1e-9),
        R=Normal("R", rel=0.002, kind="aleatoric"),
    )

    def by_hand(R):
        log = np.log(R)
        square = log * log
        cube = square * log
        T = 1 / (1.13e-3 + 2.34e-4 * log + 8.8e-8 * cube)
        fourth = np.square(T * T)
        epistemic = fourth * (1e-12 + 1e-14 * square + 1e-18 * cube**2)
        return T, epistemic, fourth * (0.002 * (2.34e-4 + 3 * 8.8e-8 * square)) ** 2

    return "Thermistor (logarithms)", model, frame(ROWS, R=(2e3, 3e4)), by_hand


def _convection():
    """Dittus and Boelter's correlation."""
    model = Model(
        "Nu = C * Re**m * Pr**0.4",
        C=Normal(0.023, rel=0.03),
        m=Normal(0.8, 0.002),
        Re=Normal("Re", rel=0.01, kind="aleatoric"),
        Pr=Normal("Pr", 0.02, kind="aleatoric"),
    )

    def by_hand(Re, Pr):
        Nu = 0.023 * Re**0.8 * Pr**0.4
        squared = Nu * Nu
        epistemic = squared * (0.03**2 + (0.002 * np.log(Re)) ** 2)
        return Nu, epistemic, squared * ((0.8 * 0.01) ** 2 + (0.4 * 0.02 / Pr) ** 2)

    return "Convection (powers)", model, frame(ROWS, Re=(1e4, 1e5), Pr=(1, 10)), by_hand


def _sunlight():
    """The direct beam on a tilted panel."""
    model = Model(
        "G = beam*(cos(zenith)*cos(tilt) + sin(zenith)*sin(tilt)*cos(azimuth - facing))",
        beam=Normal("beam", 10, kind="aleatoric"),
        zenith=Normal("zenith", 0.002, kind="aleatoric"),
        tilt=Normal(0.5, 0.01),
        facing=Normal(0.1, 0.01),
    )

    def by_hand(beam, zenith, azimuth):
        up, across, turn = np.cos(zenith), np.sin(zenith), azimuth - 0.1
        ahead, flat, steep = np.cos(turn), np.cos(0.5), np.sin(0.5)
        forward = across * ahead
        share = up * flat + forward * steep
        by_tilt, by_facing = forward * flat - up * steep, across * steep * np.sin(turn)
        by_zenith = up * steep * ahead - across * flat
        epistemic = (0.01 * beam) ** 2 * (by_tilt**2 + by_facing**2)
        return beam * share, epistemic, (10 * share) ** 2 + (0.002 * beam * by_zenith) ** 2

    data = frame(ROWS, beam=(300, 900), zenith=(0.1, 1.2), azimuth=(-1.5, 1.5))
    return "Sunlight on a panel (trigonometry)", model, data, by_hand


def _friction():
    """Laminar flow in a pipe, or else Swamee and Jain's equation."""
    model = Model(
        "f = 64/Re if Re < 2300 else 0.25/log10(roughness/3.7 + 5.74/Re**0.9)**2",
        roughness=Normal(1e-3, 5e-5),
        Re=Normal("Re", rel=0.01, kind="aleatoric"),
    )

    def by_hand(Re):
        laminar, viscous = Re < 2300, 5.74 / Re**0.9
        inner = 1e-3 / 3.7 + viscous
        log = np.log10(inner)
        f = np.where(laminar, 64 / Re, 0.25 / log**2)
        slope = 2 / np.log(10) * f / (log * inner)
        epistemic = np.where(laminar, 0, (slope * (5e-5 / 3.7)) ** 2)
        return f, epistemic, (0.01 * np.where(laminar, f, 0.9 * slope * viscous)) ** 2

    data = frame(ROWS, Re=(500, 6000))
    data["Re"] += 2000 * (data["Re"] > 2000)  # no row in the transition, where neither holds
    return "Pipe friction (a branch)", model, data, by_hand


def real_formulas():
    for describe in (_thermistor, _convection, _sunlight, _friction):
        yield _against_hand(*describe())


def _against_hand(name, model, data, by_hand):
    columns = {column: data[column].to_numpy() for column in data}

    def check(ours, theirs):
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-14 * expected.max())

    return compare(
        f"{name}, 10 million rows",
        "NumPy, all three by hand",
        lambda: three_arrays(model, data),
        lambda: by_hand(**columns),
        check,
        0.5,
        pairs=5,
    )


def other_libraries():
    """On fewer rows, as they need an object for each row, or a matrix of rows by rows."""
    import gvar
    from uncertainties import ufloat, unumpy

    def by_uncertainties(T):
        k = ufloat(A, A_STD) * unumpy.exp(-ufloat(EA, EA_STD) / (R * unumpy.uarray(T, T_STD)))
        return unumpy.nominal_values(k), unumpy.std_devs(k)

    def by_gvar(T):
        gvar.switch_gvar()  # or else its one covariance matrix grows from run to run
        T = gvar.gvar(T, np.full(len(T), T_STD))
        k = gvar.gvar(A, A_STD) * np.exp(-gvar.gvar(EA, EA_STD) / (R * T))
        found = gvar.mean(k), gvar.sdev(k)
        gvar.restore_gvar()
        return found

    def by_ml_uncertainty(T):
        import autograd.numpy
        from ml_uncertainty.error_propagation import ErrorPropagation

        propagation = ErrorPropagation()
        propagation.X = T[:, None]  # version 0.1.1 reads this for X_err, but never sets it
        table = propagation.get_intervals(
            lambda X, fitted: fitted[0] * autograd.numpy.exp(-fitted[1] / (R * X[:, 0])),
            T[:, None],
            np.array([A, EA]),
            X_err=np.array([T_STD]),
            params_err=np.array([A_STD, EA_STD]),
            lsa_assumption=True,
        )
        return table["mean"], table["se"]

    yield _against_library("uncertainties", by_uncertainties, 20_000)
    yield _against_library("gvar", by_gvar, 20_000)
    if find_spec("ml_uncertainty"):
        yield _against_library("ml-uncertainty", by_ml_uncertainty, 2000)


def _against_library(name, theirs, rows):
    data = frame(rows, T=(700, 800))

    def ours():
        k = ARRHENIUS.propagate(data)["k"]
        return k.value, k.std

    work = f"Arrhenius, {rows:,} rows: value and standard deviation"
    return compare(work, name, ours, lambda: theirs(data["T"].to_numpy()), _SAME, pairs=3)
