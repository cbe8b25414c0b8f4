"""Notes, warnings and errors, in the terms of the shell."""

import shlex
import sys

from symprop.errors import DomainWarning, SympropError, SympropWarning, printable
from symprop.units.unit import MissingUnit


def note(message: str) -> None:
    print(f"symprop: note: {printable(message)}.", file=sys.stderr)


def in_shell_terms(problem: SympropError | SympropWarning) -> str:
    """The finding, with flags in place of the library's offer of other methods."""
    if isinstance(problem, MissingUnit):
        return (
            f"{problem.finding} Put it in the header, or declare it with --unit or under [units]. "
            f"A pure number has the unit 1: pass --unit {shlex.quote(f'{problem.name}=1')}."
        )
    flags = " or ".join(f"--method {method}" for method in problem.methods)
    return f"{problem.finding} Use {flags}." if flags else problem.finding


def distinct_warnings(cautions: list[SympropWarning]) -> list[str]:
    """Without the general warning of rows that have no result, where another gives their cause."""
    bad_rows = [own for own in cautions if isinstance(own, DomainWarning)]
    explained = {count for own in bad_rows if not own.examples for count in own.counts.values()}
    repeats = [own for own in bad_rows if own.examples and {*own.counts.values()} <= explained]
    return list(dict.fromkeys(in_shell_terms(own) for own in cautions if own not in repeats))
