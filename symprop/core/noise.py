"""The terms through which uncertainty enters. Each has the nominal value zero."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import RowPicker, Term, flat_positions, upstream

# The name of the anchor that holds a hash of each row's `groups` label.
LABELS = "the labels in groups"


@dataclass(eq=False)
class Population:
    """The independent copies of one source in one propagation, such as one for each row.

    `anchors` are the values that make up those rows. Populations of a source from separate
    propagations are the same quantities if their shapes, labels and anchors' values are equal.
    Otherwise they are independent, unless `symprop.joint.matching` finds specimens in both.
    """

    source: Source
    shape: Shape = ()
    anchors: tuple[Term, ...] = ()
    # Which copy each element gets, numbered from 0. By default each has its own.
    labels: Array | None = None
    # Equal rows of features hint at a forgotten `groups`.
    warn_of_repeats: bool = False
    fingerprint: Hashable = None  # filled in on first use
    # The anchors are a fitted model's features in their training order, then any `LABELS`.
    anchors_are_features: bool = False
    # For a joint source: the population of each model that takes part, and the positions of that
    # model's features among the features of them all.
    parts: tuple[Population, ...] = ()
    part_columns: tuple[tuple[int, ...], ...] = ()
    # For an error of each row: the single values that the model stated, by name.
    constants: Mapping[Hashable, tuple[float, ...]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.labels is None else int(self.labels.max(initial=0)) + 1

    @property
    def label_hashes(self) -> Term | None:
        return next((anchor for anchor in self.anchors[-1:] if anchor.node == LABELS), None)

    @property
    def features(self) -> tuple[Term, ...]:
        return self.anchors if self.label_hashes is None else self.anchors[:-1]

    @property
    def holds_specimens(self) -> bool:
        """Whether each copy is a specimen that its label or its features identify."""
        return all(
            part.anchors_are_features and (part.labels is None or part.label_hashes is not None)
            for part in self.parts or (self,)
        )

    def columns(self) -> dict[Hashable, Term]:
        """Return the specimens' features, under keys that agree between populations."""
        if not self.parts:
            return {(len(self.features), at): term for at, term in enumerate(self.features)}
        pairs = zip(self.parts, self.part_columns, strict=True)
        return {at: x for part, own in pairs for at, x in zip(own, part.features, strict=True)}


class Draw(Term):
    """Copies of a source, laid out in rows. It has no value of its own: see `Noise`."""

    __slots__ = ("chosen", "population", "source")

    def __init__(self, population: Population, chosen: Array | None = None) -> None:
        self.population, self.source = population, population.source
        self.chosen = population.labels if chosen is None else chosen
        self.shape = population.shape if self.chosen is None else self.chosen.shape
        self.args, self.node, self.uncertain = (), self.source.label, True

    @property
    def copies(self) -> Array:
        """Which copy of the source each element holds."""
        return flat_positions(self.shape) if self.chosen is None else self.chosen

    @property
    def references(self) -> tuple[Term, ...]:
        return self.population.anchors

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        population = object.__new__(Population)  # a copy, in a tenth of the time
        vars(population).update(vars(self.population), anchors=args, fingerprint=None)
        return Draw(population, self.chosen)

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        chosen = pick.positions(self.shape) if self.chosen is None else pick(self.chosen)
        return Draw(self.population, chosen)


class Noise(Term):
    """The standardised error of one member of a source.

    `centre` and `deviation` are the member's value and standard uncertainty, which budgets print.
    """

    __slots__ = ("draw", "member")

    def __init__(
        self, draw: Draw, member: int, centre: Term, deviation: Term, *shape_parameters: Term
    ) -> None:
        self.args, self.node = (draw, centre, deviation, *shape_parameters), draw.node
        self.draw, self.member, self.shape, self.uncertain = draw, member, draw.shape, True

    @property
    def source(self) -> Source:
        return self.draw.source

    @property
    def centre(self) -> Term:
        return self.args[1]

    @property
    def deviation(self) -> Term:
        return self.args[2]

    @property
    def shape_parameters(self) -> tuple[Term, ...]:
        return self.args[3:]

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        assert isinstance(args[0], Draw)
        return Noise(args[0], self.member, *args[1:])


