"""Optional dependencies."""

import importlib
from typing import Any

from symprop.errors import SympropError


class MissingExtra(SympropError, ImportError):
    """An optional dependency is not installed."""


def require_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtra(
            f"This needs {module.partition('.')[0]}, which is not installed. "
            f'In a checkout of symprop, run: pip install ".[{extra}]"'
        ) from None
