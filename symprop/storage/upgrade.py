"""From version 1 of the file format to version 2. No other module knows an old form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.extras import MissingExtra
from symprop.fitted.model import FittedNode, Naming
from symprop.fitting.effects.scales import ResidualScale
from symprop.fitting.inference.solution import columns_of, observations_of
from symprop.fitting.problem.dependence import Dependence
from symprop.linalg import cholesky
from symprop.records import Invalid, TooNew
from symprop.storage.catalogue import find_record
from symprop.storage.codec import Entry, Reader

Stored = dict[str, Any]


class Upgrader(Reader):
    """Rewrites each record just before it is read, so that it keeps its number.

    What a new form refers to besides is read first, and gives up its number afterwards.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        super().__init__(list(arrays))
        self.old: list[Stored] = []

    @property
    def position(self) -> int:
        return len(self.old)

    def add(self, stored: Any) -> None:
        name = stored.get("type") if type(stored) is dict else None
        new = stored
        try:
            if type(name) is str and name in _STEPS:
                new = _STEPS[name](dict(stored), self)
        except (Invalid, TooNew, MissingExtra):
            raise
        except Exception as error:  # a damaged record may lack or misspell any field
            raise Invalid(
                f"record {self.position} ({name}) is incomplete: {error!s:.100}"
            ) from None
        if type(new) is int:
            self.entries.append(self.entries[new])
        else:
            super().add(new)
        self.entries[self.position :] = self.entries[-1:]
        self.old.append(stored)

    def new(self, name: str, /, **fields: Any) -> int:
        super().add({**fields, "type": name})
        return len(self.entries) - 1

    def live(self, value: Any) -> int:
        """Return a number for an object that was built from checked ones."""
        record = find_record(type(value))
        assert record
        self.entries.append(Entry(record, value))
        return len(self.entries) - 1

    def value(self, number: int) -> Any:
        return self.entries[range(self.position).index(number)].value

    def array(self, values: Any) -> int:
        self.arrays = [*self.arrays, np.asarray(values)]
        return len(self.arrays) - 1


Step = Callable[[Stored, Upgrader], Stored | int]


def _becomes(name: str, /, *dropped: str, **added: Any) -> Step:
    return lambda old, _: {
        **added,
        **{k: v for k, v in old.items() if k not in dropped},
        "type": name,
    }


def _wrapped(inner: str, **fields: Any) -> Step:
    """For a record that only added to an earlier one."""

    def step(old: Stored, file: Upgrader) -> Stored:
        wrapped = file.old[old.pop(inner)]
        new = _STEPS[wrapped["type"]](dict(wrapped), file)
        assert isinstance(new, dict)
        return {**new, **old, **fields, "type": new["type"]}

    return step


def _size(file: Upgrader, predictor: int | None = None, **fields: Any) -> int:
    """A predictor that was wrapped in a pattern gives its scatter that pattern."""
    fields = {"constant": None, "weights": None, "variation": None, "shrinkage": None} | fields
    if predictor is not None and (old := file.old[predictor])["type"] == "rescattered":
        fields["constant"] = file.array(cholesky(file.value(predictor).mean_scatter[None])[0])
        fields["variation"] = file.new(
            "size by features", coordinates=old["coordinates"], patterns=old["patterns"]
        )
    return file.new("scatter size", unit_weight=1.0, **fields)


def _scatter(file: Upgrader, source: int, size: int, group: int | None, drift: int | None) -> int:
    groups = [] if group is None else [group]
    own_share = float(group is not None or drift is not None)
    parts = {"source": source, "size": size, "groups": groups, "drift": drift}
    return file.new("scatter", **parts, own_share=own_share, first_member=0)


def _support(file: Upgrader, features: Any, ranges: int | None) -> int | None:
    if ranges is None:
        return None
    old, neighbours = file.old[ranges], None
    if old["type"] == "neighbourhood":
        neighbours = file.new(
            "neighbours", **{k: old[k] for k in ("coordinates", "rows", "specimens", "had_gaps")}
        )
    return file.new(
        "support",
        features=features,
        ranges=ranges,
        neighbours=neighbours,
        widens=old.get("widens", True),
    )


def _equation(old: Stored, file: Upgrader) -> Stored:
    """A scatter that was unknown, and so left out, stays out."""
    weight, groups, drift = old.get("weight"), old.get("specimens"), old.get("series")
    size = _size(
        file,
        constant=file.array(np.full((1, 1), old["deviation"] or 0, dtype=float)),
        weights=weight and file.new("weight formula", formula=weight, elsewhere=None),
    )
    scatter = _scatter(file, old["scatter"], size, groups, drift)
    return {
        "type": "fitted model",
        "mean": file.new("formula mean", right=old["right"], left=old["left"]),
        "scatter": scatter,
        "features": old.get("features", []),
        "outputs": [file.value(old["left"]).response],
        "support": _support(file, old.get("ranged"), old.get("ranges")),
        "naming": old["naming"] if "naming" in old else file.live(Naming()),
    }


