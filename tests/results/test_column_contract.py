"""pandas' own tests of an extension type, on a column of estimates."""

import numpy as np
import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403

from symprop import uncertain

pytestmark = pytest.mark.slow


def column(*values):
    return uncertain(np.array(values, dtype=float), 0.001).to_series().array


@pytest.fixture
def dtype():
    return column(1).dtype


@pytest.fixture
def data():
    # The suite's length changed with pandas 3.
    return column(*np.linspace(1, 2, 100 if pd.__version__.startswith("2.") else 10))


@pytest.fixture
def data_missing():
    return column(np.nan, 1)


@pytest.fixture
def data_for_sorting():
    return column(2, 3, 1)


@pytest.fixture
def data_missing_for_sorting():
    return column(2, np.nan, 1)


@pytest.fixture
def data_for_grouping():
    return column(1, 2, 3, np.nan).take([1, 1, 3, 3, 0, 0, 1, 2])


@pytest.fixture
def na_cmp():
    return lambda a, b: np.isnan(a) and np.isnan(b)


@pytest.fixture(params=["add", "sub", "mul", "truediv", "pow", "radd", "rsub", "rtruediv", "rpow"])
def all_arithmetic_operators(request):
    return f"__{request.param}__"


@pytest.fixture(params=[None, lambda x: x])
def sort_by_key(request):
    return request.param


@pytest.fixture(params=[True, False])
def using_nan_is_na(request):
    with pd.option_context("future.distinguish_nan_and_na", not request.param):
        yield request.param


class TestColumn(
    base.BaseArithmeticOpsTests,
    base.BaseCastingTests,
    base.BaseConstructorsTests,
    base.BaseDtypeTests,
    base.BaseGetitemTests,
    base.BaseGroupbyTests,
    base.BaseInterfaceTests,
    base.BaseMethodsTests,
    base.BaseMissingTests,
    base.BasePrintingTests,
    base.BaseReshapingTests,
    base.BaseSetitemTests,
    base.BaseUnaryOpsTests,
):
    series_scalar_exc = frame_scalar_exc = series_array_exc = None
    test_divmod = test_divmod_series_array = None
    # Estimates have no order and print their own digits, and text does not hold their sources.
    test_combine_le = test_round = test_json_roundtrip = None
    # pandas spreads a list of dataclasses, which estimates are, over columns.
    test_from_dtype = None
