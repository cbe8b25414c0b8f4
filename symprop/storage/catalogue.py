"""Finding a record, by importing the modules that register them."""

import importlib

from symprop.records import REGISTRY, Record

# Cheapest first, so that a file of formulas never waits for the adapters to be imported. None
# may need a training library, since files open without one.
_MODULES = (
    "storage.model_records",
    "storage.estimate_records",
    "storage.fit_records",
    "nodes.complex_input",
    "nodes.rate",
    "nodes.solve",
    "nodes.table",
    "storage.solver_records",
    "storage.pipeline_records",
    "storage.estimator_records",
    "adapters.errors.held_out",
    "adapters.errors.scatter_pattern",
    "adapters.errors.varying",
    "adapters.gaussian.process",
    "adapters.means.dense",
    "adapters.means.functions",
    "adapters.means.regressor",
    "adapters.means.trees",
    "adapters.reference.field",
)


def find_record(key: str | type) -> Record | None:
    """Return the record with this name, or of this class. None if there is none."""
    for module in _MODULES:
        if key in REGISTRY:
            break
        importlib.import_module(f"symprop.{module}")
    return REGISTRY.get(key)


def all_records() -> list[Record]:
    """Return the record of everything that a file can hold."""
    for module in _MODULES:
        importlib.import_module(f"symprop.{module}")
    return [record for key, record in REGISTRY.items() if isinstance(key, str)]
