"""Help at the prompt: every public name explains each argument, and its examples run."""

import doctest
import inspect
import re
import sys
from functools import cached_property

import pytest

from symprop.inputs.base import Input
from symprop.lazy import cached_property as lazy_property
from symprop.nodes.base import Node
from tests.public_objects import public_objects

PROPERTIES = (property, cached_property, lazy_property)


def documented():
    """Every public function and class, and each public method and property that symprop wrote."""
    found = {}
    for thing in public_objects().values():
        if inspect.isfunction(thing):
            found[thing.__name__] = thing
            continue
        kind = thing if inspect.isclass(thing) else type(thing)
        if kind.__module__.startswith("symprop.distributed"):
            continue  # it stands in for a Result or an Estimate, whose help applies
        found[kind.__name__] = kind
        for base in kind.__mro__:
            for name, member in vars(base).items() if base.__module__.startswith("symprop") else ():
                member = getattr(member, "__func__", member)
                is_code = inspect.isfunction(member) or isinstance(member, PROPERTIES)
                if is_code and not name.startswith("_") and not is_internal(kind, name):
                    found.setdefault(f"{base.__name__}.{name}", member)
    return found


def is_internal(kind, name):
    """An input is only passed to a `Model`. Its methods are how the engine reads it."""
    is_input = issubclass(kind, Input | Node)
    return is_input and not isinstance(inspect.getattr_static(kind, name), classmethod)


DOCUMENTED = documented()
# Users call these classes. The others are only ever returned or raised.
CONSTRUCTED = {
    name
    for name, kind in public_objects().items()
    if inspect.isclass(kind) and not issubclass(kind, Exception)
} - {"Budget", "Estimate", "Fit", "Result"}


def explained(text):
    """The names in its Parameters sections that have a line of explanation beneath them."""
    sections = re.findall(r"Parameters\n-+\n(.*?)(?=\n\w[\w ]*\n-+\n|\Z)", text, re.DOTALL)
    entries = re.findall(r"^([\w*][\w*, ]*?)(?: :.*)?\n +\S", "\n".join(sections), re.MULTILINE)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def test_an_argument_counts_only_with_an_explanation():
    text = (
        "Parameters\n---\na, b : int\n    Two.\nc : int\n*d\n    More.\n\nReturns\n---\ne\n    One."
    )
    assert explained(text) == {"a", "b", "d"}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_each_argument_is_explained(name):
    thing = DOCUMENTED[name]
    text = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass without a docstring gets its signature for one.
    assert text and not text.startswith(f"{name}(")
    if inspect.isfunction(thing) or name in CONSTRUCTED:
        arguments = set(inspect.signature(thing).parameters) - {"self", "cls"}
        assert arguments - explained(text) == set()


@pytest.mark.parametrize(
    "name", [n for n, thing in DOCUMENTED.items() if ">>>" in (thing.__doc__ or "")]
)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, {}, name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(examples, out=sys.stdout.write).failed == 0
