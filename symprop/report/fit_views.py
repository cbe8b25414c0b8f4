"""A fitted formula's summary and residuals, for notebooks and the report."""

from __future__ import annotations

from symprop.fitted.fit import Fit
from symprop.fitting.inference.details import FormulaDetails
from symprop.model import Model
from symprop.report.canvas import image_html


def fit_html(model: Model | None, level: float = 0.95) -> list[str]:
    """The table and the plot. There are none unless the model came from `fit`."""
    if not (isinstance(model, Fit) and isinstance(model._details, FormulaDetails)):
        return []
    description = "The plot of the data, the fitted curve and the residuals"
    plot = image_html(description, lambda ax: model.plot_fit(level=level, ax=ax))
    return [model.summary(level)._repr_html_(), plot]
