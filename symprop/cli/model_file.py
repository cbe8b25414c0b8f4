"""Hand-written models in TOML."""

import inspect
import re
import tomllib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from symprop.arrays import as_floats
from symprop.cli.text import decoded, read_bytes
from symprop.cli.values import parse_value
from symprop.errors import SympropError, suggestion
from symprop.inputs import distributions
from symprop.inputs.base import Input
from symprop.inputs.correlated import Correlated
from symprop.inputs.readings import Readings
from symprop.model import Model
from symprop.nodes.complex_input import Complex
from symprop.nodes.table import Table
from symprop.nodes.values import ConstantNode
from symprop.units.unit import parse_unit

MAX_BYTES = 10_000_000
_DISTRIBUTIONS: dict[str, Any] = {
    "normal": distributions.Normal,
    "uniform": distributions.Uniform,
    "rectangular": distributions.Uniform,
    "ushaped": distributions.Arcsine,
    "triangular": distributions.Triangular,
    "arcsine": distributions.Arcsine,
    "lognormal": distributions.LogNormal,
    "studentt": distributions.StudentT,
    "readings": Readings,
}
_OPTIONS = ("kind", "dof", "per_row", "description")


def read_model(path: str) -> Model:
    content = read_bytes(path, MAX_BYTES, "Keep data in a CSV file, and pass it with --data.")
    text = decoded(content, path, "UTF-8", "Save it as UTF-8, which TOML requires.")
    try:
        return _model(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
        # ascii() shows a fixed space or a curly quotation mark for what it is.
        raise SympropError(
            f"{path} is no valid TOML: {error}, in {line!a:.100}. Use plain spaces and quotation "
            "marks, and put text and values such as 1.23(4) in quotes."
        ) from None
    except RecursionError:
        raise SympropError(f"{path} nests too deep. A model needs three levels.") from None
    except ValueError as error:
        raise SympropError(f"{path}: {error}") from None


def _model(document: dict[str, Any]) -> Model:
    sections = _fields(document, ("equations", "inputs", "units", "correlated"), "The file")
    equations = sections.get("equations", [])
    if isinstance(equations, dict):
        parts: list[Any] = [equations]
    else:
        parts = equations if isinstance(equations, list) else [equations]
        _require(all(isinstance(part, str) for part in parts), "equations", "text, or a list of it")
    inputs = {name: _input(name, value) for name, value in _table(sections, "inputs").items()}
    units = _table(sections, "units")
    # Dimensions are checked as the model is built, so the inputs need their units by then.
    inputs |= {name: _in_unit(name, inputs[name], units[name]) for name in inputs.keys() & units}
    groups = sections.get("correlated", [])
    for group in groups if isinstance(groups, list) else [groups]:
        parts.append(_group(group, inputs))
    _require(bool(parts or inputs), "The file", 'a model, such as equations = "y = 2*x"')
    model = Model(*parts, inputs)
    return model.with_units(units) if units else model


def _in_unit(name: str, value: Any, text: Any) -> Any:
    unit = parse_unit(text, repr(name))
    if isinstance(value, int | float):
        value = ConstantNode(as_floats(value, f"The input {name!r}"))
    if isinstance(value, ConstantNode) and not value.unit:
        return replace(value, unit=unit)
    if isinstance(value, Input) and value.unit is None:
        value.unit = text
    return value


def _input(name: str, given: Any) -> Any:
    what = f"The input {name!r}"
    if isinstance(given, str):
        return parse_value(name, given) or given
    if not isinstance(given, dict):
        _require(type(given) in (int, float), what, "a number, text or a table")
        return given
    lowered = {key.casefold(): value for key, value in given.items()}
    if "y" in given:
        return _points(name, _fields(given, ("x", "y", "method"), what))
    if "imag" in given:
        parts = _fields(given, ("real", "imag", "corr"), what)
        real, imag = (_input(f"{name}.{key}", parts.get(key, 0)) for key in ("real", "imag"))
        return Complex(real, imag, parts.get("corr", 0))
    if "value" in lowered:
        options = _lowercase_kind(_fields(given, ("value", *_OPTIONS), what))
        value = parse_value(name, str(options.pop("value")), **options)
        is_uncertain = isinstance(value, Input)
        _require(is_uncertain, what, 'a value with its uncertainty, such as "1.23(4) mm"')
        return value
    shape = str(lowered.get("distribution", "readings" if "values" in lowered else "normal"))
    kind = _DISTRIBUTIONS.get("".join(filter(str.isalpha, shape.casefold())))
    if kind is None:
        raise SympropError(
            f"{what} has the unknown distribution {shape!r}. {suggestion(shape, _DISTRIBUTIONS)}"
        )
    parameters = inspect.signature(kind).parameters
    if "u" in given and "U" in parameters:
        raise SympropError(f"{what} has the key 'u'. Write std, or U and k for an expanded one.")
    options = _lowercase_kind(_fields(given, ("distribution", *parameters), what))
    options.pop("distribution", None)
    for key, parameter in parameters.items():
        _require(key in options or parameter.default is not parameter.empty, what, f"given {key}")
    try:
        return kind(**options)
    except SympropError as error:
        raise SympropError(f"{what}: {error}") from None


def _points(name: str, fields: dict[str, Any]) -> Table:
    """Each column is a list of numbers, or a distribution whose parameters are lists."""
    _require("x" in fields, f"The table {name!r}", "given x")
    x, y = (fields.pop(key) for key in "xy")
    x, y = (own if isinstance(own, list) else _input(name, own) for own in (x, y))
    return Table(x, y, **fields)


def _lowercase_kind(options: dict[str, Any]) -> dict[str, Any]:
    kind = options.get("kind")
    return {**options, "kind": kind.strip().casefold()} if isinstance(kind, str) else options


def _group(given: Any, inputs: dict[str, Any]) -> Correlated:
    """Takes its members out of `inputs`."""
    _require(isinstance(given, dict), "correlated", "a table, written [[correlated]]")
    fields = _fields(given, ("members", "corr", "name"), "[[correlated]]")
    members = fields.get("members")
    is_complete = isinstance(members, list) and "corr" in fields
    _require(is_complete, "[[correlated]]", 'given members = ["a", "b"] and corr')
    _require(isinstance(fields.get("name", ""), str), "The name of [[correlated]]", "text")
    chosen = {}
    for member in fields["members"]:
        if not isinstance(member, str) or member not in inputs:
            raise SympropError(
                f"[[correlated]] names {member!r}, which is not among the [inputs] or is in "
                f"a group already. {suggestion(member, inputs)}"
            )
        chosen[member] = inputs.pop(member)
    return Correlated(chosen, fields["corr"], fields.get("name"))


def _table(sections: dict[str, Any], name: str) -> dict[str, Any]:
    table: dict[str, Any] = sections.get(name, {})
    _require(isinstance(table, dict), name, f"a table, written [{name}]")
    return table


def _fields(table: dict[str, Any], known: Collection[str], what: str) -> dict[str, Any]:
    """Keys in any letter case. A misspelt one must not be ignored."""
    fields, spelt = {}, {name.casefold(): name for name in known}
    for key, value in table.items():
        if key.casefold() not in spelt:
            raise SympropError(f"{what} has the unknown key {key!r}. {suggestion(key, known)}")
        name = spelt[key.casefold()]
        _require(name not in fields, what, f"given {name} once")
        fields[name] = value
    return fields


def _require(holds: bool, what: str, wanted: str) -> None:
    if not holds:
        raise SympropError(f"{what} must be {wanted}.")
