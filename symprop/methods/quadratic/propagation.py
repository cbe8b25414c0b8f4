"""Second order: the exact mean and variance of the quadratic Taylor polynomial.

For y = f + gᵀu + ½·uᵀHu, with uncorrelated u of unit variance and cumulants κ₃ and κ₄,

    mean = f + ½·tr(H)        variance = gᵀg + ½·tr(H²) + κ₃[g, H] + ¼·κ₄[H, H]

First order supplies gᵀg. The third-derivative term in the note to GUM 5.1.2 is left out.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate, leaf_values
from symprop.core.laws import StudentLaw
from symprop.core.source import ALEATORIC, EPISTEMIC, KINDS, Source
from symprop.core.tape import Tape
from symprop.core.terms import Constant, Term, total
from symprop.lazy import cached_property
from symprop.methods.base import TOTAL, Doubt, Method, Propagation
from symprop.methods.linear import FirstOrder
from symprop.methods.linearity.locate import doubt_of_second_order
from symprop.methods.quadratic.cumulants import counts_as_normal
from symprop.methods.quadratic.rows import WithinRows, variables_in_rows
from symprop.methods.quadratic.taylor import (
    MOST_COEFFICIENTS,
    Curvature,
    Taylor,
    TooManyCoefficients,
    beyond_limit,
    require_room,
    with_fits_expanded,
    with_t_as_normal,
    with_unit_variances,
)


@dataclass(frozen=True)
class Quadratic(Method):
    def propagate(self, term: Term) -> SecondOrder:
        return SecondOrder(term, self.engine)


class _Moments(NamedTuple):
    value: Array
    stds: dict[str, Array]
    invalid: Array | None


class SecondOrder(Propagation):
    method = "quadratic"
    remainder_label = "interactions"

    def __init__(self, term: Term, engine: str) -> None:
        super().__init__(term, engine)
        # A t input counts with its scale in one of these, and with its deviation in the other.
        self._by_scale = self._linear = FirstOrder(term, engine)
        leaf_values(Tape([term]), engine)  # routines run, and warn, once: rewritten terms inherit
        if (widened := with_unit_variances(term)) is not term:
            self._linear = FirstOrder(widened, engine)
        self._taylor = Taylor(with_fits_expanded(widened))

    @property
    def required_terms(self) -> list[Term]:
        return [*self._linear.required_terms, *self._taylor.curvatures.values()]

    def _of_kind(self, kind: str) -> dict[Source, None]:
        return dict.fromkeys(source for source in self.sources if kind in (TOTAL, source.kind))

    @cached_property
    def _linear_size(self) -> Array:
        return np.nan_to_num(self._linear.std(TOTAL), posinf=0).reshape(-1)

    @cached_property
    def _expansion(self) -> WithinRows | Curvature:
        if (copies := variables_in_rows(self._taylor)) is not None:
            return WithinRows(self._taylor, copies, self.engine)
        from symprop.methods.quadratic.sums import AcrossRows  # scipy.sparse is slow to import

        return AcrossRows(self._taylor, self.engine, self._linear_size)

    @contextmanager
    def _curvatures(self) -> Iterator[Iterator[Curvature]]:
        """Blocks of rows. A linear term has none."""
        with self._within_limits():
            if self._taylor.is_linear or not self._linear_size.size:
                yield iter(())
            elif isinstance(self._expansion, WithinRows):
                yield self._expansion.curvatures(self._linear_size)
            else:
                yield iter([self._expansion])

    @contextmanager
    def _within_limits(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except TooManyCoefficients:
            raise beyond_limit(
                self.term.node,
                f"its rows' errors meet in more than {MOST_COEFFICIENTS:,} products",
            ) from None

    @cached_property
    def _moments(self) -> _Moments:
        value = np.array(self._linear.value).reshape(-1)
        stds = {kind: np.array(self._linear.std(kind)).reshape(-1) for kind in (TOTAL, *KINDS)}
        unbounded = stds[TOTAL] == np.inf
        epistemic, aleatoric = self._of_kind(EPISTEMIC), self._of_kind(ALEATORIC)
        with self._curvatures() as curvatures:
            for part in curvatures:
                added = {
                    EPISTEMIC: _own_variance(part, epistemic),
                    # A product with an aleatoric error has the mean zero over that error.
                    ALEATORIC: _own_variance(part, aleatoric)
                    + 2 * part.between(epistemic, aleatoric),
                }
                added[TOTAL] = added[EPISTEMIC] + added[ALEATORIC]
                value[part.rows] += np.where(unbounded[part.rows], 0, part.shift)
                for kind, std in stds.items():
                    linear = std[part.rows]
                    variance = np.maximum((linear / part.scale) ** 2 + added[kind], 0)
                    found = np.where(added[kind] == 0, linear, part.scale * np.sqrt(variance))
                    undefined = unbounded[part.rows] & np.isnan(found)
                    std[part.rows] = np.where(undefined, np.inf, found)
        bad = ~np.isfinite(value) | np.isnan(stds[TOTAL])
        for figures in (value, *stds.values()):
            figures[bad] = np.nan
        shape = self.term.shape
        return _Moments(
            value.reshape(shape),
            {kind: std.reshape(shape) for kind, std in stds.items()},
            bad.reshape(shape) if bad.any() else None,
        )

    @property
    def nominal(self) -> Array:
        return self._linear.nominal

    @property
    def value(self) -> Array:
        return self._moments.value

    @property
    def invalid(self) -> Array | None:
        return self._moments.invalid

    def std(self, kind: str) -> Array:
        return self._moments.stds[kind]

    def variance(self, kind: str) -> Array:
        with np.errstate(over="ignore"):
            if kind == TOTAL:
                return np.asarray(self.variance(EPISTEMIC) + self.variance(ALEATORIC))
            return np.asarray(self.std(kind) ** 2)

    def doubt(self) -> Doubt | None:
        if not self.term.uncertain:
            return None
        if self._linear is not self._by_scale:  # the probe takes t as normal
            return SecondOrder(with_t_as_normal(self.term), self.engine).doubt()
        first, std = FirstOrder(self.term, self.engine, screen=True), self.std(TOTAL)
        # Where first order holds and second order stays beside it, that holds too.
        with np.errstate(all="ignore"):
            is_near = (
                np.hypot((self.value - first.value) / 0.12, (std - first.std(TOTAL)) / 0.04) <= std
            )
        if is_near.all() and not first.curvature:
            return None
        rows, known = first.rows_to_probe(), np.isfinite(std)
        rows = None if rows is None else rows[known.reshape(-1)[rows]]
        if not (known if rows is None else rows.size):
            return None
        return doubt_of_second_order(self.term, rows, self.value, self.std(TOTAL))

    def doubt_of_shape(self, kind: str) -> Doubt | None:
        return self._by_scale.doubt_of_shape(kind)

    def _narrowing(self, kind: str) -> Array | float:
        """The scale of the intervals' t distribution, over `std`, which holds t inputs' tails."""
        if self._linear is self._by_scale:
            return 1.0
        with np.errstate(all="ignore"):
            wide, narrow = (
                (linear.std(kind) / self.std(kind)) ** 2
                for linear in (self._linear, self._by_scale)
            )
            # Skew can leave less variance than the linear part alone has.
            return np.asarray(np.sqrt(np.nan_to_num(1 - (wide - narrow) / np.fmax(wide, 1), nan=1)))

    def _score(self, probability: Array, kind: str) -> Array:
        return np.asarray(super()._score(probability, kind) * self._narrowing(kind))

    def _standardised(self, limit: Array) -> Array:
        return np.asarray(super()._standardised(limit) / self._narrowing(TOTAL))

    def dof(self, kind: str) -> Array:
        """Welch–Satterthwaite, with s²·∂(variance)/∂s² as the term of each variance estimate s²."""
        if self._taylor.is_linear:
            return self._by_scale.dof(kind)
        # The aleatoric part also holds products with epistemic errors.
        involved = self._of_kind(EPISTEMIC if kind == EPISTEMIC else TOTAL)
        groups: dict[str, list[Source]] = {}
        for source in involved:
            if source.dof < math.inf:
                groups.setdefault(source.variance_estimate or source.identity, []).append(source)
        if not groups:
            return np.asarray(math.inf)
        std = (self.std(kind) * self._narrowing(kind)).reshape(-1)
        measurable = (std > 0) & (std < np.inf)
        scale = np.where(measurable, std, np.nan)
        counted, inverse = self._of_kind(kind), np.zeros(std.shape)
        parts = self._by_scale.contributions.by_source
        divisor = Constant(scale.reshape(self.term.shape))
        linear = [
            total((part / divisor) ** 2 for s in own if s in counted for part in parts.get(s, []))
            for own in groups.values()
        ]
        shares = [share.reshape(-1) for share in evaluate(linear, self.engine, self.term.shape)]
        dofs = [
            self._dof_of(own[0], divisor, share)
            for own, share in zip(groups.values(), shares, strict=True)
        ]
        with self._curvatures() as curvatures:
            for part in curvatures:
                for own, share, dof in zip(groups.values(), shares, dofs, strict=True):
                    growth = sum(_growth(part, source, counted, involved) for source in own)
                    added = growth * (part.scale / scale[part.rows]) ** 2
                    inverse[part.rows] += (share[part.rows] + added) ** 2 / dof[part.rows]
            return np.where(measurable, 1 / inverse, np.inf).reshape(self.term.shape)

    def _dof_of(self, source: Source, scale: Term, share: Array) -> Array:
        """Several sets of readings in one row pool their degrees of freedom, as at first order."""
        contributions, sets = self._by_scale.contributions, np.ones(share.shape)
        if source in contributions.by_source and contributions.has_own_estimates(source):
            fourth = evaluate(
                [contributions.fourth_powers(source, scale)], self.engine, self.term.shape
            )[0].ravel()
            np.divide(share**2, fourth, out=sets, where=(fourth > 0) & (share > 0))
        return source.dof * sets

    def source_deviations(self) -> dict[Source, float]:
        linear = self._linear.source_deviations(self.invalid)
        std = self.std(TOTAL).reshape(-1)
        usable = np.isfinite(std)
        unit = float(std[usable].max(initial=0)) or 1.0
        variances = {source: (linear[source] / unit) ** 2 for source in self.sources}
        rows = max(int(np.count_nonzero(~np.isnan(std))), 1)
        with self._curvatures() as curvatures:
            for part in curvatures:
                for source in variances:
                    added = _own_variance(part, [source])
                    added = np.where(added == 0, 0, added * (part.scale / unit) ** 2)
                    variances[source] += float(added[usable[part.rows]].sum()) / rows
        return {source: unit * math.sqrt(max(found, 0)) for source, found in variances.items()}

    def row_covariance(self) -> Array:
        covariance = self._linear.row_covariance()
        if not self._taylor.is_linear and covariance.size:
            from symprop.methods.quadratic.sums import AcrossRows

            with self._within_limits():
                require_room(covariance.size)
                part = AcrossRows(self._taylor, self.engine, self._linear_size, every_pair=True)
                added = _own_variance(part, self._of_kind(TOTAL))
                covariance += part.scale[:, None] * added * part.scale
        return self._with_variances(covariance)


def _own_variance(part: Curvature, sources: Collection[Source]) -> Array:
    """What curvature adds to the variance of the mean over all other sources."""
    variance = part.between(sources, sources)
    for source in sources:
        if not counts_as_normal(source):
            variance = variance + sum(part.skew_and_tails(source))
    return variance


def _growth(
    part: Curvature, source: Source, counted: Collection[Source], involved: Collection[Source]
) -> Any:
    """Each term of the added variance, times its degree in this source's variance."""
    if any(isinstance(law, StudentLaw) for law in source.laws):
        return 0.0  # its moments have already spent its degrees of freedom
    if source not in counted:
        return 2 * part.between([source], counted)
    skew, tails = part.skew_and_tails(source)
    return 2 * part.between([source], involved) + 1.5 * skew + 2 * tails