def _response_node(old: Stored, file: Upgrader) -> Stored:
    if "response" in old:  # it was guarded by the ranges of some features
        old = {
            **file.old[old["response"]],
            "ranged": old["features"],
            "ranges": old["ranges"],
            "naming": old["naming"],
        }
    model = file.new("fitted model", **_equation(old, file))
    return {"type": "fitted node", "model": model, "output": 0, "setting": old["setting"]}


def _estimator(old: Stored, file: Upgrader) -> Stored:
    size = _size(file, old["predictor"], shrinkage=old["shrinkage"])
    return {
        "type": "fitted model",
        "mean": file.new(
            "estimator mean",
            is_not_negative=False,
            **{k: old[k] for k in ("predictor", "fit", "link", "categories")},
        ),
        "scatter": _scatter(file, old["scatter"], size, None, None),
        "support": _support(file, old["features"], old["ranges"]),
        **{key: old[key] for key in ("features", "outputs", "naming")},
    }


def _estimator_details(file: Upgrader, models: list[int], is_by_output: bool) -> Stored:
    members = []
    for model in models:
        predictor = file.old[file.old[model]["predictor"]]
        notes = [*filter(None, [predictor.get("note")]), *file.old[model]["notes"]]
        members.append(
            file.new(
                "adapted estimator",
                model=model,
                notes=notes,
                figures=[],
                X=None,
                Y=None,
                index=None,
            )
        )
    return {"type": "estimator details", "members": members, "is_by_output": is_by_output}


def _model(old: Stored, file: Upgrader) -> Stored:
    """The earliest responses had no features: those are what they use from outside their fit."""
    nodes = {name: file.value(number) for name, number in old["nodes"]}
    fitted = {name for name, number in old["units"] if file.value(number).fitted}
    inside = {name for name in fitted & {*nodes} if not isinstance(nodes[name], FittedNode)}

    def completed(node: FittedNode) -> int:
        names = list(node.model.arguments)
        for name in names:
            names += (
                [used for used in nodes[name].arguments if used not in names]
                if name in inside
                else []
            )
        features = tuple(name for name in names if name not in inside)
        return file.live(replace(node, model=replace(node.model, features=features)))

    old["nodes"] = [
        [
            name,
            completed(nodes[name])
            if _STEPS.get(file.old[number]["type"]) is _response_node
            else number,
        ]
        for name, number in old["nodes"]
    ]
    if "details" in old and file.old[old["details"]]["type"] == "estimator":
        old["details"] = file.new(
            "estimator details", **_estimator_details(file, [old["details"]], False)
        )
    return old


def _training(old: Stored, file: Upgrader) -> Stored:
    """It had one weighting for all responses, and plain arrays as its columns."""
    joined, count = file.value(old.pop("weighting")), len(file.value(old["equation"]).lefts)
    parts = zip(
        *(np.split(array, count) for array in (joined.given, joined.root, joined.usable)),
        strict=True,
    )
    constant = {"index": None, "carried": False, "unit": None}
    return old | {
        "type": "specification",
        "columns": [
            [name, file.new("constant node", value=n, **constant)] for name, n in old["columns"]
        ],
        "weightings": [file.live(replace(joined, given=a, root=b, usable=c)) for a, b, c in parts],
        "dependence": file.live(Dependence()),
    }


def _least_squares(old: Stored, file: Upgrader) -> Stored:
    """Its intervals stay symmetric. The earliest form kept the rows, but not their residuals."""
    values, adjusted, training = (
        file.arrays[old["values"]],
        old.pop("adjusted", None),
        old.pop("training"),
    )
    del old["dof_of_errors"]
    if "rows" not in old:
        old |= {"rows": None, "deviations": file.array(np.full(1, np.nan))}
        if training is not None:
            fit, state = file.value(training).solved(values)
            scale = ResidualScale(
                (file.value(old["covariance"]).scale or 1,), np.ones(1, dtype=bool)
            )
            errors = replace(state.linearised(), effects=(scale,))
            old["rows"] = file.live(observations_of(fit, state, errors, columns_of(fit.curve)))
            file.entries[-1].sizes["responses"] = 1
    return old | {
        "type": "formula details",
        "specification": training if adjusted is None else adjusted,
        "skews": file.array(np.zeros(len(values))),
        "is_bent": False,
        "bounds": file.array(np.outer([-np.inf, np.inf], np.ones(len(values)))),
        "spreads": [],
    }


def _dependence(old: Stored, file: Upgrader) -> Stored:
    codes, columns = old.pop("groups"), [*filter(None, [old.pop("group_column")])]
    levels = [] if codes is None else [file.new("level", codes=codes, columns=columns, random=[])]
    return old | {"levels": levels, "is_restricted": True}


def _fit_equation(old: Stored, file: Upgrader) -> Stored:
    lefts = [old.pop("left"), *old.pop("others", [])]
    return old | {"type": "equation", "lefts": lefts}


