"""Long tapes in NumPy: blocks that drop spent values, and short ones for rows in trouble."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symprop import DomainWarning, Model, NonlinearityWarning, Normal
from symprop.core import numpy_engine
from symprop.core.evaluation import leaf_values
from symprop.core.tape import Tape
from symprop.core.terms import Constant

ROWS, SOURCES = 3000, 40
SUM = " + ".join(f"a{n}*x" for n in range(SOURCES))
INPUTS = {f"a{n}": Normal(1, 0.1) for n in range(SOURCES)}


@pytest.fixture
def little_memory(monkeypatch):
    """Long blocks then have about a thousand rows, and short ones 256."""
    monkeypatch.setattr(numpy_engine, "_NUMPY_ELEMENTS", 10_000)


@pytest.mark.parametrize("length", [10, 1000])
def test_a_sum_holds_three_arrays_however_long(length):
    x = Constant(np.arange(5.0))
    total = x * 2.0
    for factor in range(3, length):
        total = total + x * float(factor)
    tape = Tape([total])
    assert tape.most_arrays_held(leaf_values(tape, "numpy")) == 3


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=30))
def test_values_that_are_read_again_or_returned_are_not_dropped(operands):
    arrays = [np.linspace(1, 2, 7), np.array(3.0)]
    terms = [Constant(array) for array in arrays]
    for left, right in operands:
        for made in (arrays, terms):
            made.append(made[left % len(made)] + made[right % len(made)])
    tape = Tape(terms[::-3])
    runs = [tape.run_plainly(leaf_values(tape, "numpy"), sparingly=True) for _ in range(50)]
    assert "_written" in vars(tape)
    for outputs in (runs[0], runs[-1]):
        for output, expected in zip(outputs, arrays[::-3], strict=True):
            assert output == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("row", [0, 1500, ROWS - 1])
def test_a_row_that_overflows_on_the_way_is_repaired(little_memory, row):
    x, z = np.linspace(1, 2, ROWS), np.ones(ROWS)
    z[row] = 800
    y = Model(f"y = ({SUM})*(exp(z)/exp(z - 1))", INPUTS).propagate({"x": x, "z": z})["y"]
    assert y.value == pytest.approx(np.e * SOURCES * x, rel=1e-12)
    assert y.std == pytest.approx(np.e * 0.1 * SOURCES**0.5 * x, rel=1e-12)


def test_a_pole_in_one_row_leaves_the_others_whole(little_memory):
    x, z = np.linspace(1, 2, ROWS), np.ones(ROWS)
    z[2000] = 0
    with pytest.warns(DomainWarning):
        y = Model(f"y = ({SUM})/z", INPUTS).propagate({"x": x, "z": z})["y"]
    assert y.value == pytest.approx(np.where(z, SOURCES * x, np.nan), nan_ok=True)


def test_the_check_finds_one_curved_row_in_a_long_block(little_memory):
    z = np.full(ROWS, 1000.0)
    z[2000] = 0
    model = Model(f"y = {SUM} + (z + b)**2", INPUTS, b=Normal(0, 3))
    with pytest.warns(NonlinearityWarning, match="2,?000"):
        model.propagate({"x": np.linspace(1, 2, ROWS), "z": z}, method="linear")
