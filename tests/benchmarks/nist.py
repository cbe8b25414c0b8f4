"""Accuracy on NIST's Statistical Reference Datasets, beside curve_fit and lmfit at their defaults.

    python -m tests.benchmarks.nist FOLDER

FOLDER holds the .dat files of the linear and non-linear regression sets, at any depth, from
https://www.itl.nist.gov/div898/strd/. The exit status is 1 if symprop misses a target.
"""

import argparse
import re
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sympy
from scipy.optimize import curve_fit

from symprop import Model, SympropError
from symprop.fitting.least_squares import fit


def polynomial(degree):
    return "y = B0 + B1*x" + "".join(f" + B{n}*x**{n}" for n in range(2, degree + 1))


CHWIRUT = "y = exp(-b1*x)/(b2 + b3*x)"
CUBIC_RATIO = "y = (b1 + b2*x + b3*x**2 + b4*x**3)/(1 + b5*x + b6*x**2 + b7*x**3)"
GAUSS = "y = b1*exp(-b2*x) + b3*exp(-(x - b4)**2/b5**2) + b6*exp(-(x - b7)**2/b8**2)"
LANCZOS = "y = b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)"
NONLINEAR = {
    "Bennett5": "y = b1*(b2 + x)**(-1/b3)",
    "BoxBOD": "y = b1*(1 - exp(-b2*x))",
    "Chwirut1": CHWIRUT,
    "Chwirut2": CHWIRUT,
    "DanWood": "y = b1*x**b2",
    "ENSO": "y = b1 + b2*cos(2*pi*x/12) + b3*sin(2*pi*x/12) + b5*cos(2*pi*x/b4)"
    " + b6*sin(2*pi*x/b4) + b8*cos(2*pi*x/b7) + b9*sin(2*pi*x/b7)",
    "Eckerle4": "y = (b1/b2)*exp(-0.5*((x - b3)/b2)**2)",
    **{f"Gauss{n}": GAUSS for n in (1, 2, 3)},
    "Hahn1": CUBIC_RATIO,
    "Kirby2": "y = (b1 + b2*x + b3*x**2)/(1 + b4*x + b5*x**2)",
    **{f"Lanczos{n}": LANCZOS for n in (1, 2, 3)},
    "MGH09": "y = b1*(x**2 + x*b2)/(x**2 + x*b3 + b4)",
    "MGH10": "y = b1*exp(b2/(x + b3))",
    "MGH17": "y = b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
    "Misra1a": "y = b1*(1 - exp(-b2*x))",
    "Misra1b": "y = b1*(1 - (1 + b2*x/2)**(-2))",
    "Misra1c": "y = b1*(1 - (1 + 2*b2*x)**(-0.5))",
    "Misra1d": "y = b1*b2*x*(1 + b2*x)**(-1)",
    "Nelson": "log(y) = b1 - b2*x1*exp(-b3*x2)",
    "Rat42": "y = b1/(1 + exp(b2 - b3*x))",
    "Rat43": "y = b1/(1 + exp(b2 - b3*x))**(1/b4)",
    "Roszman1": "y = b1 - b2*x - atan(b3/(x - b4))/pi",
    "Thurber": CUBIC_RATIO,
}
LINEAR = {
    "Filip": polynomial(10),
    "Longley": "y = B0" + "".join(f" + B{n}*x{n}" for n in range(1, 7)),
    "NoInt1": "y = B1*x",
    "NoInt2": "y = B1*x",
    "Norris": polynomial(1),
    "Pontius": polynomial(2),
    **{f"Wampler{n}": polynomial(5) for n in range(1, 6)},
}
CERTIFIED_DIGITS = 11


@dataclass
class Dataset:
    name: str
    model: str
    data: dict
    starts: list
    values: np.ndarray
    errors: np.ndarray

    @property
    def targets(self):
        """Digits of the parameters and of their errors. Float64 limits Lanczos1's errors."""
        return (5, 5) if self.name in LINEAR else (8, 2 if self.name == "Lanczos1" else 6)


