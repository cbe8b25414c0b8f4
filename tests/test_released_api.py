"""What a released manual offers stays: its names, arguments, defaults and flags.

`released_api.json` holds the interface of release 0.1.0. A release may add to it, but must never
edit it. New arguments need a default, and come after the positional ones.
"""

import inspect
import json
from pathlib import Path

import pytest

from symprop.cli.main import _parser
from tests.public_objects import public_objects

RELEASED = json.loads((Path(__file__).parent / "released_api.json").read_text())
EMPTY = inspect.Parameter.empty
# docs/upgrading.md gives the step for each.
NEW_DEFAULTS = {"method"}


def parameters_of(function):
    """Each one's name, kind, and default as text."""
    return [
        [one.name, one.kind.name, None if one.default is EMPTY else repr(one.default)]
        for one in inspect.signature(function).parameters.values()
    ]


def breaks(released, present):
    """Why a call that suits the `released` parameters may no longer mean the same."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(present)}
    kinds = {kind for _, kind, _ in present}
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR"):
            yield from [f"*{name} is gone"] * (kind not in kinds)
        elif name not in now:
            yield f"{name} is gone"
        else:
            new_place, new_kind, new_default = now[name]
            if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
                yield f"{name} is now {new_kind}"
            elif kind != "KEYWORD_ONLY" and new_place != place:
                yield f"{name} has moved"
            if default is not None and new_default != default and name not in NEW_DEFAULTS:
                yield f"{name} has a new default"
    old = {name for name, _, _ in released}
    for name, kind, default in present:
        if name not in old and default is None and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def flags():
    """For each command and flag: how many values it takes, its default and choices, if required."""
    commands = _parser()._subparsers._group_actions[0].choices
    return {
        f"{command} {flag}": [one.nargs, one.default, list(one.choices or ()), one.required]
        for command, parser in commands.items()
        for one in parser._actions
        for flag in one.option_strings or [one.dest]
    }


@pytest.mark.parametrize(
    ("present", "fault"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0: 0, None),
        (lambda a, *, c=2: 0, "b is gone"),
        (lambda a, new=0, b=1, *, c=2: 0, "b has moved"),
        (lambda a, *, b=1, c=2: 0, "b is now KEYWORD_ONLY"),
        (lambda a, b=1, *, c=3: 0, "c has a new default"),
        (lambda a, b=1, *, c=2, new: 0, "new is new and required"),
    ],
)
def test_the_comparison_finds_each_kind_of_break(present, fault):
    released = parameters_of(lambda a, b=1, *, c=2: 0)
    assert next(breaks(released, parameters_of(present)), None) == fault


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_a_released_call_means_the_same(name):
    owner, _, method = name.partition(".")
    function = getattr(public_objects()[owner], method) if method else public_objects()[owner]
    assert list(breaks(RELEASED["calls"][name], parameters_of(function))) == []


def test_released_attributes_and_base_classes_stay():
    found = public_objects()
    for owner, names in RELEASED["attributes"].items():
        assert set(names) - set(dir(found[owner])) == set(), owner
    for name, bases in RELEASED["bases"].items():
        assert set(bases) <= {base.__name__ for base in found[name].__mro__}, name


@pytest.mark.parametrize("flag", RELEASED["flags"])
def test_a_released_flag_means_the_same(flag):
    count, default, choices, required = flags()[flag]
    old_count, old_default, old_choices, was_required = RELEASED["flags"][flag]
    assert count == old_count
    # A flag that becomes repeatable stands for nothing given by [] instead of None.
    is_same = default == old_default or (default, old_default) == ([], None)
    assert is_same or flag.split("--")[-1] in NEW_DEFAULTS
    assert not choices or set(choices) >= set(old_choices) > set()
    assert was_required or not required


def test_no_new_flag_is_required():
    commands = {flag.split()[0] for flag in RELEASED["flags"]}
    new = {flag: own for flag, own in flags().items() if flag not in RELEASED["flags"]}
    assert [flag for flag, own in new.items() if own[-1] and flag.split()[0] in commands] == []
