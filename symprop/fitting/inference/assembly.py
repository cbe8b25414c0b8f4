"""A solved fit as the nodes of a model."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from symprop.arrays import as_matrix
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.fitted.learned import LearnedNode
from symprop.fitted.model import FittedModel
from symprop.fitted.neighbours import FEWEST_ROWS, Neighbours
from symprop.fitted.scatter import GroupScatter, Scatter
from symprop.fitted.scatter_size import ScatterSize
from symprop.fitted.size_curves import SizeAlongCurve, WeightFormula
from symprop.fitted.specimen import SpecimenNode
from symprop.fitted.support import Ranges, Support
from symprop.fitting.effects.base import NewRowContext
from symprop.fitting.effects.random_effects import random_parameters
from symprop.fitting.effects.sandwich import scatter_of_new_rows
from symprop.fitting.inference.formula_mean import FormulaMean
from symprop.fitting.inference.solution import Solution
from symprop.fitting.problem.curve import Curve
from symprop.nodes.base import Node
from symprop.nodes.formula import FormulaNode


def fitted_nodes(solution: Solution) -> dict[str, Node]:
    curve, count = solution.fit.curve, len(solution.state.x)
    estimates, equation = list(solution.nodes.items()), curve.equation
    corrections = {name.removesuffix("_correction"): node for name, node in estimates[count:]}
    nodes, rights = _curves(curve, corrections)
    for response, left in enumerate(equation.lefts):
        scatter, upstream = _scatter(solution, response), equation.upstream_of(left)
        features = tuple(name for name in equation.inputs if name in upstream)
        support = _support(solution, response, features)
        # Responses that share their scatter must agree on what a specimen is.
        features = equation.inputs if scatter.source.members else features
        mean = FormulaMean(rights[response], left)
        nodes |= FittedModel(mean, scatter, features, (left.response,), support).nodes()
    return nodes | _parameters(solution, dict(estimates[:count]), {*nodes, *equation.inputs})


def _parameters(solution: Solution, means: dict[str, Node], taken: set[str]) -> dict[str, Node]:
    """A random parameter is that of a new specimen, and its mean gets another name."""
    groups: dict[str, list[GroupScatter]] = {}
    for effect in random_parameters(solution.remedies.fit.effects):
        for name, group in effect.members(_context(solution, 0), not effect.level).items():
            groups.setdefault(name, []).append(group)
    nodes, levels = dict(means), tuple(level.columns for level in solution.fit.dependence.levels)
    features = solution.learned.support.features if solution.learned else ()
    means = means | _learned_means(solution)
    for name in [name for name in means if name in groups]:
        mean = _unused(f"{name}_mean", {*taken, *nodes, *features})
        nodes[mean] = means[name]
        nodes[name] = SpecimenNode(mean, tuple(groups[name]), levels, features)
    return nodes


def _learned_means(solution: Solution) -> dict[str, Node]:
    if not (learned := solution.learned):
        return {}
    # The parameters that all specimens share have the plain name for their own line.
    title = _context(solution, 0).title + " groups" * bool(learned.constants)
    source = Source(new_identity(), solution.source.subjects, title=title, role="fit")
    source = replace(source, learning_rate=learned.learning_rate)
    return {
        name: LearnedNode(learned.means, output, source, learned.support, learned.constants)
        for output, name in enumerate(learned.names)
    }


def _context(solution: Solution, response: int) -> NewRowContext:
    fitted, rows = solution.source, solution.remedies.fit.base.rows
    parts = (part for _, part in solution.influence.parts)
    poorest = min(parts, key=lambda source: source.dof, default=fitted)
    return NewRowContext(response, rows, poorest, fitted.label.removesuffix(" fit"))


def _scatter(solution: Solution, response: int) -> Scatter:
    errors, fitted = solution.remedies.fit, solution.source
    rows, covariance = errors.base.rows, solution.covariance
    name, own = rows.responses[response], rows.response == response
    note, has_vanished = "", errors.covariance.std**2 < 1e-9 * errors.base.stated.own_variance
    if covariance.outliers or np.any(errors.base.outlying):
        note = f"The scatter of {name!r} is that of ordinary rows, without outliers."
    elif errors.base.std[own].any() and has_vanished[own].any():
        note = f"The stated errors explain all the scatter of {name!r}, and may hide some."
    is_unknown = math.isinf(covariance.deviation) and bool(errors.effects)
    source = Source(
        new_identity(),
        (name,),
        ALEATORIC,
        title=f"{fitted.title} {name}" if fitted.title and rows.responses[1:] else fitted.title,
        role="scatter",
        undetermined=np.eye(1) if is_unknown else None,
        note=note,
        lineage=fitted.lineage,
    )
    scatter = Scatter(source, _size_by_weights(solution, response))
    return scatter_of_new_rows(errors, scatter, _context(solution, response), covariance.dof)


def _size_by_weights(solution: Solution, response: int) -> ScatterSize:
    """That of new rows if they are weighted, or known, as well as the training rows."""
    fit, base = solution.fit, solution.remedies.fit.base
    own, weighting = base.rows.response == response, fit.weightings[response]
    stds = base.std[own]
    if base.stated.cov is not None:
        stds = np.sqrt(base.stated.cov.diagonal()[own])
    elif stds.size and not stds.any():
        left, rows = fit.stated.lefts[response], base.rows.row[own]
        stds = np.linalg.norm(left.own[rows], axis=1) if left.own[rows].any() else left.std[rows]
    formula = weighting.of_new_rows(fit.curve, response)
    if not stds.any():
        return ScatterSize(np.ones((1, 1)))
    if not formula and np.ptp(stds) <= 1e-12 * stds[0]:
        return ScatterSize(
            stds[:1, None], unit_weight=stds[0] ** -2.0 if weighting.kind == "weights" else 1.0
        )
    along = SizeAlongCurve.through(base.rows.fitted[own][stds > 0], stds[stds > 0])
    return ScatterSize(np.ones((1, 1)), WeightFormula(formula, along) if formula else along)


def _support(solution: Solution, response: int, features: Sequence[str]) -> Support | None:
    rows, terms = solution.observations, solution.fit.curve.binding.terms
    used = rows.row[rows.response == response]
    columns = {
        name: rows.columns[name][used]
        for name in features
        if name in rows.columns and terms[name].shape
    }
    columns = {name: x for name, x in columns.items() if x.size and np.isfinite(x).all()}
    if solution.fit.stated.priors:  # where an input never varied, they set its slope
        columns = {name: x for name, x in columns.items() if np.ptp(x)}
    if not columns:
        return None
    X, levels = as_matrix(list(columns.values())), solution.fit.dependence.levels
    specimens = levels[-1].codes[used] if levels else None
    neighbours = Neighbours.among(X, specimens, {}) if len(X) >= FEWEST_ROWS else None
    return Support(tuple(columns), Ranges.of(X, ()), neighbours)


def _curves(curve: Curve, corrections: Mapping[str, Node]) -> tuple[dict[str, Node], list[Node]]:
    """The model's nodes, and each response's right side.

    Within the equations, a response means its bare curve, and a constant its fitted value.
    """
    equation, nodes = curve.equation, dict(curve.equation.nodes)
    upstream = [equation.upstream_of(left) for left in equation.lefts]
    taken = {*nodes, *equation.inputs, *equation.parameters}
    names = {name: _unused(f"{name}_fitted", taken) for name in corrections}
    for name in equation.responses:
        users = [n for n, own in zip(equation.responses, upstream, strict=True) if name in own]
        # The states of a system see each other without scatter already.
        if len(users) > 1 and not all(_is_state(nodes[user]) for user in users):
            names[name] = _unused(f"{name}_curve", taken)
    for name in [name for name in nodes if name not in corrections] if names else ():
        if any(name in own for own in upstream):
            nodes[names.get(name, name)] = nodes[name].renamed(names)
    for name, correction in corrections.items():
        added = _unused(f"{name}_correction", taken)
        nodes |= {
            added: correction,
            names[name]: FormulaNode(Formula((name, added, functions.ADD))),
        }
    rights = [
        FormulaNode(Formula((names[name],))) if name in names else nodes[name]
        for name in equation.responses
    ]
    return nodes, rights


def _is_state(node: Node) -> bool:
    return bool(node.implicit and node.implicit.variable)


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