class Field(ABC):
    """A fitted model's own error, shared by all rows: loadings(x)·z for one standard normal z.

    Fields of one source load on the same z. Columns are flat and finite, one for each feature.
    """

    output_count: int
    rank: int  # the length of z
    # Whether draws of the features move the loadings, which must then be cheap to compute.
    follows_features: bool = False
    # The positions in z that stand for a model's bias. All rows share them so that sums keep the
    # bias, but a measurement in one row does not reveal it in the others.
    bias_variables: tuple[int, ...] = ()
    cost: float = 100  # of `row_factor` for one row, as in `Routine`

    @abstractmethod
    def loadings(self, columns: Sequence[Array]) -> Array:
        """Return the errors' coefficients on z at these features, as rows × outputs × rank.

        A field without features has one row.
        """

    def basis_for(self, columns: Sequence[Array]) -> Field:
        """Return a field of finite rank that is valid for all these points together.

        Only a field such as a Gaussian process's, which no one finite z describes, overrides this.
        """
        return self

    def fixed_basis(self) -> Field | None:
        """Return a field of finite rank that serves any points about as well, or None.

        Partitions of a table use it to agree on z without seeing each other's rows.
        """
        return self if self.rank else None

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        """Return weighted sums of the loadings, as sums × rank.

        `weights` is sparse, with a row for each sum and a column for each point and output.
        """
        weights, count = weights.tocsc(), self.output_count
        projected = np.zeros((weights.shape[0], self.rank))
        for rows in blocks(weights.shape[1] // count, 2_000_000 // (count * self.rank + 1)):
            loadings = self.loadings([column[rows] for column in columns])
            part = weights[:, rows.start * count : rows.stop * count]
            projected += part @ loadings.reshape(-1, self.rank)
        return projected

    def weighted_sum(self, columns: Sequence[Array], weights: Array, output: int) -> Array:
        """The loadings of one output, summed over the rows with these weights."""
        from scipy import sparse  # slow to import

        places = np.arange(len(weights)) * self.output_count + output
        shape = 1, len(weights) * self.output_count
        matrix = sparse.csr_array((weights, places, [0, len(weights)]), shape)
        return np.asarray(self.project(columns, matrix)[0])

    def row_factor(self, columns: Sequence[Array]) -> Array:
        """Return F, of rows × outputs × outputs, where F·Fᵀ is the covariance within a row."""
        count = self.output_count
        size = len(columns[0]) if columns else 1
        factor = np.zeros((size, count, count))
        for rows in blocks(size, 2_000_000 // (count * self.rank + 1)):
            loadings = self.loadings([column[rows] for column in columns])
            triangle: Any = np.linalg.qr(loadings.transpose(0, 2, 1), mode="r")
            factor[rows, :, : triangle.shape[1]] = triangle.transpose(0, 2, 1)
        return factor


class _RowFactor(Routine):
    def __init__(self, field: Field) -> None:
        self.field, self.output_count = field, field.output_count**2
        self.cost = field.cost

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(self.field.row_factor(columns).reshape(-1, self.output_count).T)


class FieldAt(Term):
    """A field at some features. It has no value of its own: see `errors`.

    Pass `row_factor` (row by row, as `Field.row_factor` gives it) if it comes more cheaply
    together with the prediction.
    """

    __slots__ = ("field", "source")

    def __init__(
        self,
        source: Source,
        field: Field,
        features: Sequence[Term],
        row_factor: Sequence[Term] | None = None,
    ) -> None:
        if row_factor is None:
            row_factor = Call(_RowFactor(field), features, source.label).outputs
        super().__init__((*row_factor, *features), source.label)
        self.source, self.field, self.uncertain = source, field, True

    @property
    def features(self) -> tuple[Term, ...]:
        return self.args[self.field.output_count**2 :]

    def row_factor(self, output: int) -> tuple[Term, ...]:
        count = self.field.output_count
        return self.args[output * count : (output + 1) * count]

    @property
    def errors(self) -> list[FieldError]:
        return [FieldError(self, output) for output in range(self.field.output_count)]

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        count = self.field.output_count**2
        return FieldAt(self.source, self.field, args[count:], args[:count])


class FieldError(Term):
    """The error of one output of a field."""

    __slots__ = ("output", "place")

    def __init__(self, place: FieldAt, output: int) -> None:
        super().__init__((place,), place.node)
        self.place, self.output = place, output

    @property
    def source(self) -> Source:
        return self.place.source

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        assert isinstance(args[0], FieldAt)
        return FieldError(args[0], self.output)


def error_terms(roots: Iterable[Term]) -> list[Noise | FieldError]:
    """Return every term through which uncertainty enters these terms."""
    order = upstream(roots, lambda term: term.args if term.uncertain else ())
    return [term for term in order if isinstance(term, Noise | FieldError)]


def sources_of(roots: Iterable[Term]) -> list[Source]:
    """Return the sources that these terms depend on, in order of first appearance."""
    return list(dict.fromkeys(term.source for term in error_terms(roots)))
