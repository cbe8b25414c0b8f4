"""A call of `from_sklearn`, kept so that it can be repeated on some of the rows."""

from __future__ import annotations

import contextlib
import copy
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.adapters import several
from symprop.adapters.errors.measuring import fit_copy, require_refittable, unfitted
from symprop.adapters.pipelines.layout import Sample
from symprop.adapters.request import Request
from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.fitted.cross_validation import Refit, rows_of
from symprop.fitted.fit import Fit
from symprop.nodes.labels import Labels
from symprop.results.coverage import Trials
from symprop.results.uncertain import uncertain


class EstimatorRefit(Refit):
    def __init__(self, adapt: Callable[[Request], Fit], request: Request) -> None:
        """`request` has its specimens, but its `cv` as the user gave it."""
        self.adapt, self.rows, self.groups = adapt, len(request.Y), request.groups
        self.request = replace(request, X=copy.deepcopy(request.X), Y=request.Y.copy())
        self.is_by_output = isinstance(request.estimator, Mapping)
        self.parts: list[Request] = []
        with contextlib.suppress(SympropError):  # `on` says why
            for part in self._members():
                require_refittable(part.estimator)
            self.parts = [replace(p, estimator=unfitted(p.estimator)) for p in self._members()]

    def _members(self) -> list[Request]:
        return (self.is_by_output and several.members(self.request)) or [self.request]

    @property
    def data(self) -> dict[str, Array]:
        sample = Sample.of(self.request.X)
        columns = zip(self.request.features, sample.columns, sample.matrix.T, strict=True)
        return {name: column.decoded(values) for name, column, values in columns}

    def on(self, rows: Array) -> Fit:
        request = self.request
        for part in () if self.parts else self._members():
            require_refittable(part.estimator)
        copies = [fit_copy(part, rows) for part in self.parts]
        picked: dict[str, Any] = {
            key: rows_of(getattr(request, key), rows, self.rows)
            for key in ("X", "Y", "weights", "y_cov")
        }
        if isinstance(labels := request.labels, Labels):
            columns = rows_of(labels.columns, rows, self.rows)
            picked["labels"] = Labels(columns, rows.shape, labels.names)
        if not (request.cv is None or isinstance(request.cv, numbers.Integral)):
            picked["cv"] = request.cv if hasattr(request.cv, "split") else 5
        estimator = dict(zip(request.outputs, copies, strict=True)) if self.is_by_output else None
        return self.adapt(replace(request, estimator=estimator or copies[0], **picked))

    def trials(self, fitted: Fit, rows: Array) -> dict[str, Trials]:
        request, found = self.request, {}
        result = fitted.propagate(rows_of(self.data, rows, self.rows), groups=False)
        for place, name in enumerate(request.outputs):
            estimate = result[name]
            if request.y_cov is not None:  # a label has the error that predictions leave out
                std = request.y_cov[rows, place, place] ** 0.5
                estimate = estimate + uncertain(np.zeros(len(rows)), std)
            found[name] = Trials.of(estimate, request.Y[rows, place])
        return found
