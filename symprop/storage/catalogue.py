"""Finding a record, by importing the modules that may register it."""

import contextlib
import importlib
import pkgutil
from collections.abc import Iterator

from symprop.records import REGISTRY, Record

# Cheapest first, so that a file of formulas never waits for the adapters to be imported.
_SEARCHED = (
    "symprop.storage.model_records",
    "symprop.storage.fit_records",
    "symprop.inputs",
    "symprop.nodes",
    "symprop.fitting",
    "symprop.storage.estimator_records",
    "symprop.adapters",
)


def find_record(key: str | type) -> Record | None:
    """Return the record with this name, or of this class. None if there is none."""
    if key not in REGISTRY:
        for _ in _imported_in_turn():
            if key in REGISTRY:
                break
    return REGISTRY.get(key)


def all_records() -> list[Record]:
    """Return the record of everything that a file can hold."""
    list(_imported_in_turn())
    return [record for key, record in REGISTRY.items() if isinstance(key, str)]


def _imported_in_turn() -> Iterator[None]:
    for name in _SEARCHED:
        folders = getattr(importlib.import_module(name), "__path__", [])
        yield
        for module in pkgutil.walk_packages(folders, f"{name}."):
            # A module that needs a training library holds no record: files open without one.
            with contextlib.suppress(ImportError):
                importlib.import_module(module.name)
            yield
