"""A fitted formula's summary and residuals, for notebooks and the report."""

from __future__ import annotations

from symprop.fitting.details import ObservedFit
from symprop.fitting.fitted import Fit
from symprop.model import Model
from symprop.report.canvas import image_html
from symprop.results.views import view


def fit_html(model: Model | None, level: float = 0.95) -> list[str]:
    """The table and the plot. There are none unless the model came from `fit`."""
    if not (isinstance(model, Fit) and isinstance(view(model).details, ObservedFit)):
        return []
    description = "The plot of the data, the fitted curve and the residuals"
    plot = image_html(description, lambda ax: model.plot_fit(level=level, ax=ax))
    return [model.summary(level)._repr_html_(), plot]
