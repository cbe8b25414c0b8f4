"""The second-order Taylor polynomial of a term, in the errors that enter its rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.laws import NORMAL, StudentLaw
from symprop.core.noise import Draw, Field, FieldAt, FieldError, Noise, Population
from symprop.core.routines import Call, NumericalSlope, Routine
from symprop.core.source import Source
from symprop.core.terms import RowSum, Term, total, upstream
from symprop.errors import SympropError
from symprop.methods.quadratic.cumulants import true_deviation
from symprop.methods.variables import as_trend, frozen, within_rows

# The operations behind all first derivatives, each of which is differentiated again.
MOST_OPERATIONS = 300_000
# The products of errors that sums and covariances of rows may write out.
MOST_COEFFICIENTS = 20_000_000


class TooManyCoefficients(Exception):
    """The method catches this, and names the node."""


def require_room(coefficients: float, limit: int = MOST_COEFFICIENTS) -> None:
    if coefficients > limit:
        raise TooManyCoefficients


def beyond_limit(node: str, fault: str) -> SympropError:
    return SympropError(
        f"{node!r} is too large for method='quadratic': {fault}.", methods=["montecarlo"]
    )


class Curvature(ABC):
    """The part ½·uᵀHu of some rows, for uncorrelated u of unit variance.

    Variances are in units of `scale` squared, where they neither overflow nor underflow.
    """

    rows: slice
    scale: Array
    # Its mean, ½·tr(H), in the term's own units.
    shift: Array

    @abstractmethod
    def between(self, left: Collection[Source], right: Collection[Source]) -> Array:
        """Half the sum of squares in one block of H. Over all of H, the variance for normal u."""

    @abstractmethod
    def skew_and_tails(self, source: Source) -> tuple[Array | float, Array | float]:
        """What the source's third and fourth cumulants add to the variance."""


class Taylor:
    """First and second derivatives. `inner` holds the polynomials of the rows that are summed."""

    def __init__(self, term: Term, known: dict[Term, Taylor] | None = None) -> None:
        self.term = term
        self.slopes = derivatives(term)
        varying = {entry: slope for entry, slope in self.slopes.items() if slope.uncertain}
        operations = 0
        for slope in varying.values():
            operations += sum(part.uncertain for part in within_rows([slope]))
            if operations > MOST_OPERATIONS:
                raise beyond_limit(
                    term.node,
                    f"the slopes by its {len(varying):,} interacting errors take more than "
                    f"{MOST_OPERATIONS:,} operations",
                )
        # Each pair appears once.
        self.curvatures: dict[tuple[Entry, Entry], Term] = {}
        for first, slope in varying.items():
            for second, curvature in derivatives(slope).items():
                if (second, first) not in self.curvatures:
                    self.curvatures[first, second] = curvature
        known = {} if known is None else known
        self.inner: dict[RowSum, Taylor] = {}
        for entry in self.slopes:
            if isinstance(entry, RowSum):
                summand = entry.args[0]
                if summand not in known:
                    known[summand] = Taylor(summand, known)
                if not known[summand].is_linear:
                    self.inner[entry] = known[summand]

    @property
    def is_linear(self) -> bool:
        return not (self.curvatures or self.inner)


def _through_sums(term: Term) -> Sequence[Term]:
    if isinstance(term, FieldError):
        return term.place.features if term.place.field.follows_features else ()
    return () if isinstance(term, Noise) else [arg for arg in term.args if arg.uncertain]


def _rewritten(root: Term, change: Callable[[Term, Term], Term], new: dict[Term, Term]) -> Term:
    """Each term becomes change(old, old on its new arguments), at the same nominal value."""
    for term in upstream([root], _through_sums):
        rebuilt = term
        if any(new.get(arg, arg) is not arg for arg in term.args) and _through_sums(term):
            rebuilt = term.rebuilt(tuple(new.get(arg, arg) for arg in term.args))
            if isinstance(term, Call) and isinstance(rebuilt, Call):
                rebuilt.values = term.values
        new[term] = change(term, rebuilt)
    return new[root]


def with_unit_variances(term: Term) -> Term:
    """The term with each t noise read as having variance 1, times its true deviation."""

    def widened(old: Term, new: Term) -> Term:
        deviation = true_deviation(old) if isinstance(old, Noise) else 1
        return new if deviation == 1 else new * deviation

    return _rewritten(term, widened, {})


def with_t_as_normal(term: Term) -> Term:
    """The term with a normal input, of the same scale, in place of each t."""
    populations: dict[Population, Population] = {}

    def normal(old: Term, new: Term) -> Term:
        if not (isinstance(old, Noise) and any(isinstance(a, StudentLaw) for a in old.source.laws)):
            return new
        own = old.draw.population
        if own not in populations:
            laws = tuple(NORMAL if isinstance(law, StudentLaw) else law for law in own.source.laws)
            source = replace(own.source, identity=f"{own.source.identity} normal", laws=laws)
            populations[own] = replace(own, source=source)
        return Noise(Draw(populations[own], old.draw.chosen), old.member, *old.args[1:])

    return _rewritten(term, normal, {})


def with_fits_expanded(term: Term) -> Term:
    """The term with step functions as their trends, and fits' errors moving with the features."""
    new: dict[Term, Term] = {}
    places: dict[FieldAt, list[FieldError]] = {}

    def expanded(old: Term, rebuilt: Term) -> Term:
        if (trend := as_trend(old, new.__getitem__)) is not old:
            return trend
        if isinstance(old, FieldError) and old.place.field.follows_features:
            place, count = old.place, old.place.field.output_count
            moving = [k for k, feature in enumerate(place.features) if feature.uncertain]
            if moving:
                if place not in places:
                    field = _WithSlopes(place.field, moving)
                    places[place] = FieldAt(place.source, field, place.features).errors
                error, *rates = places[place][old.output :: count]
                shifts = [new[place.features[k]] - frozen(place.features[k]) for k in moving]
                return total([error, *(a * b for a, b in zip(rates, shifts, strict=True))])
        return rebuilt

    return _rewritten(term, expanded, new)


class _WithSlopes(Field):
    """A field's outputs, followed by their slopes along each of some features."""

    def __init__(self, field: Field, features: Sequence[int]) -> None:
        self.field, self.features = field, features
        self.rank, self.output_count = field.rank, field.output_count * (1 + len(features))

    def basis_for(self, columns: Sequence[Array]) -> Field:
        return _WithSlopes(self.field.basis_for(columns), self.features)

    def loadings(self, columns: Sequence[Array]) -> Array:
        found = [self.field.loadings(columns)]
        for feature in self.features:
            slopes = NumericalSlope(_Loadings(self.field), feature).compute(columns)
            found.append(np.transpose(slopes).reshape(found[0].shape))
        return np.concatenate(found, axis=1)


class _Loadings(Routine):
    def __init__(self, field: Field) -> None:
        self.field, self.output_count = field, field.output_count * field.rank

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(self.field.loadings(columns).reshape(-1, self.output_count).T)
