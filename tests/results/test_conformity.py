"""Decisions on conformity, against JCGM 106, closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from symprop import Distribution, LogNormal, Model, Normal, SympropError, Uniform, uncertain


def test_the_global_risks_of_the_resistors_in_jcgm_106():
    # A guard band of half a standard uncertainty gives the guide's acceptance limits.
    frame = uncertain(1500.1, 0.04).conformity(
        1499.8, 1500.2, risk=stats.norm.cdf(-0.5), process=Normal(1500, 0.12)
    )
    row = frame.iloc[0]
    assert (row.accept_low, row.accept_high) == pytest.approx((1499.82, 1500.18), abs=1e-8)
    assert row.false_accept == pytest.approx(0.009878, abs=5e-7)
    assert row.false_reject == pytest.approx(0.06903, abs=5e-6)
    assert (row.tur, row.probability) == pytest.approx((2.5, stats.norm.cdf(2.5)))
    assert row.passed


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    std=st.floats(0.01, 0.7),
    dof=st.sampled_from([3, 10, 1e9]),
    risk=st.sampled_from([0.001, 0.025, 0.3]),
)
def test_an_item_at_an_acceptance_limit_has_the_stated_risk(std, dof, risk):
    values = np.linspace(-1.2, 1.2, 13)
    frame = Model(x=Normal(values, std, dof=dof)).propagate()["x"].conformity(-1, 1, risk=risk)

    def chance(measured):
        return stats.t.cdf(1, dof, measured, std) - stats.t.cdf(-1, dof, measured, std)

    assert frame.probability.to_numpy() == pytest.approx(chance(values), abs=1e-8)
    assert (
        frame.passed.tolist()
        == ((frame.accept_low <= values) & (values <= frame.accept_high)).tolist()
    )
    if chance(0) < 1 - risk:
        assert frame.accept_low.isna().all()
    else:
        ends = frame[["accept_low", "accept_high"]].to_numpy()
        assert chance(ends) == pytest.approx(1 - risk, abs=1e-8)


def test_one_limit_rows_with_labels_and_a_missing_row():
    data = pd.DataFrame({"c": [8.0, 9.5, np.nan]}, index=["a", "b", "c"])
    with pytest.warns(UserWarning):
        c = Model(y=Normal("c", 0.5, unit="mg/L")).propagate(data)["y"]
    frame = c.conformity(high=10)
    assert frame.passed.to_dict() == {"a": True, "b": False, "c": False}
    assert frame.accept_high["a"] == pytest.approx(10 - 0.5 * stats.norm.ppf(0.975))
    assert frame.accept_low["a"] == -np.inf and frame.tur.isna().all()
    assert c.conformity(0, [9, 11, 9]).passed.tolist() == [True, True, False]


def test_a_rectangular_error_has_a_narrower_guard_band():
    x = Model(x=Uniform(center=0.5, half_width=0.1)).propagate()["x"]
    assert x.conformity(0, 1).accept_high[0] == pytest.approx(1 - 0.095, abs=5e-4)


@pytest.mark.parametrize(
    ("process", "peer"),
    [
        (Uniform(0, 3), stats.uniform(0, 3)),
        (LogNormal(1, 0.5), stats.lognorm(0.5)),
        (Distribution(stats.gamma(4, scale=0.25)), stats.gamma(4, scale=0.25)),
    ],
)
def test_global_risks_agree_with_a_simulated_production(process, peer):
    row = uncertain(1, 0.25).conformity(high=2, risk=0.2, process=process).iloc[0]
    generator, count = np.random.default_rng(0), 400_000
    true = peer.rvs(count, random_state=generator)
    passes = true + generator.normal(0, 0.25, count) <= 2 - 0.25 * stats.norm.ppf(0.8)
    for risk, happens in (
        (row.false_accept, passes & (true > 2)),
        (row.false_reject, ~passes & (true <= 2)),
    ):
        assert risk == pytest.approx(happens.mean(), abs=4 * (risk / count) ** 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a tolerance"),
        ({"low": 2, "high": 1}, "must lie below"),
        ({"high": np.nan}, "neither may be missing"),
        ({"high": 1, "risk": 2.5}, "give 0.025"),
        ({"high": 1, "process": 3}, "one distribution"),
        ({"high": 1, "process": Normal([1, 2], 1)}, "one distribution"),
        ({"high": 1, "process": Normal(1, -1)}, "process"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(SympropError, match=message):
        uncertain(1, 0.1).conformity(**options)
