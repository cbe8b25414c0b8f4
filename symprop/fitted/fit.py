"""`Fit`: a model that was fitted to data, by least squares or by scikit-learn."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from symprop.arrays import Array, Numbers
from symprop.core.terms import Term
from symprop.errors import SympropError, collected_warnings
from symprop.fitted.cross_validation import Refit, cross_validate
from symprop.fitted.detection import detection_limits
from symprop.fitted.inverse import InverseNode, inverse
from symprop.fitted.learned import LearnedNode
from symprop.fitted.model import FittedNode, models_in
from symprop.fitted.observations import Observations
from symprop.fitted.scatter_size import ScatterSetting
from symprop.fitted.specimen import SpecimenNode
from symprop.fitted.summary import SpreadRow, Summary
from symprop.methods.adaptive import Adaptive
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data, with_column_names
from symprop.results.coverage import Coverage
from symprop.results.estimate import Estimate
from symprop.results.figures import require_level
from symprop.results.result import Result


class NotApplicable(SympropError, AttributeError):
    """A figure that this kind of fit does not have."""


class FitDetails(ABC):
    """What one kind of fit knows besides its nodes. Immutable, and made of plain data."""

    @abstractmethod
    def summary(self, level: float) -> Summary: ...

    @abstractmethod
    def renamed(self, mapping: Mapping[str, str]) -> FitDetails: ...

    @abstractmethod
    def sigma(self) -> Numbers: ...

    @abstractmethod
    def dof(self) -> Numbers: ...

    @abstractmethod
    def parameters(self) -> tuple[dict[str, Term], Sequence[str]]:
        """Return their terms, and the names of those to compute at once."""

    @abstractmethod
    def observations(self) -> Observations: ...

    def spread(self) -> tuple[SpreadRow, ...]:
        return ()

    def specimens(self) -> Array | None:
        """Return each row's specimen, if those have parameters of their own."""
        return None

    def out_of_bag(self) -> Result:
        raise NotApplicable("Only forests and bagged trees have out-of-bag predictions.")

    def profile_intervals(self, level: float) -> dict[str, tuple[float, float]]:
        raise NotApplicable("Only symprop.fit gives profile intervals. See .summary() instead.")


