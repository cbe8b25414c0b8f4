"""Each reader of users' text, as a function of bytes that may raise only a SympropError."""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path

from symprop import Model, Normal, SympropError, SympropWarning, load, uncertain
from symprop.cli.main import main
from tests.storage.editing import FIXTURES, members_of, write_members

_FOLDER = tempfile.TemporaryDirectory(prefix="symprop-fuzz-")
_SAVED = [members_of(path) for path in FIXTURES.values() if path.stat().st_size < 30_000]


def _text(data):
    return data.decode("utf-8", "surrogateescape")  # as the command line receives it


def _file(name, data):
    (path := Path(_FOLDER.name, name)).write_bytes(data)
    return str(path)


def _command(*arguments):
    with (
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        main(arguments)


def _use(model):
    repr(model), model._repr_html_()
    repr(model.propagate({name: Normal(0.5, 0.001) for name in model.inputs}))


def formulas(data):
    _use(Model(_text(data)))


def values(data):
    repr(uncertain(_text(data)))


def units(data):
    first, _, second = _text(data).partition("\n")
    x = uncertain(2, 0.1, unit=first)
    repr(x), repr(x * x), repr(x.to(second))


def tables(data):
    model = _file("y.toml", b'equations = "y = 2*x + T"')
    _command("run", model, "--data", _file("table.csv", data))


def model_files(data):
    rows = _file("rows.csv", b"T,u_T,t,x\n477,0.5,10,1\n480,0.5,20,2\n")
    _command("run", _file("model.toml", data), "--data", rows)


def saved_models(data):
    """The first byte picks a saved model, and the rest replaces its description."""
    members = {**_SAVED[data[0] % len(_SAVED) if data else 0], "model.json": data[1:]}
    _use(load(write_members(Path(_FOLDER.name, "model.symprop"), members)))


def attempt(target, data):
    with contextlib.suppress(SympropError), warnings.catch_warnings():
        warnings.simplefilter("ignore", SympropWarning)
        warnings.simplefilter("error", RuntimeWarning)
        target(data)


def _encoded(*texts):
    return [text.encode() for text in texts]


SEEDS = {
    formulas: _encoded(
        "k = A*exp(-Ea/(R*T)); `x y` = max(k, 2)^-1.5e0 if 0 < k <= 1 and not T == 2 else pi # a",
        "x = 5.0(1) mm\ny = gamma(x/x) + atan2(a, b)",
        "solve f in (0.001, 1): 1/sqrt(f) = -2*log10(e/3.7 + 2.51/(Re*sqrt(f)))",
        "solve largest Z in (0, 2): Z^3 - Z = a",
        "solve c near 0.9: c = a*d\nsolve d near 1: d = 1 - c",
        "dx/dt = (R if t < T else 0) - k*x; x(0) = 0; x += dose at lag every 12",
        "dA/dt = -k*A; A(t0) = A0; A += 1 at a, b",
        "H = integral(exp(-a*x), x, 0, inf)",
        "Z = R + 1j*w*L; y = abs(Z) + phase(conj(Z)) + real(Z)*imag(Z)",
    ),
    values: _encoded(
        *("1.23(4) mm", "5+-2%", "(1.61 ± 0.12)e-4 1/s", "5 mm ± 20 µm (k=2)", "10 V +/- 5 ppm"),
        *("6.02(1) × 10²³ /mol", "5.2 +0.3/-0.1", "−40.0(5) ℃", "45 ± 2 %RH"),
    ),
    units: _encoded(
        *("kJ/mol\nkcal mol-1", "degC\ndegF", "J/(g*degC)\nJ kg⁻¹ K⁻¹", "mg/100mL\nkg/m3"),
        *("(mg/g)/(mg/L)**0.3\nppb", "wt%\nppmv", "Nm\nW·s", "cm-1\n1/m", "mPas\nPa s"),
    ),
    tables: _encoded(
        "x,u_x,T\n1,0.1,20\n,,\n3,0.1,21\n",
        'Run 7\n\nid;x [mm];T (°C)\n"a;b";1,234;20,5\nb;2,468;21\nMean;1,8;20,7\n',
        "# x T\n1 2.1\n# 2 3\n3   4e-1\n",
        "x\tT\tu(T)\n(s)\t(K)\t(K)\n120+-11\t25.00(2)\t1\nBDL\t2024-01-02\t\r\n",
    ),
    model_files: [
        (Path(__file__).parents[2] / "examples" / "rates.toml").read_bytes(),
        b'equations = ["y = a + b + c + d*x"]\n[inputs]\n'
        b'a = { distribution = "readings", values = [1, 2], pooled = [0.5, 9] }\n'
        b'b = { distribution = "uniform", center = 0, half_width = 1, per_row = true }\n'
        b'c = { mean = 1, U = 0.2, k = 2, dof = 9, description = "c" }\nd = "1.0(1)"\n'
        b'[[correlated]]\nmembers = ["c", "d"]\ncorr = 0.5\n',
    ],
    saved_models: [bytes([place]) + saved["model.json"] for place, saved in enumerate(_SAVED)],
}
TARGETS = {target.__name__: target for target in SEEDS}
