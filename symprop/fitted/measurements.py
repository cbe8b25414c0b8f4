"""`Model.given`: the node that holds a model's measurements, and what they do to its terms."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symprop.arrays import Array, as_matrix
from symprop.core.evaluation import evaluate
from symprop.core.noise import LABELS, Draw, Noise, Population, error_terms
from symprop.core.rewriting import substitute
from symprop.core.source import Source, new_identity
from symprop.core.terms import ZERO, Constant, RowSum, ShapeMismatch, Term, zeros
from symprop.errors import FitWarning, SympropError, collected_warnings, listing, row_name, warn
from symprop.fitted.conditioning import Conditioning, Misses, picked
from symprop.fitted.fit import Fit, NotApplicable
from symprop.fitted.model import FittedNode, models_in
from symprop.fitted.scores import on_scores, through_law
from symprop.fitted.specimen import SpecimenNode
from symprop.inputs.base import Input
from symprop.joint.training_rows import row_hashes
from symprop.model import Model
from symprop.nodes.base import Defines, Evidence, Node, NodeColumn
from symprop.nodes.binding import Binding
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.labels import Labels
from symprop.nodes.values import ConstantNode
from symprop.units.unit import NO_UNIT

MOST_MEASUREMENTS = 1000
_IMPLAUSIBLE = 5.0  # standard deviations


def given(model: Model, data: Any, groups: Any) -> dict[str, Node]:
    """Return the model's nodes, with one more that holds these measurements."""
    import pandas

    table = Data(data, copy=True)
    names = [name for name in table.names if name in model._nodes and name not in model._undefined]
    if not names:
        raise SympropError(
            "The data of given has no column that the model computes. Name a column of "
            f"measurements after its node, such as {listing(model.outputs)}."
        )
    labels = None if groups is None or groups is False else Labels.read(groups, "groups", table)
    columns = {name: table[name] for name in _label_columns(model, table, labels)}
    if labels:
        columns |= {str(name): column for name, column in labels.columns.items()}
    inputs = [name for name in table.names if name in model._undefined]
    columns |= {name: table[name] for name in inputs if table.is_text(name)}
    numbers, texts = {name: _as_node(table, name) for name in inputs if not table.is_text(name)}, {}
    for name, column in columns.items():
        if np.asarray(column).dtype.kind in "iuf":
            numbers.setdefault(name, ConstantNode(np.array(column, float)))
        elif name not in numbers:
            cells = pandas.Index(np.ravel(column))
            texts[name] = tuple("" if pandas.isna(cell) else str(cell) for cell in cells)
    nodes = {name: node for name, node in model._nodes.items() if not isinstance(node, Evidence)}
    measurements = Measurements(
        Model()._with_nodes(nodes, model._declared),
        numbers,
        texts,
        {name: _as_node(table, name) for name in names},
        tuple(map(str, labels.columns)) if labels else (),
        _training_rows(model, table, names),
    )
    name = f"measurements of {', '.join(names[:3])}"
    while name in model._graph:
        name += "_"
    earlier = [node for node in model._nodes.values() if isinstance(node, Measurements)]
    measurements.posterior([*earlier, measurements]).check(measurements)
    return {**model._nodes, name: measurements}


def _as_node(table: Data, name: str) -> Node:
    if not isinstance(table[name], Input | Defines):
        return ConstantNode(np.array(table.numbers(name)), unit=table.unit(name))
    if (node := as_node(name, table[name])).arguments:
        raise SympropError(
            f"The data for {name!r} is {table[name]!r:.60}, which uses other names. Give it arrays."
        )
    return node


def _label_columns(model: Model, table: Data, labels: Labels | None) -> list[str]:
    """The columns that the model's fits take a specimen's name from."""
    levels = [g.columns for own in models_in(model._nodes.values()) for g in own.scatter.groups]
    present = [name for columns in levels for name in columns if name in table.names]
    has_features = any(isinstance(n, SpecimenNode) and n.features for n in model._nodes.values())
    if any(levels) and not (present or labels or has_features):
        warn(
            FitWarning,
            f"The measurements have no column {listing(levels[-1])}, so each is taken as a "
            "specimen of its own. To forecast a measured specimen, give its label here and in "
            "propagate.",
        )
    return present