class Fit(Model):
    """A fitted model, from `fit` or `from_sklearn`. It composes like any other `Model`.

    Its outputs are new observations. Their epistemic uncertainty is that of the fitted curve,
    and their aleatoric uncertainty is the scatter about it.

    Examples
    --------
    >>> from symprop import fit
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
    >>> line = fit("y = a + b*x", data, {"a": 0, "b": 1})
    >>> print(line.propagate({"x": 3})["y"])
    6.02(21)
    >>> round(line.sigma, 3), line.dof
    (0.189, 3)
    """

    _details: FitDetails
    _is_fitted = True
    _refit: Refit | None = None
    # The present name of each name that `_refit` knows by another.
    _renamings: Mapping[str, str] = {}

    @classmethod
    def _of(cls, nodes: dict[str, Node], details: FitDetails) -> Self:
        fitted = cls(nodes)
        fitted._details = details
        return fitted

    def summary(self, level: float = 0.95) -> Summary:
        """Return the parameters with errors and intervals, the method, and any doubts.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability of the intervals.

        Returns
        -------
        Summary
            It prints as a table. Its ``.figures`` has numbers such as "AIC" by name.
        """
        require_level(level)
        return self._details.summary(level)

    @property
    def parameters(self) -> Result:
        """The fitted parameters, as estimates by name.

        In another model they stay correlated with each other, with the fit's predictions, and
        with any uncertain data. They also serve as the `prior` of a later fit.
        """
        terms, outputs = self._details.parameters()
        declared = self._declared.items()
        units = {name: own.unit for name, own in declared if own.unit and name in terms}
        fits: dict[Node, Model] = {
            n: self for n in self._nodes.values() if isinstance(n, FittedNode)
        }
        with collected_warnings():  # the fit has already named what it cannot estimate
            return Result(terms, outputs, Adaptive(), units=units, fits=fits)

    @property
    def sigma(self) -> Numbers:
        """The residual standard deviation: a float for one output, otherwise an array.

        With weights it is that of weight 1, and with groups that within a group.
        """
        return self._details.sigma()

    @property
    def dof(self) -> Numbers:
        """The residual degrees of freedom."""
        return self._details.dof()

    @property
    def spread(self) -> Any:
        """A pandas frame of the standard deviations between groups, and last of the rows' own.

        Its columns are `level` (the label's column, or "row"), `name`, `std`, and the 95% limits
        `low` and `high`. Correlations are in the summary.
        """
        import pandas

        if not (rows := self._details.spread()):
            raise NotApplicable("This model holds no spreads, which symprop.fit gives. See .sigma.")
        return pandas.DataFrame(rows)

    @property
    def residuals(self) -> Any:
        """A pandas frame with a row for each training observation, on the data's index.

        It has the inputs, then `observed`, `fitted` and their difference `residual`, on the scale
        of the left side. `standardised` is the residual with the weights and any correlation
        taken out, so that it should look like independent noise of variance 1. An estimator's
        rows keep what their group shares. With several responses, `response` names each row's.
        """
        return self._details.observations().to_frame()

    def out_of_bag(self) -> Result:
        """Return a forest's training rows, each predicted by the trees that never saw it."""
        return self._details.out_of_bag()

    def cross_validate(self, folds: int = 5, *, groups: Any = None) -> Coverage:
        """Refit without each fold of the specimens, and count how often the intervals hold them.

        Parameters
        ----------
        folds : int, default 5
            How many folds. They are shuffled by a fixed seed.
        groups : str, list of str or array, optional
            Columns or labels of wider groups to leave out whole, such as families of specimens.

        Returns
        -------
        Coverage
            With the ``rmse`` and the interval ``score``. Several outputs are counted together.

        Examples
        --------
        >>> from symprop import fit
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> round(fit("y = a + b*x", data, {"a": 0, "b": 1}).cross_validate().rmse, 2)
        0.23
        """
        if self._refit is None:
            raise NotApplicable(
                "This model cannot be refitted: it is a classifier, or it was saved or pickled. "
                "Predict a holdout, and pass its observations to the result's .coverage()."
            )
        return cross_validate(self, self._refit, folds, groups)

    def novel(self, data: Any) -> Numbers:
        """Return one flag for each row, which is True if it lies far from the training rows.

        A row is novel if a feature is well outside its range, or if the row is farther from its
        nearest training rows than 99% of those are from theirs. So is a row without a result.

        Parameters
        ----------
        data : DataFrame or dict
            The rows' features, as for `propagate`.
        """
        flags = np.zeros((), dtype=bool)
        with collected_warnings():
            data = with_column_names(data, self._nodes.values(), self._undefined)
            binding = self._bind(Data(data, copy=False), None)
            for _, is_far in novel_rows(self._nodes, binding):
                flags = flags | is_far
        return np.asarray(flags)[()]

    def profile_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return profile-likelihood intervals, for parameters whose errors are lopsided.

        Parameters
        ----------
        level : float, default 0.95
            The coverage probability.

        Returns
        -------
        dict
            ``(low, high)`` by name. An end stops at a bound, and is infinite where the data
            sets no limit.
        """
        require_level(level)
        return self._details.profile_intervals(level)

    def inverse(
        self,
        name: str,
        observed: Any,
        *,
        readings: int = 1,
        data: Any = None,
        response: str | None = None,
    ) -> Estimate:
        """Read the curve backwards: return the input at which it gives an observed response.

        Parameters
        ----------
        name : str
            The input that is sought. The curve must be monotonic in it.
        observed : float, array, distribution or Estimate
            The new reading of the response, or one for each sample. An uncertain one replaces
            the fit's scatter.
        readings : int, default 1
            How many new readings each value is the mean of.
        data : dict or DataFrame, optional
            The curve's other inputs.
        response : str, optional
            Which response was observed, if the fit has several.

        Returns
        -------
        Estimate
            With the errors of the curve and of the reading, and the fit's degrees of freedom. Its
            interval inverts the prediction band, so it may be lopsided, or open at one end.

        Raises
        ------
        SympropError
            If the curve never reaches the reading, or reaches it twice. Among good readings,
            such a one is a row without a result, with a `DomainWarning`.

        Examples
        --------
        >>> from symprop import fit
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> x = fit("y = a + b*x", data, {"a": 0, "b": 1}).inverse("x", 7)
        >>> [round(end, 3) for end in x.interval()]
        [3.161, 3.833]
        """
        return inverse(self, self._details.observations(), name, observed, readings, data, response)

    def detection_limits(
        self, name: str, *, alpha: float = 0.05, beta: float = 0.05, readings: int = 1
    ) -> dict[str, float]:
        """Return how little of an input the calibration can detect and quantify (ISO 11843).

        Parameters
        ----------
        name : str
            The input, such as a concentration. It is 0 in a blank.
        alpha, beta : float, default 0.05
            The chances of a false detection in a blank, and of a miss at the detection limit.
        readings : int, default 1
            How many readings of a sample are averaged.

        Returns
        -------
        dict
            Values of `name`. At "critical", the curve reaches the blank's one-sided limit. At
            "detection", the prediction band's one-sided limit reaches that response. At
            "quantification", the two-sided interval at `alpha` is ± a third. A limit that is
            never reached is infinite.
        """
        return detection_limits(self, self._details.observations(), name, alpha, beta, readings)

    def _backwards(self, name: str, readings: int, response: str | None) -> Model:
        """The same as a model, whose data holds the response."""
        return InverseNode.model(self, self._details.observations(), name, readings, response)

    def plot_fit(self, x: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """Draw the data with the curve and its bands, above the standardised residuals.

        With random parameters, a thin line joins the fitted values of each specimen.

        Parameters
        ----------
        x : str, optional
            The input to draw against. By default it is the only one that varies. If several do,
            the fitted values take its place.
        level : float, default 0.95
            The coverage probability of the bands.
        ax : matplotlib Axes, optional
            Where to draw. It gives up its lowest quarter to the residuals.

        Returns
        -------
        matplotlib Axes
            Those of the data. The residuals' are the last of ``ax.figure.axes``.
        """
        from symprop.report.fit_plot import plot_fit

        require_level(level)
        return plot_fit(self, self._details, x, level, ax)

    def with_scatter(
        self, std: Any = None, weight: Any = None, per_row: bool | None = None
    ) -> Self:
        """Return a copy in which new rows have another scatter.

        Parameters
        ----------
        std : float or str, optional
            Their standard deviation, in place of all the fitted scatter. In a formula, the
            output's name means the curve. 0 gives the bare curve.
        weight : float or str, optional
            Their weight, which divides the fitted variance.
        per_row : bool, optional
            True gives each row its own scatter, and False gives all rows the same one. By
            default each specimen has its own.

        Examples
        --------
        >>> from symprop import fit
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
        >>> line = fit("y = a + b*x", data, {"a": 0, "b": 1})
        >>> print(line.with_scatter(std=0).propagate({"x": 3})["y"])
        6.020(84)
        """
        setting = ScatterSetting.of(std, weight, per_row)
        scattered = {
            name: replace(node, setting=setting)
            for name, node in self._nodes.items()
            if isinstance(node, FittedNode | SpecimenNode)
        }
        return self._with_nodes(self._nodes | scattered)

    def rename(self, mapping: Mapping[str, str]) -> Self:
        """Return a copy with other names and the same sources. Its summary follows.

        Parameters
        ----------
        mapping : dict
            From a present name, of a node or an input, to its new one.

        Returns
        -------
        Fit
        """
        renamed = super().rename(mapping)
        renamed._details = self._details.renamed(mapping)
        earlier = {name: mapping.get(now, now) for name, now in self._renamings.items()}
        fresh = {name: now for name, now in mapping.items() if name not in self._renamings.values()}
        renamed._renamings = fresh | earlier
        return renamed


def novel_rows(nodes: Mapping[str, Node], binding: Binding) -> Iterator[tuple[str, Array]]:
    """Yield each model's name with its flags. A model whose parameters are learned comes twice."""
    for model in models_in(nodes.values()):
        binding.require(model.outputs[:1])
        with binding.reading_for(model.outputs[0]):
            flags = model.novel(binding)
        yield model.mean.name, flags
    for name, node in nodes.items():
        if isinstance(node, LearnedNode) and not node.output:
            with binding.reading_for(name):
                flags = node.support.novel_at(node.feature_terms(binding))
            yield node.source.subjects[0], flags
