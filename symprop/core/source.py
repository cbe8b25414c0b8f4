"""A source of uncertainty: one line of a budget, independent of every other."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from symprop.arrays import Array
from symprop.core.laws import NORMAL, Law

EPISTEMIC, ALEATORIC = KINDS = ("epistemic", "aleatoric")


def new_identity() -> str:
    return os.urandom(16).hex()


@dataclass(frozen=True)
class Statement:
    """How an input was stated, beyond its value and uncertainty, for certificates to print."""

    description: str = ""
    k: float | None = None  # the coverage factor of an expanded uncertainty
    readings: int = 0  # how many readings it is the mean of

    def __bool__(self) -> bool:
        return bool(self.description or self.k or self.readings)


@dataclass(frozen=True, eq=False)
class Source:
    """An origin of uncertainty, such as one input, or a fitted model's error or scatter.

    Two sources are equal when their `identity` is, which copying, renaming and saving keep.
    """

    identity: str
    # The label is `title`, or else these node names joined, followed by `role`.
    subjects: tuple[str, ...]
    kind: str = EPISTEMIC
    dof: float = math.inf
    title: str | None = None
    role: str = ""  # "", "fit" or "scatter"
    # Sources with one value here rest on one variance estimate, and count their dof once.
    variance_estimate: str | None = None
    # One law for each member. The members are `factor` times independent standard variables.
    laws: tuple[Law, ...] = (NORMAL,)
    members: tuple[str, ...] = ()
    units: tuple[str, ...] = ()  # of each member, for budgets to print
    statements: tuple[Statement, ...] = ()  # of each member, or none
    factor: Array | None = field(default=None, repr=False)
    # Columns span the combinations of members that the data does not determine.
    undetermined: Array | None = field(default=None, repr=False)
    # It stands for what a slope leaves out, so a method that draws the inputs omits it.
    linearisation_residual: bool = False
    # For a fit: its variance falls as (training rows)^-learning_rate. None if that is unknown.
    learning_rate: float | None = None
    # For a fit: its parameters lie in a valley so bent that their draws leave it.
    is_bent: bool = False
    # For scatter: it also holds error of the model itself, which more data may reduce.
    holds_model_error: bool = False
    # Printed under any budget that shows this source.
    note: str = ""
    # For a fitted model: the rows on which its errors were measured. Only `joint` looks inside.
    lineage: Any = field(default=None, repr=False)
    # For the joint source of models trained on the same rows: the sources that it stands for.
    parts: tuple[Source, ...] = field(default=(), repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and other.identity == self.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def label(self) -> str:
        name = self.title or ", ".join(self.subjects)
        return f"{name} {self.role}" if self.role else name

    def renamed(self, mapping: Mapping[str, str]) -> Source:
        return replace(
            self,
            subjects=tuple(mapping.get(name, name) for name in self.subjects),
            members=tuple(mapping.get(name, name) for name in self.members),
        )


def unique_labels(sources: list[Source]) -> dict[Source, str]:
    """Return each source's label in a budget, with a number where different sources share one."""
    labels: dict[Source, str] = {}
    taken: set[str] = set()
    copies: dict[str, int] = {}
    for source in sources:
        label = source.label
        while label in taken:
            copies[source.label] = copies.get(source.label, 1) + 1
            label = f"{source.label} ({copies[source.label]})"
        taken.add(label)
        labels[source] = label
    return labels