def _training_rows(model: Model, table: Data, names: Sequence[str]) -> dict[str, Array]:
    """For each measured response of a fit, the rows that it was trained on."""
    try:
        rows = model._details.observations() if isinstance(model, Fit) else None
    except NotApplicable:
        rows = None
    if rows is None:
        return {}
    found, numerical = {}, [n for n in rows.columns if n in table.names and not table.is_text(n)]
    for name in [name for name in names if name in rows.responses]:
        columns = [own for own in numerical if own == name or own not in rows.responses]
        values = np.broadcast_arrays(*evaluate([_term(n, _as_node(table, n)) for n in columns]))
        used = rows.row[rows.response == rows.responses.index(name)]
        seen = row_hashes(as_matrix([rows.columns[own][used] for own in columns]))
        measured = row_hashes(as_matrix([column.ravel() for column in values]))
        found[name] = np.flatnonzero(np.isin(measured, seen))
    return found


def _term(name: str, node: Node) -> Term:
    return Model({name: node})._bind(Data(None, copy=False), None).terms[name]


@dataclass(frozen=True, eq=False)
class Measurements(Evidence):
    """It keeps the model as it was, so that it meets later models by their sources alone."""

    model: Model
    numbers: dict[str, Node]
    texts: dict[str, tuple[str, ...]]  # with "" for a gap
    observed: dict[str, Node]
    groups: tuple[str, ...]
    trained: dict[str, Array]
    identity: str = field(default_factory=new_identity)

    def posterior(self, every: Sequence[Measurements]) -> _Posterior:
        key = [own.identity for own in every]
        if vars(self).get("_key") != key:
            vars(self).update(_posterior=_Posterior(every), _key=key)
        posterior: _Posterior = vars(self)["_posterior"]
        return posterior

    def revised(self, terms: Mapping[str, Term], every: Sequence[Any]) -> dict[str, Term]:
        return self.posterior(every).revised(terms)

    def _binding(self) -> Binding:
        data: dict[str, Any] = {
            name: node.value
            if isinstance(node, ConstantNode) and not node.unit
            else NodeColumn(node)
            for name, node in self.numbers.items()
        }
        data |= {
            name: np.array([v or None for v in own], object) for name, own in self.texts.items()
        }
        table, model = Data(data, copy=False), self.model
        units = {name: table.unit(name) for name in model._undefined if name in data}
        plan = model._unit_plan(units) if model._has_units or any(units.values()) else None
        with collected_warnings():  # those of the rows to be predicted say the same
            binding = Binding(
                model._nodes, model._order, model._undefined, table, [*self.groups] or None, plan
            )
        binding.require(list(self.observed))
        return binding

    def misses(self) -> dict[str, tuple[Term, Array]]:
        """Return each measured node less its measurements, and the rows that have one."""
        binding, found = self._binding(), {}
        # A measurement's own scatter is no later row's, though their inputs be equal.
        mark, own_draws = Constant(zlib.crc32(self.identity.encode())), dict[Draw, Draw]()
        for name, node in self.observed.items():
            reading, fitted = _term(f"measured {name}", node), binding.nodes[name]
            if node.unit:
                reading = node.unit.to(binding.units.get(name, NO_UNIT), repr(name))(reading)
            new, replaced = dict[Term, Term](), None
            if isinstance(fitted, FittedNode) and reading.uncertain:
                replaced = fitted.model.scatter.source
            for error in error_terms([binding.terms[name]]):
                if isinstance(error, Noise) and _is_of_row(old := error.draw.population):
                    rows = Population(old.source, old.shape or (1,), (mark,), old.labels)
                    draw = own_draws.setdefault(error.draw, Draw(rows))
                    new[error] = (
                        ZERO if old.source == replaced else error.rebuilt((draw, *error.args[1:]))
                    )
            term = substitute([binding.terms[name]], new)[binding.terms[name]]
            try:
                miss = term - reading + zeros((1,))
            except ShapeMismatch:
                raise SympropError(
                    f"The measurements of {name!r} have the shape {reading.shape}, but the model "
                    f"gives {term.shape}. Give one for each row, with NaN where there is none."
                ) from None
            present = np.flatnonzero(~np.isnan(evaluate([reading], "numpy", miss.shape)[0]))
            found[name] = miss, present
        return found

    def same_as(self, other: Node) -> bool:
        return isinstance(other, Measurements) and other.identity == self.identity

    def __repr__(self) -> str:
        return "<given>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _is_of_row(population: Population) -> bool:
    is_scatter = population.anchors and population.source.role == "scatter"
    return bool(population.constants or is_scatter) and population.label_hashes is None


def _labels_of(error: Term) -> Array | None:
    """The hash of each element's label, if the error is a labelled specimen's."""
    if not isinstance(error, Noise) or (hashes := error.draw.population.label_hashes) is None:
        return None
    population = error.draw.population
    by_copy = np.zeros(population.size)
    by_copy[population.labels] = evaluate([hashes], "numpy", population.shape)[0]
    return np.asarray(by_copy[error.draw.copies])