def _specimens(old: Stored, file: Upgrader) -> Stored:
    columns = [*filter(None, [old["column"]])]
    return {
        "type": "group scatter",
        "source": old["source"],
        "std": old["deviation"],
        "columns": columns,
        "is_relative": False,
        "member": 0,
    }


def _linear(old: Stored, file: Upgrader) -> Stored:
    is_logistic = old["title"] == "logistic regression"
    return old | {
        "error_dof": old["dof"],
        "assumption": "",
        "is_logistic": is_logistic,
        "is_robust": False,
        "is_positive": False,
    }


def _calibration(old: Stored, file: Upgrader) -> Stored:
    zeros = file.array(np.zeros(len(file.arrays[old["overall"]])))
    return old | {"slope": zeros, "centre": zeros}


def _trees(old: Stored, file: Upgrader) -> Stored:
    threshold = file.arrays[old["threshold"]]
    return old | {
        "threshold": file.array(threshold.astype(float)),
        "gap_goes_second": file.array(np.zeros(len(threshold), dtype=bool)),
        "second_categories": file.array(np.zeros(0, dtype=np.int64)),
        "rounds_features": True,
    }


def _tree_sum(old: Stored, file: Upgrader) -> Stored:
    new = {key: old.pop(key) for key in ("type", "start", "activation")}
    children, precision, count = (
        file.arrays[old["children"]],
        old.pop("precision"),
        old.pop("column_count"),
    )
    values = file.array(
        file.arrays[old.pop("leaf_values")][children[:, 0] == np.arange(len(children))]
    )
    trees = file.new(
        "trees", feature_count=count, values=values, rounds_features=precision != "double", **old
    )
    return new | {"trees": trees, "rounds_sums": precision == "single", "gap_codes": []}


def _posterior(old: Stored, file: Upgrader) -> Stored:
    parts = {"kernel": old.pop("kernel"), "points": old.pop("points"), "factor": old.pop("lower")}
    return old | {"process": file.new("process", is_cholesky=True, **parts)}


def _reference_process(old: Stored, file: Upgrader) -> Stored:
    kernel = file.new("kernel", form="reference", number=0.0, scales=None, parts=[])
    return {
        "type": "process",
        "kernel": kernel,
        "points": old["points"],
        "factor": old["factor"],
        "is_cholesky": False,
    }


_DISTRIBUTIONS = (
    "normal",
    "skewed normal",
    "uniform",
    "arcsine",
    "triangular",
    "log-normal",
    "student t",
    "scipy distribution",
)
_STEPS: dict[str, Step] = {
    **{name: _becomes(name, description=None) for name in _DISTRIBUTIONS},
    **{f"centred {name}": _becomes(name, description=None) for name in _DISTRIBUTIONS[2:5]},
    "expanded normal": _becomes("normal", description=None),
    "readings": _becomes("readings", description=None, columns=[], index=None, pooled=None),
    "sets of readings": _becomes("readings", description=None),
    "described distribution": _wrapped("distribution"),
    "source": _becomes("source", statements=[], is_bent=False),
    "stated source": _wrapped("source"),
    "bent source": _wrapped("source", is_bent=True),
    "model": _model,
    "fit": _model,
    "response node": _response_node,
    "guarded node": _response_node,
    "estimator node": lambda old, _: {"model": old.pop("estimator"), **old, "type": "fitted node"},
    "fitted equation": _equation,
    "structured equation": _equation,
    "specimens": _specimens,
    "series": _becomes("drift", unit=None, is_dated=False),
    "series in unit": _becomes("drift"),
    "least squares": _least_squares,
    "observed fit": _least_squares,
    "training": _training,
    "adjusted training": _becomes("specification"),
    "equation": _fit_equation,
    "system of equations": _fit_equation,
    "weighting": _becomes("weighting", "common_sigma", formula=None, stated_scale=None),
    "dependence": _dependence,
    "estimator": _estimator,
    "several estimators": lambda old, file: _estimator_details(file, old["members"], True),
    "rescattered": lambda old, file: range(file.position).index(old["inner"]),
    "lineage": lambda old, file: {
        "size": _size(file, old["predictor"], shrinkage=old.pop("shrinkage")),
        **old,
    },
    "neighbourhood": _becomes("ranges", "coordinates", "rows", "specimens", "had_gaps", "widens"),
    "linear model": _linear,
    "generalised linear model": _linear,
    "forest": _becomes("forest", "weighted", bias_share=None, mean_weight=1.0),
    "gaps": _becomes("gaps", gap_codes=[]),
    "leaves": _becomes("leaves", votes=None, row_evidence=None),
    "wide leaves": _becomes("leaves"),
    "calibration": _calibration,
    "trees": _trees,
    "tree sum": _tree_sum,
    "posterior": _posterior,
    "reference process": _reference_process,
    "reference": lambda old, file: (
        old | {k: file.old[old["process"]][k] for k in ("scales", "weights", "noise")}
    ),
}
