"""Each method of pandas does with estimates what it does with numbers, or refuses clearly."""

import operator
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from symprop import Estimate, SympropError, uncertain

VALUES = np.array([4.0, 1.5, 9.0, 2.5, 6.0, 7.5])
LABELS = list("abbaab")
MASK = VALUES > 3
NOT_FOR_ARRAYS = ("save", "can_cast", "common_type", "result_type", "may_share", "shares", "empty")
OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge matmul".split()  # noqa: SIM905
# They write files or use the clipboard, or tell of the storage.
NOT_COMPUTING = {"to_clipboard", "to_excel", "to_hdf", "to_pickle", "to_sql", "to_stata", "to_orc"}
NOT_COMPUTING |= {"memory_usage", "nbytes", "view"}
# What is asked for is the cells themselves.
GIVE_CELLS = {"to_numpy", "values", "to_records", "to_xarray", "ravel"}
# pandas builds these without asking the column, and holds as objects whatever is of mixed types.
MIXED = {"agg", "aggregate", "T", "transpose", "permute_dims", "stack", "unstack", "dot"}
MIXED |= {"swapaxes", "hsplit", "vsplit", "split", "array_split", "map"}  # with pandas 2
# An estimate prints its own digits, equals no plain number, and has no order.
DIFFERENT = {"round", "around", "replace", "reindex", "mode"}


# Calls that need more than the method's name. The others are tried with each of `ARGUMENTS`.
CALLS = {
    "rolling": lambda x: x.rolling(2).mean(),
    "expanding": lambda x: x.expanding().sum(),
    "ewm": lambda x: x.ewm(span=2).mean(),
    "resample": lambda x: x.set_axis(pd.date_range("2020", periods=6)).resample("2D").mean(),
    "groupby": lambda x: x.groupby(LABELS).mean(),
    "pivot_table": lambda x: x.assign(g=LABELS).pivot_table("x", "g"),
    "pivot": lambda x: x.assign(g=LABELS).pivot(columns="g", values="x"),
    "eval": lambda x: x.eval("x*t"),
    "query": lambda x: x.query("t > 1"),
    "where": lambda x: x.where(x.notna().mul(MASK, axis=0)),
    "mask": lambda x: x.mask(x.notna().mul(MASK, axis=0), 0),
    "combine": lambda x: x.combine(x, operator.add),
    "apply": lambda x: x.apply(np.sqrt),
    "transform": lambda x: x.transform(np.sqrt),
    "map": lambda x: x.map(np.sqrt),
    "pipe": lambda x: x.pipe(lambda own: own.sum()),
    "sample": lambda x: x.sample(2, random_state=0),
    "astype": lambda x: x.astype(float),
}
ARGUMENTS = [
    lambda x: (),
    lambda x: (x,),
    lambda x: (2,),
    lambda x: (2, 5),
    lambda x: ([0, 1],),
    lambda x: ("x",),
    lambda x: (2, "x"),
    lambda x: ("mean",),
    lambda x: (["mean", "std"],),
]
OBJECTS = {
    "Series": lambda column: column,
    "DataFrame": lambda column: pd.DataFrame({"x": column, "t": np.arange(1.0, 7.0)}),
    "SeriesGroupBy": lambda column: column.groupby(LABELS),
    "DataFrameGroupBy": lambda column: pd.DataFrame({"x": column, "t": VALUES}).groupby(LABELS),
}


def plain():
    return pd.Series(VALUES, name="x", copy=True)


def of_estimates():
    return uncertain(VALUES, 1e-4, name="x").to_series()


def numbers_in(found, may_be_mixed=False):
    """The result with each estimate as its value. It fails on estimates held as objects."""
    if isinstance(found, Estimate):
        return found.value
    if isinstance(found, pd.DataFrame):
        return [*zip(*(numbers_in(own, may_be_mixed) for _, own in found.items()), strict=True)]
    if isinstance(found, pd.Series | pd.Index | np.ndarray | pd.api.extensions.ExtensionArray):
        has_objects = found.dtype == object and any(isinstance(own, Estimate) for own in found)
        assert may_be_mixed or not has_objects, "It gives objects"
        found = found.tolist() if found.ndim else found.item()
    if isinstance(found, tuple | list):
        return [numbers_in(own, may_be_mixed) for own in found]
    return found


