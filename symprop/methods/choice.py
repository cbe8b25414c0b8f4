"""The methods by name."""

from symprop.core.evaluation import ENGINES
from symprop.errors import require_choice
from symprop.methods import METHODS
from symprop.methods.adaptive import Adaptive
from symprop.methods.base import Method
from symprop.methods.linear import Linear
from symprop.methods.monte_carlo import MonteCarlo

_DEFAULT = Adaptive()


def choose_method(
    name: str | None, engine: str, check: bool, samples: int | None, seed: int
) -> Method:
    are_numbers = samples is None and type(seed) is int  # or else they need checking
    if are_numbers and (name, engine, check, seed) == (None, "auto", True, 0):
        return _DEFAULT
    if name is not None:
        require_choice("method", name, METHODS)
    require_choice("engine", engine, ENGINES)
    monte_carlo = MonteCarlo(engine, check, samples=samples, seed=seed)
    if name is None and check:
        return Adaptive(engine, samples=samples, seed=seed)
    if name == "quadratic":
        from symprop.methods.quadratic import Quadratic

        return Quadratic(engine, check, samples=samples, seed=seed)
    if name == "montecarlo":
        return monte_carlo
    return Linear(engine, check, monte_carlo if name == "auto" else None, samples, seed)
