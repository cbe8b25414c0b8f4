"""The methods of an `Estimate` that ask what would make it surer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from symprop.arrays import as_floats
from symprop.core.formula import functions
from symprop.core.rewriting import transform
from symprop.core.source import Source
from symprop.core.terms import Term, upstream
from symprop.errors import SympropError, collected_warnings
from symprop.joint.share_errors import with_shared_errors
from symprop.methods.adaptive import Mended
from symprop.methods.base import TOTAL, Propagation
from symprop.methods.linear import FirstOrder
from symprop.results.advice import Advice, Narrowing, advise, scale_factors, scaling_rule
from symprop.results.arithmetic import Arithmetic
from symprop.results.checks import propagate_checked
from symprop.results.tolerances import tolerances
from symprop.units.unit import NO_UNIT, split_quantity


class Planning(Arithmetic):
    """The part of `Estimate` that looks ahead: to better inputs, and to more data."""

    def what_if(self, factors: Mapping[str, float]) -> Self:
        """Return the estimate as it would be if some sources were better or worse known.

        Parameters
        ----------
        factors : dict
            From a source's name in the budget to a factor on its standard deviation. 0 makes it
            exact.

        Returns
        -------
        Estimate

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> y = Model("y = a + b", a=Normal(1, 3), b=Normal(2, 8)).propagate()["y"]
        >>> y.what_if({"b": 0.5}).std
        5.0
        """
        return self._scaled(scale_factors(factors, self._propagation.sources))._checked()

    def _scaled(self, factors: Mapping[Source, float]) -> Self:
        root, terms = self._root, dict(self._terms)
        if self._is_deferred:  # the factors belong to the sources as they are once shared
            used = set(upstream([root]))
            joint = with_shared_errors({None: root} | {n: t for n, t in terms.items() if t in used})
            root, terms = joint[None], {name: joint.get(name, t) for name, t in terms.items()}
        new = transform([root, *terms.values()], scaling_rule(factors))
        return replace(self, _root=new[root], _terms={name: new[t] for name, t in terms.items()})

    def _narrowing(self) -> Narrowing:
        return Narrowing(
            self._title, self._propagation, lambda by: self._alike(self._scaled(by)._term)
        )

    def _alike(self, term: Term) -> Propagation:
        """A variant by the same means. With the same draws, sampling error cancels between them."""
        found = self._propagation
        if isinstance(found, Mended):
            return found.alike(term)
        if isinstance(found, FirstOrder):
            return FirstOrder(term, found.engine)
        return replace(self._method, samples=getattr(found, "samples", None)).propagate(term)

    def _for_shares(self) -> Self:
        """Itself, or its logarithm if it is positive and its own variance does not settle."""
        found = self._propagation
        if not (isinstance(found, Mended) and found.unsettled()):
            return self
        if (found.quantile(np.asarray(1e-3), TOTAL) <= 0).any():
            return self
        name = f"ln({self.name}/({self.unit}))" if self.unit else f"ln({self.name})"
        steps = (*self._steps, lambda term: term.through(functions.LOG))
        logarithm = replace(self, name=name, _steps=steps, _unit=None)
        with collected_warnings():  # of the rare draws that are not positive
            logarithm._propagation  # noqa: B018
        return logarithm

    def advice(self) -> Advice:
        """Return what would narrow the result, by how much, and the floor that scatter sets.

        Returns
        -------
        Advice
            It prints as a table, with the most useful action first.
        """
        own = self._for_shares()
        advice = advise(own._narrowing())
        return replace(advice, notes=[*advice.notes, *own._caveats()])

    def tolerances(
        self,
        std: Any,
        *,
        sources: Sequence[str] | str | None = None,
        cost: Mapping[str, float] | None = None,
    ) -> dict[str, float]:
        """Return the loosest uncertainties of some inputs that give this result a wanted one.

        An input's cost grows as 1/factor², as that of averaging more readings does. Of all the
        ways to reach `std`, this is the cheapest.

        Parameters
        ----------
        std : float or pint.Quantity
            The standard uncertainty to reach, in the estimate's unit. Over many rows, it is their
            root mean square. It must exceed the floor that the other sources set.
        sources : list of str, optional
            The lines of the budget that may change. By default, all but those of fitted models.
        cost : dict, optional
            From a source to its cost at today's uncertainty. Any that is left out costs 1.

        Returns
        -------
        dict
            From each source to a factor on its standard deviation, as `what_if` takes. Above 1,
            the input may be less well known than today. One without any effect gets 1.

        Examples
        --------
        >>> from symprop import Model, Normal
        >>> y = Model("y = a + b", a=Normal(1, 4), b=Normal(2, 1)).propagate()["y"]
        >>> factors = y.tolerances(2.5)
        >>> {name: round(factor, 2) for name, factor in factors.items()}
        {'a': 0.56, 'b': 1.12}
        >>> round(y.what_if(factors).std, 6)
        2.5
        """
        magnitude, unit = split_quantity(std)
        target = as_floats(magnitude, "The wanted std")
        if unit:  # an uncertainty is a difference, so 0.5 degC is 0.5 K
            target = unit.difference.to((self._unit or NO_UNIT).difference, "std")(target)
        if target.ndim or not 0 < target < math.inf:
            raise SympropError(
                f"std={std!r:.60} must be one positive number: the standard uncertainty that "
                f"{self.name!r} should have."
            )
        return tolerances(self._narrowing(), float(target), sources, cost)

    def next_experiments(self, candidates: Any, n: int = 1) -> Any:
        """Return the candidates whose measurement would narrow this quantity most.

        An experiment measures the outputs of the fitted models that the quantity depends on, on
        a new specimen. Each is chosen in the light of those before it, to remove the most
        variance: over many rows, the most of their mean variance.

        Parameters
        ----------
        candidates : DataFrame or dict
            A row for each possible experiment, with a column for each feature of the fitted
            models. Other columns are carried along. A row is chosen at most once.
        n : int, default 1
            How many to choose.

        Returns
        -------
        pandas.DataFrame
            Those rows in the order chosen, on the candidates' index. The added column `std_after`
            predicts this quantity's standard uncertainty, scatter included, once that row and
            those above it are measured and the models refitted. Over many rows it is their root
            mean square. For forests and boosting it tends to be optimistic.

        Examples
        --------
        >>> from symprop import fit
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> slope = fit("y = a + b*x", data, {"a": 0, "b": 1}).parameters["b"]
        >>> slope
        b = 1.990(60)
        >>> slope.next_experiments({"x": [0, 3, 4, 8]}, n=2).round(3)
           x  std_after
        3  8      0.034
        0  0      0.029
        """
        from symprop.experiments.plan import next_experiments

        models = dict.fromkeys([self._model, *self._fits.values()])
        return next_experiments(self.name, self._propagation, filter(None, models), candidates, n)

    def _checked(self) -> Self:
        """For a new estimate that the checks of its parent do not cover."""
        if not self._is_deferred:
            self._method, found = propagate_checked({self.name: self._term}, self._method)
            self._propagation = found[self.name]
        return self

    @property
    def _title(self) -> str:
        return f"{self.name} in {self.unit}" if self.unit else self.name

    def _caveats(self) -> list[str]:
        """For tables of variances, which may be read long after the warning."""
        unsettled = self._propagation.unsettled()
        return ["The variance does not settle, so these figures are unreliable."] * bool(unsettled)
