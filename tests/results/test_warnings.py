"""Warnings carry fields for programs, and Dask merges them by those alone."""

import pickle

import pytest

from symprop import DomainWarning, FitWarning, Model, NonlinearityWarning, Normal, SympropError
from symprop.distributed.reports import Report, merged
from symprop.errors import collected_warnings, warn


def test_a_doubt_names_its_quantity_and_the_methods_that_would_do():
    with pytest.warns(NonlinearityWarning) as caught:
        Model("y = x**2", x=Normal(0, 1)).propagate(method="linear")
    warning = pickle.loads(pickle.dumps(caught[0].message))
    assert (warning.names, warning.methods) == (("y",), ("montecarlo", "auto"))
    assert "method=" not in warning.finding
    assert str(warning) == str(caught[0].message)


def test_bad_rows_come_with_counts_and_one_example_of_each_cause():
    model = Model("y = sqrt(x)", x=Normal("r", 0.001))
    with pytest.warns(DomainWarning) as caught:
        model.propagate({"r": [1, -1, -2, 0]}, method="linear")
    warning = caught[0].message
    assert warning.counts == {"y": (3, 4)}
    assert [example.row for example in warning.examples] == ["row 1", "row 3"]
    assert warning.methods == ("montecarlo",)
    with pytest.raises(SympropError) as raised:
        model.propagate({"r": 0}, method="linear")
    assert raised.value.methods == ("montecarlo",)


def test_partitions_merge_whatever_the_wording():
    reports = []
    for partition, count in enumerate([2, 5]):
        with collected_warnings() as found:
            for model in "pq":
                warn(FitWarning, f"{model}: {count} Zeilen", counts={model: (count, 10)})
        reports.append(Report(partition, 10, found))
    assert [warning.counts for warning in merged(reports)] == [{"p": (7, 20)}, {"q": (7, 20)}]
