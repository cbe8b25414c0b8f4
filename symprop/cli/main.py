"""The arguments of `symprop`, and its exit."""

import argparse
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextvars import copy_context

from symprop.errors import SympropError, collected_warnings, printable
from symprop.methods import METHODS

_VALUES = "such as x=1.23(4), 'T=25+-0.5 degC' or A=1e13+-5%%"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="symprop", description="Propagate uncertainty through formulas and fitted models."
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, action: str, text: str) -> argparse.ArgumentParser:
        # An abbreviation that works today would break when a flag is added.
        own = subcommands.add_parser(name, help=text, description=text, allow_abbrev=False)
        own.set_defaults(action=action)
        return own

    evaluate = add("eval", "commands:evaluate", "Print a formula's result and its budget.")
    evaluate.add_argument("definitions", nargs="+", help=f"equations, and values {_VALUES}")

    run = add("run", "commands:run", "Run a model on the rows of a table, and write CSV.")
    run.add_argument("model", help="a saved model, a hand-written .toml file, or an equation")
    run.add_argument("definitions", nargs="*", help=f"further equations, and new values {_VALUES}")
    run.add_argument("--output", metavar="FILE", help="write here, not to standard output")
    run.add_argument("--inverse", metavar="NAME", help="read a saved fit backwards, for this input")
    run.add_argument(
        "--readings", type=int, default=1, help="with --inverse: readings in each mean"
    )
    run.add_argument("--response", metavar="NAME", help="with --inverse: which one was observed")
    run.add_argument("--groups", metavar="COLUMN", help="rows with one label share a fit's scatter")
    run.add_argument("--budget", action="store_true", help="print the budget instead of CSV")
    _add_list(run, "--uncertainty", "X=COLUMN", "X's standard uncertainty (default: u_X or X_std)")

    fit = add("fit", "fitting:fit_data", "Fit a formula to a table by least squares.")
    fit.add_argument("definitions", nargs="+", help="the equations, and constants such as R=8.314")
    _add_list(
        fit, "--start", "NAME=NUMBER", "the parameters and their first guesses", required=True
    )
    for flag, text in [
        ("--sigma", "the left side's standard uncertainty"),
        ("--weights", "relative weights"),
    ]:
        text = f"{text}: a column or a formula, or RESPONSE=FORMULA once for each"
        fit.add_argument(flag, action="append", default=[], help=text)
    _add_list(fit, "--uncertainty", "X=COLUMN", "the standard uncertainty of an input X")
    fit.add_argument("--cov", metavar="FILE", help="the response's covariance matrix, as text")
    fit.add_argument("--groups", metavar="COLUMN", help="rows with one label share some scatter")
    _add_list(fit, "--random", "NAME", "the parameters that differ between the groups")
    _add_list(fit, "--features", "COLUMN", "learn those parameters' means from these columns")
    fit.add_argument("--autocorrelation", metavar="COLUMN", help="the scatter drifts along this")
    _add_list(fit, "--prior", "NAME=VALUE", "what was known of parameters, as in k=0.05+-0.01")
    _add_list(fit, "--bounds", "NAME=LOW:HIGH", "limits of parameters; an end may be empty")
    _add_list(fit, "--by", "COLUMN", "fit the rows of each label apart")
    _add_list(fit, "--shared", "NAME", "with --by, the parameters common to all labels")
    fit.add_argument("--no-check", action="store_true", help="do not test the residuals")
    fit.add_argument("--output", metavar="FILE", help="CSV of the residuals, or of --by's fits")
    fit.add_argument("--loss", default="linear", help="linear, huber, soft_l1, cauchy or arctan")
    fit.add_argument("--save", metavar="FILE", help="save the fitted model")

    for own in (run, fit):
        own.add_argument("--data", metavar="FILE", required=own is fit, help="CSV, .xlsx, or -")
        own.add_argument("--sheet", metavar="NAME", help="of a workbook, by name or number")
        own.add_argument("--rows", metavar="FIRST:LAST", help="the table's lines, with its header")
        own.add_argument("--encoding", help="of a text table, such as cp1252 (default: UTF-8)")
        _add_list(own, "--columns", "TITLE", "the titles, in place of any header")
        _add_list(own, "--missing", "TEXT", "cells that stand for a missing value, such as BDL")
        own.add_argument(
            "--decimal", choices=[".", ","], metavar="MARK", help="where it is unclear"
        )
    for own in (evaluate, run):
        _add_list(own, "--aleatoric", "NAME", "these inputs' uncertainty is scatter")
        _add_list(own, "--unit", "NAME=UNIT", "the unit of a result or of a column")
        own.add_argument("--outputs", nargs="+", metavar="NAME", help="the nodes to show")
        own.add_argument("--certificate", action="store_true", help="print the budget with U")
        own.add_argument(
            "--k", type=float, help="a certificate's coverage factor (default: by level)"
        )
        own.add_argument(
            "--limits", metavar="LOW:HIGH", help="a tolerance, which each point passes or fails"
        )
        own.add_argument(
            "--probability",
            action="append",
            default=[],
            metavar="CONDITION",
            help="also give its chance, as of 'y > 0.9 and cost < 5'",
        )
        own.add_argument("--samples", type=float, help="for Monte Carlo (default: until stable)")
        own.add_argument("--seed", type=int, default=0, help="for Monte Carlo")
    for own in (evaluate, run, fit):
        own.add_argument(
            "--method",
            choices=METHODS,
            type=str.lower,
            help="(default: linear where it holds, else montecarlo)",
        )
        own.add_argument("--level", type=float, default=0.95, help="of intervals (default: 0.95)")
        own.add_argument("--json", action="store_true", help="write JSON instead")
        own.add_argument("--report", metavar="FILE", help="also write an HTML page")
        own.add_argument("--title", help="of that page")
    return parser


def _add_list(
    parser: argparse.ArgumentParser, flag: str, item: str, text: str, required: bool = False
) -> None:
    parser.add_argument(
        flag, nargs="+", action="extend", default=[], metavar=item, help=text, required=required
    )


def _with_limits_joined(arguments: Sequence[str]) -> list[str]:
    """argparse would take -0.1:0.1 for a flag. The two ends may also be two arguments."""
    joined = list(arguments)
    if "--limits" in joined[:-1]:
        at = joined.index("--limits")
        end = at + (2 if ":" in joined[at + 1] else 3)
        joined[at:end] = [f"--limits={':'.join(joined[at + 1 : end])}"]
    return joined


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(
        _with_limits_joined(sys.argv[1:] if arguments is None else arguments)
    )
    if unknown := [argument for argument in rest if argument.startswith("-")]:
        parser.error(f"unrecognized arguments: {printable(' '.join(unknown))}")
    options.definitions += rest  # those that follow a flag
    # Only now, so that help and a mistake in the arguments need not wait for the libraries.
    from symprop.cli.messages import distinct_warnings, in_shell_terms
    from symprop.results.figures import require_level

    action = pkgutil.resolve_name(f"symprop.cli.{options.action}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    problem = None
    with collected_warnings() as cautions:
        try:
            require_level(options.level)
            copy_context().run(action, options, cautions)  # a table sets file_lines
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except KeyboardInterrupt:
            return 130
        except SympropError as error:
            problem = in_shell_terms(error)
        except OSError as error:
            problem = printable(f"{error.filename or 'output'}: {error.strerror}. Check the path.")
    for message in distinct_warnings(cautions):
        print(f"symprop: warning: {message}", file=sys.stderr)
    if problem:
        print(f"symprop: error: {problem}", file=sys.stderr)
    return int(bool(problem))
