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
from symprop.records import TEXT, MapOf, Ref, require, require_below, require_small, store
from symprop.storage.input_records import NUMBERS
from symprop.storage.labels import INDEX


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


_MODEL: dict[str, Any] = {
    "nodes": MapOf(TEXT, Ref("node")),
    "units": MapOf(TEXT, Ref("declared units")),
    "attributes": {"nodes": "_nodes", "units": "_declared", "details": "_details"},
}
store(Model, "model", **_MODEL, build=partial(_model, Model))
store(Fit, "fit", "model", **_MODEL, details=Ref("details"), build=partial(_model, Fit))
store(Declared, "declared units")
store(ConstantNode, "constant node", "node", value=NUMBERS, index=INDEX)
store(FormulaNode, "formula node", "node")
store(InputNode, "input node", "node", check=_check_input)
store(UndeterminedNode, "undetermined node", "node", check=_check_input)
store(EstimateNode, "estimate node", "node", index=INDEX, derived=("generation", "fits"))
store(LeftSide, "left side")
store(
    ScatterSetting,
    "scatter setting",
    check=lambda setting: require(not (setting.std and setting.weight), "it has both"),
)
