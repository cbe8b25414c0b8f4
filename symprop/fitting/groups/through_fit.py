"""Groups that the batches cannot take. They go through the one fit, and keep their sources."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import Array, public
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, Step
from symprop.errors import SympropError, listing
from symprop.fitting.groups.result import GroupFits
from symprop.fitting.inference.reporting import deviations_of
from symprop.fitting.inference.solution import Solution
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence
from symprop.fitting.problem.losses import Loss
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.weighting import Weighting
from symprop.model import Model
from symprop.nodes.formula import FormulaNode
from symprop.nodes.values import ConstantNode
from symprop.progress import track

_MOST_TOGETHER = 200  # parameters of one fit, whose Jacobian is dense


def through_fit(
    curve: Curve,
    each: list[Weighting],
    dependence: Dependence,
    loss: Loss | None,
    codes: Array,
    labels: Any,
    is_shared: Array,
) -> GroupFits:
    """Each group is a fit of its own, unless they share parameters."""
    import pandas

    parameters, equation, names = curve.parameters, curve.equation, labels.tolist()
    # For each fit, the positions of its groups' parameters among its own.
    fits = [{group: np.arange(len(is_shared))} for group in range(len(names))]
    if is_shared.any():
        curve, places = _with_own_parameters(curve, dependence, codes, is_shared)
        fits = [dict(enumerate(places))]
    failed, doubtful, solved = dict[Hashable, str](), dict[Hashable, str](), {}
    squares, dof = np.zeros(len(each)), 0.0
    for groups in track(fits, "Fitting groups", len(fits)):
        weightings = [replace(own, usable=own.usable & np.isin(codes, [*groups])) for own in each]
        title = None if is_shared.any() else str(names[next(iter(groups))])
        try:
            solution = Solution(curve, weightings, dependence, loss, title)
        except SympropError as error:
            failed |= {names[group]: str(error) for group in groups}
            continue
        covariance, doubts = solution.influence.covariance, " ".join(solution.doubts)
        result = Model(solution.nodes).propagate(outputs=[], check=False)
        for group, places in groups.items():
            if is_known := np.isfinite(covariance.std[places]).all():
                factor = covariance.scale * covariance.factor[places]
                estimates = [result[curve.parameters.names[place]] for place in places]
                solved[group] = solution.minimum.x[places], factor @ factor.T, estimates
            if doubts and not (is_known and covariance.inseparable.any()):
                (doubtful if is_known else failed)[names[group]] = doubts
        if solved.keys() & groups.keys():
            squares += covariance.dof * np.nan_to_num(deviations_of(solution), posinf=0) ** 2
            dof += covariance.dof
    values, matrices, by_group = list(zip(*solved.values(), strict=True)) or [()] * 3
    count = len(is_shared)
    return GroupFits(
        pandas.DataFrame(np.reshape(values, (-1, count)), labels[[*solved]], [*parameters.names]),
        public(np.reshape(matrices, (-1, count, count))),
        public(np.sqrt(squares / dof if dof else squares + np.inf).squeeze()),
        dof,
        failed,
        doubtful,
        tuple(parameters.chosen(is_shared)),
        _errors=by_group,
        _dofs=np.array([min(estimate.dof for estimate in own) for own in by_group]),
        _notes=(),
        _responses=equation.responses,
        _equation=str(equation),
    )


def _with_own_parameters(
    curve: Curve, dependence: Dependence, codes: Array, is_shared: Array
) -> tuple[Curve, Array]:
    """The curve of all groups as one, and the positions of each group's parameters in it."""
    given, count, nodes = curve.parameters, codes.max() + 1, dict(curve.equation.nodes)
    copies, own = np.where(is_shared, 1, count), given.chosen(~is_shared)
    if copies.sum() > _MOST_TOGETHER:
        raise SympropError(
            f"With a loss, a penalty, a prior or uncertain data, shared takes up to "
            f"{_MOST_TOGETHER} parameters in all groups, and these are {copies.sum():,}. Use "
            f"fit(..., groups=, random={own!r}), which takes any number."
        )
    if with_prior := [name for name in own if name in dependence.priors]:
        raise SympropError(
            f"Beside shared, a prior cannot be on {listing(with_prior)}, which each group has for "
            f"itself. Use fit(..., groups=, random={own!r}), where it is the prior of their mean."
        )
    names = []
    for name in given.names:
        names += [f"{name}[{group}]" for group in range(count)] if name in own else [name]
    for name in own:
        steps: list[Step] = [0.0]
        for group in range(count):
            nodes[f"[{group}]"] = ConstantNode(1.0 * (codes == group).reshape(curve.shape))
            steps += f"{name}[{group}]", f"[{group}]", functions.MULTIPLY, functions.ADD
        nodes[name] = FormulaNode(Formula(tuple(steps)))
    settings = np.repeat([given.start, given.low, given.high, given.l1, given.l2], copies, axis=1)
    equation = replace(curve.equation, nodes=nodes, parameters=tuple(names))
    places = copies.cumsum() - copies + np.arange(count)[:, None] * ~is_shared
    return Curve(equation, curve.data, Parameters(tuple(names), *settings)), places