def compare(call, kind="Series", name=""):
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = numbers_in(call(OBJECTS[kind](plain())))
        except Exception:  # the call means nothing
            return
        try:
            found = call(OBJECTS[kind](of_estimates()))
        except SympropError:
            return
        found = numbers_in(found, name in MIXED)
    try:
        expected = np.array(expected, dtype=float)
    except (TypeError, ValueError):  # text, a picture or the like
        return
    if name not in DIFFERENT:
        # A pole is a row with no result.
        both = np.array(found, dtype=float), expected
        np.testing.assert_allclose(*(np.where(np.isinf(x), np.nan, x) for x in both), atol=1e-6)


def public_names():
    for kind, build in OBJECTS.items():
        for name in dir(type(build(plain()))):
            if not name.startswith("_") and name not in NOT_COMPUTING | GIVE_CELLS:
                yield kind, name


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), [*public_names()])
def test_every_public_method(kind, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name in CALLS:
        compare(CALLS[name], kind, name)
        return
    # An export would take a number for an open file.
    for arguments in ARGUMENTS[:1] if name.startswith("to_") else ARGUMENTS:

        def call(x, arguments=arguments):
            found = getattr(x, name)
            return found(*arguments(x)) if callable(found) else found

        compare(call, kind, name)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("kind", ["Series", "DataFrame"])
def test_every_operator_with_a_cell_a_sum_or_a_column(kind, name):
    function = getattr(operator, name)

    def column(x):
        return x if x.ndim == 1 else x["x"]

    for other in (lambda x: column(x)[1], lambda x: column(x).sum(), lambda x: x, lambda x: 2):
        compare(lambda x, other=other: function(x, other(x)), kind)
        compare(lambda x, other=other: function(other(x), x), kind)
        compare(lambda x, other=other: getattr(x, name)(other(x)), kind)
        compare(lambda x, other=other: getattr(x, f"r{name}")(other(x)), kind)


@pytest.mark.parametrize("kind", ["Series", "DataFrame"])
def test_each_of_numpys_functions_on_pandas(kind):
    forms = [lambda x: [x], lambda x: [x, x], lambda x: [x, 2], lambda x: [[x, x]]]
    for name in np.__all__:
        function = getattr(np, name)
        if isinstance(function, np.ufunc | type(np.sum)) and not name.startswith(NOT_FOR_ARRAYS):
            for form in forms:
                compare(lambda x, f=function, form=form: f(*form(x)), kind, name)
    with pytest.raises(SympropError, match=r"uncertain\(column\)"):
        np.where(True, OBJECTS[kind](of_estimates()), 0)


def test_the_largest_cells_are_those_of_the_largest_values():
    column = of_estimates()
    assert (column.nlargest(2) == column[[2, 5]]).all()


def test_a_frame_of_numbers_times_a_cell_shares_that_cell():
    frame, cell = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]}), of_estimates()[0]
    product = frame * cell
    assert product.dtypes.tolist() == ["estimate"] * 2
    np.testing.assert_allclose(uncertain(product["b"] - product["a"]).std, [2e-4, 3e-4])
    ratio = product / uncertain(4, 1e-4) / cell
    np.testing.assert_allclose(uncertain(ratio).std, frame / 16 * 1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.rolling(2).mean(),
        lambda x: x.rolling(2).corr(x),
        lambda x: Figure().subplots().plot(VALUES, x),
        lambda x: pd.merge_asof(*[x.sort_values().to_frame()] * 2, on="x"),
        np.diff,
        lambda x: np.diff(x.array),
    ],
)
def test_what_takes_the_cells_as_an_array_is_told_the_way(call):
    with pytest.raises(SympropError, match=r"uncertain\(column\)"):
        call(of_estimates())


def test_numbers_among_estimates_print_without_a_warning():
    means = OBJECTS["DataFrame"](of_estimates()).mean()
    assert str(means["t"]) == "3.5(0)"