def read(path):
    text = path.read_text()
    first, last = map(int, re.search(r"Data +\(lines +(\d+) +to +(\d+)\)", text).groups())
    table = np.loadtxt(text.splitlines()[first - 1 : last])
    count = table.shape[1] - 1
    columns = ["y", "x"] if count == 1 else ["y", *(f"x{n + 1}" for n in range(count))]
    lines = re.findall(r"^ *([bB]\d+) +=?((?: +[-+.\dEe]+){2,4}) *$", text, re.MULTILINE)
    names = [name for name, _ in lines]
    *starts, values, errors = np.array([numbers.split() for _, numbers in lines], float).T
    return Dataset(
        path.stem,
        (NONLINEAR | LINEAR)[path.stem],
        dict(zip(columns, table.T, strict=True)),
        [dict(zip(names, start, strict=True)) for start in starts or [np.ones(len(names))]],
        values,
        errors,
    )


def digits(found, certified):
    """Of the worst entry: relative, or absolute where the certified value is zero."""
    error = np.max(abs(found - certified) / np.where(certified == 0, 1, abs(certified)))
    return float(np.clip(-np.log10(max(error, 1e-99)), 0, CERTIFIED_DIGITS)) if error < 1 else 0.0


def with_symprop(dataset, start):
    frame = fit(dataset.model, dataset.data, start, check=False).summary().to_frame()
    return frame["value"].to_numpy(), frame["std"].to_numpy()


def as_function(dataset, start):
    left, right = dataset.model.split(" = ")
    inputs = [name for name in dataset.data if name != "y"]
    expression = Model(y=right).expression("y")
    symbols = {symbol.name: symbol for symbol in expression.free_symbols}
    function = sympy.lambdify([symbols[name] for name in (*inputs, *start)], expression)
    columns = [dataset.data[name] for name in inputs]
    y = dataset.data["y"] if left == "y" else np.log(dataset.data["y"])
    return lambda *parameters: function(*columns, *parameters), y


def with_curve_fit(dataset, start):
    function, y = as_function(dataset, start)
    values, covariance = curve_fit(lambda _, *p: function(*p), None, y, list(start.values()))
    return values, np.sqrt(covariance.diagonal())


def with_lmfit(dataset, start):
    import lmfit

    function, y = as_function(dataset, start)
    found = lmfit.minimize(
        lambda p: function(*p.valuesdict().values()) - y, lmfit.create_params(**start)
    ).params.values()
    return np.array([p.value for p in found]), np.array([p.stderr for p in found], float)


def score(fitter, dataset, start):
    """The correct digits of the parameters and of their errors. A failure has none."""
    with warnings.catch_warnings():
        warnings.simplefilter("error" if fitter is with_symprop else "ignore")
        try:
            values, errors = fitter(dataset, start)
        except (SympropError, RuntimeError, ValueError, Warning) as error:
            if fitter is with_symprop:
                print(f"{dataset.name}: {error}", file=sys.stderr)
            return 0.0, 0.0
    return digits(values, dataset.values), digits(errors, dataset.errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds NIST's .dat files, at any depth")
    folder = parser.parse_args().folder
    paths = {path.stem: path for path in folder.rglob("*.dat")}
    if absent := [f"{name}.dat" for name in NONLINEAR | LINEAR if name not in paths]:
        parser.error(f"{folder} lacks {', '.join(absent)}")
    fitters = {"symprop": with_symprop, "curve_fit": with_curve_fit, "lmfit": with_lmfit}
    try:
        import lmfit  # noqa: F401
    except ImportError:
        del fitters["lmfit"]
        print("lmfit is not installed, so its column is left out.", file=sys.stderr)

    print("Correct digits of the worst parameter / standard error, from the worse start.\n")
    print(f"| Set | {' | '.join(fitters)} |\n|---|{'---|' * len(fitters)}")
    missed = False
    for kind, names in {"non-linear starts": NONLINEAR, "linear sets": LINEAR}.items():
        passes = []
        for dataset in (read(paths[name]) for name in names):
            scores = np.array(
                [[score(f, dataset, start) for f in fitters.values()] for start in dataset.starts]
            )
            passes.extend((scores >= dataset.targets).all(axis=2))
            cells = [f"{values:.1f} / {errors:.1f}" for values, errors in scores.min(axis=0)]
            print(f"| {dataset.name} | {' | '.join(cells)} |")
        counts = np.sum(passes, axis=0)
        print(f"| **On target, of {len(passes)} {kind}** | {' | '.join(map(str, counts))} |")
        missed |= counts[0] < len(passes)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
