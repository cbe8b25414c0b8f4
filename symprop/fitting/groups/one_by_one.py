"""Groups with priors or uncertain data. Each goes through the one fit, and keeps its sources."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array, public, require_memory
from symprop.core.terms import Constant, Term, total
from symprop.errors import SympropError
from symprop.fitting.groups.result import GroupFits
from symprop.fitting.inference.reporting import deviations_of
from symprop.fitting.inference.solution import Solution
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence
from symprop.fitting.problem.losses import Loss
from symprop.fitting.problem.weighting import Weighting
from symprop.model import Model
from symprop.progress import track
from symprop.results.result import Result


@dataclass(frozen=True, eq=False)
class SeparateErrors:
    """Each group's parameters, as its own fit gave them."""

    fits: list[Result]

    def terms(self, fits: GroupFits) -> dict[str, Term]:
        count = len(self.fits)
        require_memory(
            count**2, f"Joining the parameters of {count:,} groups", "Use .values and .cov."
        )
        rows = [Constant(row) for row in np.eye(count)]
        return {
            name: total(row * fit._terms[name] for row, fit in zip(rows, self.fits, strict=True))
            for name in fits.values
        }


def one_by_one(
    curve: Curve,
    each: list[Weighting],
    dependence: Dependence,
    loss: Loss | None,
    codes: Array,
    labels: Any,
) -> GroupFits:
    import pandas

    names, solved = list(curve.parameters.names), {}
    failed: dict[Hashable, str] = {}
    doubtful: dict[Hashable, str] = {}
    for group, label in enumerate(track(labels.tolist(), "Fitting groups", len(labels))):
        weightings = [replace(w, usable=w.usable & (codes == group)) for w in each]
        try:
            solution = Solution.of(curve, weightings, dependence, loss, str(label))
        except SympropError as error:
            failed[label] = str(error)
            continue
        covariance, doubts = (
            solution.influence.covariance,
            solution.doubts,
        )
        if doubts:
            (doubtful if np.isfinite(covariance.std).all() else failed)[label] = " ".join(doubts)
        if label not in failed:
            result = Model(solution.nodes).propagate(outputs=names, check=False)
            solved[group] = solution.minimum.x, covariance, deviations_of(solution), result
    values, covariances, deviations, results = list(zip(*solved.values(), strict=True)) or [()] * 4
    dofs = np.array([covariance.dof for covariance in covariances])
    squares = np.nan_to_num(np.reshape(deviations, (len(dofs), len(each))), posinf=0) ** 2
    pooled = np.sqrt(dofs @ squares / dofs.sum()) if dofs.sum() else np.full(len(each), np.inf)
    matrices = [c.scale**2 * c.factor @ c.factor.T for c in covariances]
    return GroupFits(
        pandas.DataFrame(np.reshape(values, (-1, len(names))), labels[list(solved)], names),
        public(np.reshape(matrices, (-1, len(names), len(names)))),
        public(pooled.squeeze()),
        float(dofs.sum()),
        failed,
        doubtful,
        _errors=SeparateErrors(list(results)),
        _dofs=np.array([min(result[name].dof for name in names) for result in results]),
        _notes=(),
        _responses=curve.equation.responses,
        _equation=str(curve.equation),
    )
