"""The records of models and of their nodes."""

from functools import partial
from typing import Any

import numpy as np

from symprop.fitted.fit import Fit
from symprop.fitted.model import FittedNode
from symprop.fitted.scatter_size import ScatterSetting
from symprop.fitting.inference.covariance import UndeterminedNode
from symprop.fitting.problem.left_side import LeftSide
from symprop.model import Model
from symprop.nodes.composition import MAX_NODES
from symprop.nodes.declared_units import Declared
from symprop.nodes.formula import FormulaNode
from symprop.nodes.values import ConstantNode, EstimateNode, InputNode
from symprop.records import (
    COUNT,
    FLAG,
    FORMULA,
    TEXT,
    ListOf,
    MapOf,
    Maybe,
    Record,
    Ref,
    register,
    require,
    require_below,
    require_small,
)
from symprop.storage.estimate_records import TERM, require_values
from symprop.storage.input_records import NUMBERS, SOURCE, UNIT
from symprop.storage.labels import INDEX

NODE = Ref("node")


def _model(cls: type[Model], _nodes: Any, _declared: Any, **others: Any) -> Model:
    require(len(_nodes) <= MAX_NODES and all(_nodes), "its names are empty or too many")
    require(_declared.keys() <= _nodes.keys(), "it has units for a node that it lacks")
    for name, node in _nodes.items():
        if isinstance(node, FittedNode):
            require(node.model.outputs[node.output] == name, f"{name!r:.60} is another's output")
    model = cls.__new__(cls)
    model._define(_nodes, _declared)
    vars(model).update(others)
    return model


def _check_input(node: InputNode) -> None:
    source, distribution = node.source, node.distribution
    require_below(node.member, len(source.laws), "its member")
    require_small(node.group_shape)
    require(
        (source.kind, source.dof, type(source.laws[node.member]))
        == (distribution.kind, distribution.dof, type(distribution.law)),
        "its source and its distribution disagree",
    )
    require(bool(source.members) == (source.factor is not None), "its group is incomplete")
    shape = np.broadcast_shapes(*node.shapes())
    if source.members and distribution.per_row is None:
        require(shape == node.group_shape, "it has another shape than its group")


_MODEL = {"nodes": MapOf(TEXT, NODE), "units": MapOf(TEXT, Ref("declared units"))}
_MODEL_ATTRIBUTES = {"nodes": "_nodes", "units": "_declared", "details": "_details"}
_MODEL_DERIVED = (
    "_graph",
    "_order",
    "_has_units",
    "_unit_warnings",
    "_complex_parts",
    "_undefined",
    "inputs",
    "outputs",
)
_INPUT = {
    "distribution": Ref("distribution"),
    "source": SOURCE,
    "member": COUNT,
    "group_shape": ListOf(COUNT),
    "carried": FLAG,
}

register(
    Record(
        "model",
        "model",
        Model,
        _MODEL,
        _MODEL_ATTRIBUTES,
        build=partial(_model, Model),
        derived=_MODEL_DERIVED,
    ),
    Record(
        "fit",
        "model",
        Fit,
        {**_MODEL, "details": Ref("details")},
        _MODEL_ATTRIBUTES,
        build=partial(_model, Fit),
        derived=_MODEL_DERIVED,
    ),
    Record(
        "declared units",
        "declared units",
        Declared,
        {"unit": Maybe(UNIT), "arguments": MapOf(TEXT, UNIT), "fitted": FLAG},
    ),
    Record(
        "constant node",
        "node",
        ConstantNode,
        {"value": NUMBERS, "index": INDEX, "carried": FLAG, "unit": Maybe(UNIT)},
    ),
    Record("formula node", "node", FormulaNode, {"formula": FORMULA}),
    Record("input node", "node", InputNode, _INPUT, check=_check_input),
    Record("undetermined node", "node", UndeterminedNode, _INPUT, check=_check_input),
    Record(
        "estimate node",
        "node",
        EstimateNode,
        {"term": TERM, "index": INDEX, "carried": FLAG, "alone": FLAG, "unit": Maybe(UNIT)},
        check=lambda node: require_values(node.term),
        derived=("generation", "fits"),
    ),
    Record(
        "left side",
        "left side",
        LeftSide,
        {"response": TEXT, "formula": FORMULA, "inverses": ListOf(FORMULA)},
    ),
    Record(
        "scatter setting",
        "scatter setting",
        ScatterSetting,
        {"std": Maybe(FORMULA), "weight": Maybe(FORMULA), "per_row": Maybe(FLAG)},
        check=lambda setting: require(not (setting.std and setting.weight), "it has both"),
    ),
)
