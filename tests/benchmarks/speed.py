"""Every speed target, as Markdown: python -m tests.benchmarks.speed [part ...]"""

import argparse
from importlib.util import find_spec

from tests.benchmarks import arrays, estimators, fit_groups, formulas, growth, scalars, screening
from tests.benchmarks.timing import hardware, print_header, print_row

COMPARISONS = {
    "arrhenius": formulas.arrhenius,
    "jax": formulas.against_jax,
    "formulas": formulas.real_formulas,
    "libraries": formulas.other_libraries,
    "forest": estimators.forest,
    "linear": estimators.linear_model,
    "montecarlo": scalars.monte_carlo,
    "screening": screening.on_threads(lambda: screening.many_rows(screening.JOBS[:1])),
    "kink": screening.on_threads(lambda: screening.many_rows(screening.JOBS[1:2])),
    "ten": screening.on_threads(lambda: screening.many_rows(screening.JOBS[2:])),
    "number": screening.on_threads(screening.one_number),
    "table": screening.on_threads(screening.table),
    "chain": scalars.chain,
    "arrays": arrays.against_peers,
    "process": scalars.new_process,
}
TABLES = {"growth": growth.main, "groups": fit_groups.main}


def main():
    known = [*COMPARISONS, *TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(known)} (default: all)")
    parts = parser.parse_args().parts or known
    if unknown := set(parts).difference(known):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(known)}.")

    print(hardware())
    if not find_spec("ml_uncertainty"):
        print("ml-uncertainty is not installed, so its rows are left out.")
    if compared := [COMPARISONS[part] for part in parts if part in COMPARISONS]:
        print_header("Work", "Peer", "symprop", "Peer's time", "Ratio", "At most")
    for comparisons in compared:
        for comparison in comparisons():
            print_row(comparison.cells())
    for part in parts:
        if part in TABLES:
            print()
            TABLES[part]()


if __name__ == "__main__":
    main()
