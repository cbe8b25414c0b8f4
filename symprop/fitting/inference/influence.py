"""How the errors of the data reach a fit's parameters.

To first order each parameter is a weighted sum of the residuals' errors. Those that come from
uncertain inputs stay tied to their own sources, and the scatter's share becomes the fit's source.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.source import Source, new_identity
from symprop.core.terms import Apply, Constant, RowSum, Term, total
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.sandwich import error_parts
from symprop.fitting.inference.covariance import Covariance, parameter_nodes
from symprop.fitting.problem.errors_in_variables import StatedQuantity
from symprop.fitting.solve.penalised_fit import PenalisedFit, State
from symprop.inputs.distributions import skewed
from symprop.linalg import inverse_factor, triangular
from symprop.methods.reweighing import weighed
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.data import Data
from symprop.nodes.values import EstimateNode

# The data informs a constant if it takes this share of its standard uncertainty, in quadrature.
_INFORMS = 1e-3
# A bound this many standard errors away holds back no draw that matters.
_OUT_OF_REACH = 3.0


@dataclass(frozen=True, eq=False)
class Influence:
    """The estimates are the parameters, then the corrections to constants that the data informs."""

    names: tuple[str, ...]
    values: Array
    # The scatter's share of their errors, as one part for each source.
    parts: list[tuple[Covariance, Source]]
    # Each uncertain quantity, with estimates × observations: how its error in each reaches them.
    gains: list[tuple[StatedQuantity, Array]]
    # Of the parameters, from everything together.
    covariance: Covariance

    @classmethod
    def of(
        cls,
        fit: PenalisedFit,
        state: State,
        covariance: Covariance,
        errors: LinearisedFit,
        inflation: float,
        source: Source,
    ) -> Influence:
        """`state` has the weights that gave the values, and `errors` the residuals' covariance.

        `inflation` is the price of a robust loss, and `source` the pattern for the fit's own.
        """
        whitening, count = state.problem.whitening, covariance.factor.shape[1]
        slopes = errors.slopes @ covariance.factor
        informed = _informed_constants(fit, state, slopes)
        # Every estimate is its value less coefficients·weightsᵀ·(the residuals' errors).
        directions = np.column_stack([slopes, *(direction for _, direction in informed.values())])
        whitened = whitening(directions)
        basis = whitened @ inverse_factor(whitened, 1e-10)[0]
        products = whitened.T @ basis
        scale = covariance.scale or 1.0
        coefficients = scale * np.vstack([covariance.factor @ products[:count], products[count:]])
        weights = whitening.transposed(basis) / scale
        penalty = np.zeros((basis.shape[1],) * 2)
        if state.problem.parameters.penalised:  # it counts as a prior, as without effects
            inverse = np.linalg.pinv(products)[:, :count]
            penalty = inverse @ (np.eye(count) - products[:count] @ products[:count].T) @ inverse.T
        parts: list[tuple[Covariance, Source]] = []
        for factor, dof, title in error_parts(errors, weights * inflation, penalty):
            own = replace(source, dof=dof)
            if parts:
                identity, title = new_identity(), f"{source.label.removesuffix(' fit')} {title}"
                own = replace(
                    own, identity=identity, variance_estimate=identity, title=title, lineage=None
                )
            part = replace(
                covariance,
                factor=coefficients @ factor,
                scale=1.0,
                undetermined=np.pad(covariance.undetermined, ((0, len(informed)), (0, 0))),
                steps=np.pad(covariance.steps * scale, (0, len(informed)), constant_values=1),
            )
            if factor.size or (covariance.inseparable.any() and not parts):
                parts.append((part, own))
        stated = errors.base.stated
        gains = [
            (one, -coefficients @ weights.T * slope) for one, slope in _slopes_by_stated(fit, state)
        ]
        own_rows, shared = stated.loadings(fit.rows.row, fit.curve.size, weights @ coefficients.T)
        whole = np.vstack([*own_rows.swapaxes(0, 1), shared, *(part.factor.T for part, _ in parts)])
        factor = triangular(whole[:, : len(state.x)]).T
        return cls(
            (*fit.curve.parameters.names, *(f"{name}_correction" for name in informed)),
            np.array([*state.x, *(shift for shift, _ in informed.values())]),
            parts,
            gains if stated.own.size or stated.shared.size else [],
            replace(covariance, factor=factor, scale=1.0) if factor.size else covariance,
        )

    def nodes(self, fit: PenalisedFit, skews: Array) -> dict[str, Node]:
        """Return a node for each estimate."""
        names, stds, parameters = self.names, self.covariance.std, fit.curve.parameters
        with np.errstate(all="ignore"):
            rates = np.nan_to_num(skews / stds)
            # In terms of the error before it is skewed.
            ends = np.array([parameters.low, parameters.high]) - self.values[: len(stds)]
            ends = np.where(rates != 0, np.log1p(rates * ends) / rates, ends)
        is_near = (abs(ends) < _OUT_OF_REACH * stds) & np.isfinite(stds).all()
        skews, rates = (np.pad(each, (0, len(names) - len(stds))) for each in (skews, rates))
        if len(self.parts) == 1 and not (self.gains or is_near.any()):
            return dict(parameter_nodes(names, self.values, skews, *self.parts[0]))
        inputs = [parameter_nodes(names, self.values, 0 * skews, *part) for part in self.parts]
        bound = [Model(nodes)._bind(Data(None, copy=False), None).terms for nodes in inputs]
        errors = []
        for index, (name, value) in enumerate(zip(names, self.values.tolist(), strict=True)):
            through = [_through(fit, one, gains[index], name) for one, gains in self.gains]
            errors.append(total([*(terms[name] - value for terms in bound), *through]))
        priors = fit.stated.priors.items()
        discrepancies = [errors[names.index(n)] - (p.term - float(p.value[0])) for n, p in priors]
        errors = [weighed(error, [*discrepancies, *errors[len(stds) :]]) for error in errors]
        for side, index in zip(*np.nonzero(is_near), strict=True):
            errors[: len(stds)] = self._reflected(errors, index, ends[side, index], 2 * side - 1)
        nodes: dict[str, Node] = {}
        for name, value, error, rate in zip(names, self.values, errors, rates, strict=True):
            term = Constant(value, name) + (skewed(error, rate) if rate else error)
            nodes[name] = EstimateNode(Apply(functions.IDENTITY, (term,), name), carried=True)
        return nodes

    def _reflected(self, errors: list[Term], index: int, end: float, side: int) -> list[Term]:
        """A draw beyond a bound is reflected at it, and the others follow it along the valley."""
        stds = self.covariance.std
        # Just beyond the value, so that a parameter at its bound keeps its slope.
        end = side * max(side * end, 1e-9 * stds[index])
        excess = (errors[index] - end).through(
            functions.MAXIMUM if side > 0 else functions.MINIMUM, 0
        )
        slopes = self.covariance.correlation[index] * stds / stds[index]
        return [error - excess * (2 * slope) for error, slope in zip(errors, slopes, strict=False)]


def _slopes_by_stated(fit: PenalisedFit, state: State) -> list[tuple[StatedQuantity, Array]]:
    """Each uncertain quantity, with the residuals' derivatives by it, the priors' included."""
    stated, count = fit.stated, len(fit.rows.row)
    slopes = [*state.slopes, *(-1.0 * (fit.rows.response == response) for response in stated.lefts)]
    slopes = [np.pad(slope, (0, len(stated.priors))) for slope in slopes]
    slopes += list(-np.eye(len(stated.priors), count + len(stated.priors), count))
    return list(zip(stated.every, slopes, strict=True))


def _through(fit: PenalisedFit, quantity: StatedQuantity, gains: Array, name: str) -> Term:
    """The sum over the observations of gain × the quantity's error."""
    if quantity.is_scalar:
        return (quantity.term - float(quantity.value[0])) * float(gains.sum())
    rows, shape = fit.rows.row, fit.curve.shape
    by_row = np.bincount(rows, gains[: len(rows)], fit.curve.size)
    error = (quantity.term - Constant(quantity.value.reshape(shape))) * Constant(
        by_row.reshape(shape)
    )
    used = np.unique(rows)
    return RowSum(error, used[np.isfinite(quantity.value[used])], 1.0, name)


def _informed_constants(
    fit: PenalisedFit, state: State, slopes: Array
) -> dict[str, tuple[float, Array]]:
    """By name, each one's shift, and the pattern in the residuals by which the data reveals it.

    A constant that a parameter can make up for, such as a common scale, leaves no pattern.
    """
    whitening, stated, informed = state.problem.whitening, state.base.stated, {}
    for input_, shift in zip(fit.stated.inputs, state.shifts, strict=True):
        if input_.is_scalar and (name := fit.curve.name_of(input_.term)):
            pattern = np.vstack([stated.shared, stated.priors]) @ input_.shared[0]
            pattern -= slopes @ (whitening(slopes).T @ whitening(pattern))
            if np.linalg.norm(whitening(pattern)) > _INFORMS * input_.std[0]:
                informed[name] = float(shift[0]), pattern
    return informed
