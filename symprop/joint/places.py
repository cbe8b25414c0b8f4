"""The errors of fits at some features, as errors of one joint field, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from symprop.core.formula import functions
from symprop.core.noise import FieldAt, FieldError, Noise
from symprop.core.rewriting import Rewritten
from symprop.core.terms import ZERO, Constant, Term
from symprop.errors import FitWarning, warn
from symprop.joint.field import JointField, PartAlone
from symprop.joint.same_rows import Merger, Recipes
from symprop.joint.specimens import have_equal_values, value_of

_LARGEST_DEVIATION = 1e149  # its square does not overflow


def join(merger: Merger, errors: Sequence[FieldError]) -> Recipes:
    places = _Places(merger, list(dict.fromkeys(error.place for error in errors)))
    return {error: partial(places.joint_error, error) for error in errors}


def separate(errors: Sequence[Noise | FieldError]) -> Recipes:
    alone: dict[tuple[FieldAt, int], FieldAt] = {}

    def own_error(error: FieldError, new: Rewritten) -> Term:
        place, field = new[error.place], error.place.field
        assert isinstance(place, FieldAt)
        if isinstance(field, PartAlone):
            member, own, features, first = field.member, field.field, place.features, 0
        else:
            assert isinstance(field, JointField)
            member = sum(part.outputs.stop <= error.output for part in field.parts)
            part = field.parts[member]
            own, first = part.field, part.outputs.start
            features = tuple(place.features[column] for column in part.columns)
        if (place, member) not in alone:
            alone[place, member] = FieldAt(place.source.parts[member], own, features)
        return FieldError(alone[place, member], error.output - first)

    return {
        error: partial(own_error, error)
        for error in errors
        if isinstance(error, FieldError) and error.source.parts
    }


class _Places:
    """Moves each place into the joint field. Places with the same features become one."""

    def __init__(self, merger: Merger, places: Sequence[FieldAt]) -> None:
        self.merger, self.related = merger, merger.related
        self.predictions: list[list[FieldAt]] = [[] for _ in merger.fits]
        # Places whose one feature is the number of a training row.
        self.out_of_bag: dict[int, FieldAt] = {}
        intact = [member.is_least_squares for member in self.related.members]
        for place in places:
            member = merger.member(place.source)
            probe = self.related.probes[member]
            if type(place.field) is type(probe.field) and len(place.args) == len(probe.args):
                self.predictions[member].append(place)
            elif place.features:
                self.out_of_bag[member] = place
            else:  # its parameters must go on giving its predictions
                intact[member] = True
        self.field = self.related.field(tuple(intact))
        self.source = merger.source(merger.fits, intact)
        used = [set(part.columns) for part in self.field.parts if part.columns]
        self.common = set.intersection(*used) if used else set()
        self.width = len(self.related.typical_features) if used else 0
        self.training_field = self._training_field()
        self._joined: dict[object, FieldAt] = {}
        self._moved: dict[FieldAt, tuple[FieldAt, int]] = {}
        self._frozen: dict[tuple[Term, bool], Term] = {}
        self._typical = {at: Constant(x) for at, x in self.related.typical_features.items()}

    def _training_field(self) -> JointField | None:
        if not self.out_of_bag:
            return None
        aligned = len({len(member.X) for member in self.related.members}) == 1 and all(
            np.array_equal(*found.rows) for found in self.related.overlaps.values()
        )
        if aligned and len(self.out_of_bag) == len(self.field.parts):
            parts = [
                replace(part, field=self.out_of_bag[member].field, columns=(0,))
                for member, part in enumerate(self.field.parts)
            ]
            return JointField(parts, self.field.mixing)
        warn(
            FitWarning,
            f"{self.source.label!r} leaves out the correlation between out-of-bag predictions and "
            "the other models. Use .out_of_bag() of every model, on the same rows, or of none.",
        )
        return None

    def joint_error(self, error: FieldError, new: Rewritten) -> Term:
        if error.place not in self._moved:
            self._moved[error.place] = self._move(error.place, new)
        place, first = self._moved[error.place]
        return FieldError(place, first + error.output)

    def _move(self, place: FieldAt, new: Rewritten) -> tuple[FieldAt, int]:
        """The joint place, and the position of this fit's first output in it."""
        member = self.merger.member(place.source)
        first = self.related.outputs[member].start
        if place in self.predictions[member]:
            features = tuple(self._features(place, member, new))
            if features not in self._joined:
                factor = self._row_factor(features)
                self._joined[features] = FieldAt(self.source, self.field, features, factor)
            return self._joined[features], first
        if place.features and self.training_field:
            rows = value_of(place.features[0])
            key = rows.shape, rows.tobytes()
            if key not in self._joined:
                self._joined[key] = FieldAt(self.source, self.training_field, place.features)
            return self._joined[key], first
        alone = PartAlone(place.field, self.field, member)
        return FieldAt(self.source, alone, [new[term] for term in place.features]), 0

    def _features(self, place: FieldAt, member: int, new: Rewritten) -> list[Term]:
        """Its own features, and those that only other fits have, from their places."""
        known = dict(zip(self.field.parts[member].columns, place.features, strict=True))
        own = set(known)
        for part, rivals in zip(self.field.parts, self.predictions, strict=True):
            if known.keys() >= set(part.columns):
                continue
            fitting = [
                dict(zip(part.columns, rival.features, strict=True))
                for rival in rivals
                if not own or _fits_into(rival, place)
            ]
            alike = [
                offer
                for offer in fitting
                if all(have_equal_values(known[at], offer[at]) for at in offer.keys() & own)
            ]
            known = next(iter(alike or fitting), {}) | known

        def feature(at: int) -> Term:
            if at in self.common and at in own:
                return new[known[at]]
            return self._exact(known[at], at, at in own) if at in known else self._typical[at]

        return [feature(at) for at in range(self.width)]

    def _exact(self, term: Term, column: int, is_own: bool) -> Term:
        """A feature of some fits only. Neither its errors nor its gaps may reach the others."""
        values = value_of(term)
        complete = np.isfinite(values)
        filled = not (is_own or complete.all())
        if not (filled or term.uncertain):
            return term
        if (term, filled) not in self._frozen:
            values = np.where(complete, values, self._typical[column].value) if filled else values
            self._frozen[term, filled] = Constant(values, term.node)
        return self._frozen[term, filled]

    def _row_factor(self, features: Sequence[Term]) -> list[Term] | None:
        """From the fits' own deviations, which came cheaply with their predictions."""
        # Two intact fields correlate through their designs, and not just as their residuals do.
        if len(self.field.intact) > 1 or len(self.field.parts) != self.field.output_count:
            return None
        entries = []
        for member, part in enumerate(self.field.parts):
            own = tuple(features[column] for column in part.columns)
            found = [p for p in self.predictions[member] if p.features == own]
            place = found[0] if found else FieldAt(self.source, part.field, own)
            deviation = abs(place.row_factor(0)[0])
            # An infinite deviation goes on the diagonal alone, where no other can cancel it.
            capped = deviation.through(functions.operation("min"), _LARGEST_DEVIATION)
            entries += [
                (deviation if other == member else capped) * share if share else ZERO
                for other, share in enumerate(self.related.residual_root[member])
            ]
        return entries


def _fits_into(small: Term, large: Term) -> bool:
    tail = large.shape[len(large.shape) - len(small.shape) :]
    return len(small.shape) <= len(large.shape) and all(
        size in (1, room) for size, room in zip(small.shape, tail, strict=True)
    )
