"""Joint errors of models that were trained on the same rows."""

from symprop.graph.terms import Term


def with_joint_errors(terms: dict[str, Term]) -> dict[str, Term]:
    return terms
