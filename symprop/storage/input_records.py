"""The records of units, distributions and sources."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symprop.core import laws
from symprop.core.formula.formula import Formula
from symprop.core.source import Source, Statement
from symprop.inputs import distributions
from symprop.inputs.base import Input
from symprop.inputs.distributions import Distribution, Normal
from symprop.inputs.readings import Readings
from symprop.joint.training_rows import TrainingRows
from symprop.records import (
    FINITE,
    FLAG,
    FORMULA,
    NOT_NEGATIVE,
    POSITIVE,
    TEXT,
    ArrayOf,
    Kind,
    ListOf,
    MapOf,
    Maybe,
    Reader,
    Ref,
    Text,
    Unstorable,
    Writer,
    floats,
    gappy,
    require,
    store,
)
from symprop.storage.labels import INDEX
from symprop.units.unit import BASE_UNITS, Dimensions, Unit, parse_unit

KIND = Text("epistemic", "aleatoric")
NUMBERS = gappy(...)
# The parameters of the classes in SciPy's newer interface.
_SCIPY_CLASSES = {
    "Normal": ("mu", "sigma"),
    "Uniform": ("a", "b"),
    "Logistic": (),
    "Binomial": ("n", "p"),
}


class _Parameter(Kind):
    notation = f"{FORMULA}|{NUMBERS}"

    def write(self, value: Any, writer: Writer) -> Any:
        return (FORMULA if isinstance(value, Formula) else NUMBERS).write(value, writer)

    def read(self, stored: Any, reader: Reader) -> Any:
        # A distribution parses its own formulas.
        return stored if type(stored) is str else NUMBERS.read(stored, reader)


def _settings(given: Input) -> dict[str, Any]:
    is_text = given.unit is None or isinstance(given.unit, str)
    return {} if is_text else {"unit": parse_unit(given.unit, "an input").text}


def _restored(made: Input, identity: str, indexes: tuple[Any, ...] | None = None) -> Input:
    made.identity = identity
    if indexes is not None:
        made.indexes = list(indexes)
    made._check()
    return made


def _by_parameters(
    cls: Any, parameters: dict[str, Any], indexes: tuple[Any, ...], identity: str, **settings: Any
) -> Input:
    made = cls(**parameters, **settings)
    require(list(made.parameters) == list(parameters), "its parameters are out of order")
    return _restored(made, identity, indexes)


def _scipy_input(law: laws.Law, mean: Any, std: Any, identity: str, **settings: Any) -> Input:
    """The moments are the stored ones, since SciPy finds some by numerical integration."""
    made = Distribution.__new__(Distribution)
    Normal.__init__(made, mean, std, **settings)
    made.law = law
    return _restored(made, identity)


def _scipy_family(name: str) -> Any:
    """Only a distribution that scipy.stats itself lists, and nothing else in that module."""
    from scipy import stats

    family = vars(stats).get(name)
    return family if isinstance(family, stats.rv_continuous | stats.rv_discrete) else None


def _scipy_names(family: Any) -> list[str]:
    shapes = (family.shapes or "").replace(",", " ").split()
    return [*shapes, "loc", *["scale"] * hasattr(family, "pdf")]


def _scipy_fields(law: laws.ScipyLaw) -> dict[str, Any]:
    frozen = law.distribution
    own, name = getattr(frozen, "dist", None), type(frozen).__name__.removeprefix("Standard")
    if type(frozen).__module__.startswith("scipy.stats.") and name in _SCIPY_CLASSES:
        parameters = {key: getattr(frozen, key) for key in _SCIPY_CLASSES[name]}
        return {"name": name, "parameters": parameters}
    name = getattr(own, "name", "")
    family = _scipy_family(name)
    if family is None or type(own) is not type(family):
        raise Unstorable(
            f"a {type(own or frozen).__name__}, which is none of SciPy's named distributions",
            "Use one such as scipy.stats.gamma(3, scale=2), and transform it in a formula.",
        )
    given = dict(zip(_scipy_names(family), frozen.args, strict=False))
    return {"name": name, "parameters": {**given, **frozen.kwds}}


def _scipy_law(name: str, parameters: dict[str, Any]) -> laws.ScipyLaw:
    from scipy import stats

    if name in _SCIPY_CLASSES:
        family, known = vars(stats).get(name), list(_SCIPY_CLASSES[name])
    else:
        family = _scipy_family(name)
        known = _scipy_names(family) if family else []
    require(family, f"this version of SciPy has no distribution {name!r:.40}")
    require({*parameters} <= {*known}, f"{name} takes the parameters {known}")
    assert family
    frozen = family(**{key: value[()] for key, value in parameters.items()})
    require(not np.isnan(frozen.support()).any(), f"{name} does not allow these parameters")
    return laws.ScipyLaw(frozen)


def _check_source(source: Source) -> None:
    count = len(source.laws)
    require(count and source.subjects, "it has no members")
    require(len(source.members) in (0, count), "its members and laws differ in number")
    require(len(source.statements) in (0, count), "its members and statements differ in number")
    require(source.factor is None or source.factor.size, "its factor is empty")
    named = len(source.members or source.subjects)
    require(len(source.units) in (0, named), "its members and units differ in number")
    if source.factor is not None and source.role != "fit":
        lengths = np.linalg.norm(source.factor, axis=1)
        require(np.allclose(lengths, 1), "its factor is not that of a correlation matrix")


def unstorable_estimate() -> Unstorable:
    return Unstorable(
        "an estimate that came from a Function, from a Dask frame, from an estimator's "
        "predictions or from the joint parameters of several estimators",
        "Build the model from the model that gave that estimate, and not from its result. For one "
        "number whose correlations do not matter, use Normal(estimate.value, estimate.std).",
    )


def _plain_source(source: Source) -> dict[str, Any]:
    if source.parts:
        raise unstorable_estimate()
    return {}


def check_namesakes(values: Iterable[Any]) -> None:
    """Sources with one identity are taken for one another, so they must describe one error."""
    first: dict[Source, Source] = {}
    for source in (value for value in values if isinstance(value, Source)):
        other = first.setdefault(source, source)
        factors: Any = source.factor, other.factor
        require(
            (source.kind, source.dof, len(source.laws)) == (other.kind, other.dof, len(other.laws))
            and (factors[0] is factors[1] or np.array_equal(*factors)),
            f"two different sources share the identity of {source.label!r:.60}",
        )


def _unit(dimensions: dict[str, float], **others: Any) -> Unit:
    require(0 < others["scale"] < np.inf, "its scale is infinite")
    return Unit(dimensions=Dimensions.of(dimensions), **others)


_SETTINGS: dict[str, Any] = {
    "identity": TEXT,
    "kind": KIND,
    "unit": Maybe(TEXT),
    "per_row": Maybe(FLAG),
    "description": Maybe(TEXT),
}


def _distribution(name: str, cls: type, *parameters: str) -> None:
    store(
        cls,
        name,
        "distribution",
        parameters=MapOf(Text(*parameters), _Parameter(), "parameters"),
        indexes=ListOf(INDEX, "parameters"),
        **_SETTINGS,
        dof=POSITIVE,
        build=partial(_by_parameters, cls),
        extract=_settings,
    )


def _sets_fields(sets: Readings) -> dict[str, Any]:
    return {
        **_settings(sets),
        "columns": sets.names,
        "index": sets.indexes[0],
        "dof": None if sets.pooled else sets.stated_dof,
    }


def _sets(values: Any, columns: Sequence[str], index: Any, identity: str, **settings: Any) -> Input:
    require(not columns or values.shape == (0,), "it has both values and columns")
    made = Readings(columns or values, **settings)
    return _restored(made, identity, None if columns else (index, index))


store(
    Unit,
    "unit",
    dimensions=MapOf(Text(*BASE_UNITS), FINITE),
    scale=POSITIVE,
    build=_unit,
    extract=lambda unit: {"dimensions": dict(unit.dimensions.powers)},
    derived=("from_scale", "is_open", "is_kelvin_difference"),
)
_distribution("normal", Normal, "mean", "std", "rel", "U", "k")
_distribution("skewed normal", distributions.SkewedNormal, "mean", "std", "skew")
_distribution("uniform", distributions.Uniform, "low", "high", "center", "half_width")
_distribution("arcsine", distributions.Arcsine, "low", "high", "center", "half_width")
_distribution("triangular", distributions.Triangular, "low", "mode", "high", "center", "half_width")
_distribution("log-normal", distributions.LogNormal, "median", "sigma")
_distribution("student t", distributions.StudentT, "loc", "scale")
store(
    Readings,
    "readings",
    "distribution",
    values=NUMBERS,
    index=INDEX,
    pooled=Maybe(ListOf(NOT_NEGATIVE, 2)),
    **_SETTINGS,
    dof=Maybe(POSITIVE),
    build=_sets,
    extract=_sets_fields,
)
store(
    Distribution,
    "scipy distribution",
    "distribution",
    law=Ref("scipy law"),
    mean=floats(...),
    std=floats(...),
    **_SETTINGS,
    dof=POSITIVE,
    build=_scipy_input,
    extract=lambda given: {**given.parameters, **_settings(given)},
)
store(laws.NormalLaw, "normal law", "law")
store(laws.UniformLaw, "uniform law", "law")
store(laws.ArcsineLaw, "arcsine law", "law")
store(
    laws.TriangularLaw,
    "triangular law",
    "law",
    peak=NOT_NEGATIVE,
    check=lambda law: require(law.peak <= 1, "its peak lies beyond its end"),
)
store(laws.StudentLaw, "student law", "law", dof=POSITIVE)
store(
    laws.ScipyLaw,
    "scipy law",
    "law",
    name=TEXT,
    parameters=MapOf(TEXT, NUMBERS),
    build=_scipy_law,
    extract=_scipy_fields,
    derived=("distribution",),
)
store(
    laws.EmpiricalLaw,
    "empirical law",
    "law",
    residuals="*",
    check=lambda law: require(
        law.residuals.size and (np.diff(law.residuals) >= 0).all(), "it is not sorted"
    ),
)
store(
    TrainingRows,
    "fitted rows",
    "lineage",
    X=gappy("rows", "features"),
    names="features",
    labels=ArrayOf("uint64", "rows"),
    residuals="rows, outputs",
    check=lambda rows: require(rows.residuals.size, "it has no residuals"),
)
store(Statement, "statement", k=POSITIVE)
store(
    Source,
    "source",
    kind=KIND,
    dof=POSITIVE,
    role=Text("", "fit", "scatter"),
    laws="members",
    factor="members, *",
    undetermined="members, *",
    learning_rate=POSITIVE,
    lineage=Maybe(Ref("lineage")),
    extract=_plain_source,
    check=_check_source,
    # Only an estimator's predictions have such sources, and those are not stored.
    derived=("parts", "linearisation_residual"),
)