class _Posterior:
    """All of a model's measurements together."""

    def __init__(self, every: Sequence[Measurements]) -> None:
        found = [(own, name, *miss) for own in every for name, miss in own.misses().items()]
        self._rows = [(own, name, row) for own, name, _, rows in found for row in rows.tolist()]
        if len(self._rows) > MOST_MEASUREMENTS:
            raise SympropError(
                f"given takes up to {MOST_MEASUREMENTS:,} measurements, and these are "
                f"{len(self._rows):,}. Give those of the specimens to be forecast, or fit them all."
            )
        terms = [picked(miss, rows) for _, _, miss, rows in found if rows.size]
        labels: dict[Source, list[Array]] = {}
        for error in error_terms(terms):
            if (own := _labels_of(error)) is not None:
                labels.setdefault(error.source, []).append(own.ravel())
        # One copy of a source for each measured specimen, whichever rows name it.
        self._specimens: dict[Source, tuple[Population, Array]] = {}
        for source, each in labels.items():
            hashes = np.unique(np.concatenate(each))
            anchors, copies = (Constant(hashes, LABELS),), np.arange(len(hashes))
            self._specimens[source] = Population(source, hashes.shape, anchors, copies), hashes
        measured: dict[Term, Term] = {
            error: pair[0] for error in error_terms(terms) if (pair := self._measured(error))
        }
        terms = [*map(substitute(terms, measured).__getitem__, terms)]
        misses = [Misses(on_scores([term])[term]) for term in terms]
        if any(isinstance(e, RowSum) and e.shape for own in misses for e in own.errors):
            raise SympropError(
                "given cannot weigh a node that holds an array of sums over other rows. Give the "
                "measurements of a node before those sums, or one row at a time."
            )
        if not all(own.errors for own in misses):
            raise SympropError(
                "A measured node has no uncertainty, and nor has its measurement, so there is "
                "nothing to learn. Give the model's inputs distributions, or drop that column."
            )
        self._is_known = np.array(
            [row in own.trained.get(name, ()) for own, name, row in self._rows]
        )
        self._conditioning = Conditioning(misses, self._is_known) if misses else None

    def _measured(self, error: Term) -> tuple[Term, Array] | None:
        """The same error of the measured specimens, and which of its elements are those."""
        labels = _labels_of(error)
        if labels is None or not isinstance(error, Noise) or error.source not in self._specimens:
            return None
        population, hashes = self._specimens[error.source]
        copies = np.asarray(np.searchsorted(hashes, labels).clip(0, len(hashes) - 1))
        if not (is_measured := hashes[copies] == labels).any():
            return None
        copies = np.where(is_measured, copies, copies[is_measured].flat[0])
        return error.rebuilt((Draw(population, copies), *error.args[1:])), is_measured

    def check(self, newest: Measurements) -> None:
        """Raise for a measurement that cannot be met, and warn of one that is far off."""
        if (found := self._conditioning) is None:
            return
        is_met = abs(found.misses) <= 1e-3 * found.stds
        surprises = abs(found.surprises) * ~self._is_known
        worst = int(np.where(is_met, surprises, np.inf).argmax())
        own, name, row = self._rows[worst]
        what = f"The measurement of {name!r} in {row_name(row)}"
        fix = "Check its value, unit and inputs, or state its error, as in Normal(value, std)."
        if not is_met[worst]:
            raise SympropError(
                f"{what} is impossible: no values of the model's uncertain quantities give it, "
                f"beside any others. {fix}"
            )
        if own is newest and surprises[worst] > _IMPLAUSIBLE:
            warn(
                FitWarning,
                f"{what} is all but impossible: it lies {surprises[worst]:.1f} standard "
                f"deviations from what the model expects, and pulls the results with it. {fix}",
            )

    def revised(self, terms: Mapping[str, Term]) -> dict[str, Term]:
        if self._conditioning is None:
            return dict(terms)
        errors: list[Term] = list(error_terms(terms.values()))
        specimens = {error: own for error in errors if (own := self._measured(error))}
        shifts = self._conditioning.shifts(specimens.get(error, (error,))[0] for error in errors)
        of_errors = on_scores(shifts.values(), to_score=True)
        new = {
            error: through_law(error, through_law(error, error, to_score=True) + of_errors[shift])
            for error, shift in shifts.items()
        }
        for error, (measured, is_measured) in specimens.items():
            new[error] = new.get(measured, measured)
            if not is_measured.all():
                new[error] = new[error] * Constant(is_measured) + error * Constant(~is_measured)
        moved = substitute(terms.values(), new)
        return {name: moved[term] for name, term in terms.items()}
