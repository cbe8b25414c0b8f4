import _thread
import math
import pickle
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import symprop
from symprop import (
    Arcsine,
    Correlated,
    Distribution,
    DomainWarning,
    Function,
    LogNormal,
    Model,
    NonlinearityWarning,
    Normal,
    Readings,
    StudentT,
    SympropError,
    Triangular,
    Uniform,
)
from symprop.core.laws import StudentLaw, deviation_ratio
from symprop.methods.monte_carlo.scores import normal_scores, subkeys

ROOT3 = math.sqrt(3)


def simulated(text, samples=1_000_000, **inputs):
    return Model(text, **inputs).propagate(method="montecarlo", samples=samples)["y"]


def assert_agrees(estimate, value=None, std=None, interval=None):
    """Within four of the run's own standard errors, which must themselves be small."""
    errors = estimate.sampling
    assert errors.value_error < 0.01 * estimate.std
    if value is not None:
        assert estimate.value == pytest.approx(value, abs=4 * errors.value_error)
    if std is not None:
        assert estimate.std == pytest.approx(std, abs=4 * errors.std_error)
    if interval is not None:
        assert estimate.interval() == pytest.approx(interval, abs=4 * errors.interval_error)


@pytest.mark.parametrize(
    ("inputs", "std", "end"),
    [
        ([Normal(0, 1)] * 4, 2, 3.919928),
        ([Uniform(-ROOT3, ROOT3)] * 4, 2, 3.879407),
        ([Uniform(-ROOT3, ROOT3)] * 3 + [Uniform(-10 * ROOT3, 10 * ROOT3)], 10.148892, 17.015814),
    ],
)
def test_jcgm_101_additive_model(inputs, std, end):
    y = simulated("y = a + b + c + d", **dict(zip("abcd", inputs, strict=True)))
    assert_agrees(y, 0, std, (-end, end))


def test_jcgm_101_mass_calibration_fails_validation():
    model = Model(
        "y = (mR + dmR)*(1 + (rho_a - 1.2)*(1/rho_W - 1/rho_R)) - 100000",
        mR=Normal(100000, 0.05),
        dmR=Normal(1.234, 0.02),
        rho_a=Uniform(1.1, 1.3),
        rho_W=Uniform(7000, 9000),
        rho_R=Uniform(7950, 8050),
    )
    y = model.propagate(method="auto", samples=1_000_000)["y"]
    assert y.method == "montecarlo"
    assert_agrees(y, 1.234, 0.07547974)
    assert y.interval(shortest=True) == pytest.approx((1.0834, 1.3825), abs=0.005)
    with pytest.warns(NonlinearityWarning, match="'rho_a', 'rho_W'|'rho_W', 'rho_a'"):
        validation = model.propagate(method="linear")["y"].validate(digits=1)
    assert validation.first_order == pytest.approx((1.128453, 1.339547), abs=1e-6)
    assert validation.tolerance == pytest.approx(0.005)
    assert not validation.passed
    assert "fails" in str(validation)


def test_validation_passes_for_sums_of_normals_and_fails_for_one_wide_rectangle():
    model = Model("y = a + b", a=Normal([0, 5], 1), b=Normal(0, 2))
    assert model.propagate()["y"].validate().passed
    assert not model.replace(b=Uniform(-17, 17)).propagate()["y"].validate().passed


def test_ishigami_indices():
    angle = Uniform(-math.pi, math.pi)
    y = simulated("y = sin(a) + 7*sin(b)**2 + 0.1*c**4*sin(a)", a=angle, b=angle, c=angle)
    assert_agrees(y, 3.5, math.sqrt(13.8445879407))
    indices = y.sobol()
    assert indices.first == pytest.approx({"a": 0.313905, "b": 0.442411, "c": 0}, abs=0.004)
    assert indices.total == pytest.approx({"a": 0.557589, "b": 0.442411, "c": 0.243684}, abs=0.004)
    assert y.budget().shares["interactions"] == pytest.approx(0.243684, abs=0.004)


def test_correlated_inputs_are_one_sobol_source():
    pair = Correlated({"a": Normal(0, 1), "b": Normal(0, 2)}, 0.5)
    indices = Model("y = a + b + c", pair, c=Normal(0, 1)).propagate()["y"].sobol()
    assert indices.first == pytest.approx({"a, b": 7 / 8, "c": 1 / 8}, abs=0.003)


@pytest.mark.parametrize(
    ("formula", "inputs", "mean", "std"),
    [
        ("abs(x)", {"x": Normal(0, 0.1)}, 0.0797885, 0.0602810),
        ("abs(x)", {"x": Normal(0.01, 0.1)}, None, 0.0605808),
        ("max(a, b)", {"a": Normal(1, 0.1), "b": Normal(1, 0.1)}, 1.056419, 0.0825645),
        ("floor(x)", {"x": Normal(2.99, 0.1)}, 2.460172, 0.498411),
        ("(exp(x) - 1)/x if x != 0 else 1", {"x": Normal(0, 0.1)}, 1.0016692, 0.0501810),
        ("x**2", {"x": Normal(0, 10)}, 100, 141.421356),
        ("a*b", {"a": Normal(0, 2), "b": Normal(0, 3)}, 0, 6),
    ],
)
def test_where_first_order_fails_it_warns_and_auto_is_right(formula, inputs, mean, std):
    model = Model(y=formula, **inputs)
    with pytest.warns(NonlinearityWarning, match="cause is 'y'.*method='montecarlo'") as caught:
        model.propagate(method="linear")
    assert len(caught) == 1
    assert all(repr(name) in str(caught[0].message) for name in inputs)
    y = model.propagate(method="auto")["y"]
    assert y.method == "montecarlo"
    assert_agrees(y, mean, std)


def test_length_of_a_null_vector_has_no_slope_but_a_distribution():
    model = Model("y = sqrt(a**2 + b**2)", a=Normal(0, 0.1), b=Normal(0, 0.1))
    with pytest.raises(SympropError, match=r"no finite slope.*montecarlo"):
        model.propagate(method="linear")
    assert_agrees(model.propagate(method="auto")["y"], 0.125331, 0.0655136)


def test_wide_arrhenius_has_a_lopsided_interval():
    model = Model("y = 1e13*exp(-Ea/(8.314462618*298.15))", Ea=Normal(50e3, 5e3))
    with pytest.warns(NonlinearityWarning, match="'Ea'"):
        assert model.propagate(method="linear")["y"].interval()[0] < 0
    y = model.propagate(method="montecarlo", samples=4_000_000, check=False)["y"]
    assert np.divide(y.interval(), y.nominal) == pytest.approx((0.0191931, 52.1020), rel=0.012)
    assert y.value / y.nominal == pytest.approx(7.64536, abs=4 * 57.9493 / 2000)


def test_a_variance_that_does_not_exist_is_reported():
    with pytest.warns(NonlinearityWarning, match="does not settle"):
        y = simulated("y = 1/x", x=Normal(1, 0.5))
    low, high = y.interval()
    assert low == pytest.approx(0.413153, abs=0.01)
    assert high == pytest.approx(6.007289, abs=4 * y.sampling.interval_error)
    assert not y.sampling.stable
    assert "unreliable" in str(y.budget())


def test_draws_outside_the_domain_are_counted():
    with pytest.warns(DomainWarning, match=r"2\.[23]\d?% of the draws"):
        y = simulated("y = log(x)", x=Normal(1, 0.5))
    assert y.sampling.invalid_share == pytest.approx(0.02275, abs=0.0006)
    median = stats.truncnorm(-2, np.inf, 1, 0.5).median()
    assert y.quantile(0.5) == pytest.approx(math.log(median), abs=0.003)


@pytest.mark.parametrize(
    ("distribution", "peer"),
    [
        (Uniform(1, 4), stats.uniform(1, 3)),
        (Triangular(1, 2, 5), stats.triang(0.25, 1, 4)),
        (Arcsine(1, 4), stats.arcsine(1, 3)),
        (LogNormal(2, 0.4), stats.lognorm(0.4, scale=2)),
        (StudentT(1, 2, 7), stats.t(7, 1, 2)),
        (Readings([10.1, 9.9, 10.2, 9.8]), stats.t(3, 10, 0.0912871)),
        (Distribution(stats.gamma(3, scale=2)), stats.gamma(3, scale=2)),
    ],
)
def test_each_distribution_is_drawn_as_scipy_defines_it(distribution, peer):
    y = simulated("y = x", 100_000, x=distribution)
    levels = np.array([0.01, 0.1, 0.3, 0.5, 0.8, 0.99])
    assert peer.cdf(y.quantile(levels)) == pytest.approx(levels, abs=4 * 0.5 / math.sqrt(1e5))
    assert y.probability(below=peer.ppf(0.3)) == pytest.approx(0.3, abs=0.006)


def test_few_readings_have_normal_moments_and_student_quantiles():
    y = simulated("y = exp(x)", x=Readings([0.1, -0.1, 0.2, -0.2]))
    u = 0.0912871
    assert_agrees(y, math.exp(u**2 / 2), interval=np.exp([-3.182446 * u, 3.182446 * u]))


def test_a_shape_that_is_itself_uncertain_is_drawn():
    y = simulated("y = x", 200_000, x=Triangular(0, "mode", 1), mode=Uniform(0, 1))
    rng = np.random.default_rng(1)
    peer = rng.triangular(0, rng.uniform(0, 1, 200_000), 1)
    assert y.quantile([0.02, 0.2, 0.9]) == pytest.approx(
        np.quantile(peer, [0.02, 0.2, 0.9]), abs=0.005
    )


def test_the_copula_reproduces_a_stated_correlation_of_skewed_inputs():
    pair = Correlated({"a": Uniform(0, 1), "b": Distribution(stats.expon())}, 0.7)
    result = Model(pair).propagate(method="montecarlo", samples=200_000)
    assert result.corr("a", "b") == pytest.approx(0.7, abs=0.005)
    impossible = Correlated({"a": Uniform(0, 1), "b": Distribution(stats.expon())}, 0.95)
    with pytest.raises(SympropError, match=r"allow -0\.866 to 0\.866"):
        Model(impossible).propagate(method="montecarlo")


def test_the_copula_reproduces_a_stated_correlation_of_log_normal_inputs():
    pair = Correlated({"a": LogNormal(1, 0.5), "b": LogNormal(3, 0.6)}, -0.6)
    result = Model(pair).propagate(method="montecarlo", samples=400_000)
    assert result.corr("a", "b") == pytest.approx(-0.6, abs=0.01)


def test_the_split_follows_the_law_of_total_variance():
    y = simulated("y = e*a", e=Normal(2, 1), a=Normal(3, 2, kind="aleatoric"))
    assert y.epistemic_var == pytest.approx(9, rel=0.01)  # Var(3e)
    assert y.aleatoric_var == pytest.approx(20, rel=0.01)  # E[4e²]
    assert y.epistemic_var + y.aleatoric_var == pytest.approx(y.var, rel=1e-14)
    assert y.interval(kind="epistemic") == pytest.approx((6 - 5.87989, 6 + 5.87989), abs=0.04)


def test_a_tiny_part_of_the_split_keeps_its_relative_precision():
    y = simulated("y = e + a", 100_000, e=Normal(0, 1e-5), a=Normal(0, 1, kind="aleatoric"))
    assert y.epistemic_var == pytest.approx(1e-10, rel=0.03)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.lists(st.floats(0.1, 3), min_size=4, max_size=4), st.floats(-0.9, 0.9))
def test_all_methods_agree_on_linear_models_of_normal_inputs(weights, correlation):
    model = Model(
        "y = " + " + ".join(f"{w}*{name}" for w, name in zip(weights, "abcd", strict=True)),
        Correlated({"a": Normal(1, 1), "b": Normal(2, 0.5)}, correlation),
        c=Normal(3, 0.7, kind="aleatoric"),
        d=Normal(4, 0.2),
    )
    linear = model.propagate()["y"]
    for method, slack in [("quadratic", 1e-12), ("montecarlo", 4 * math.sqrt(4 / 100_000))]:
        other = model.propagate(method=method, samples=100_000)["y"]
        assert other.value == pytest.approx(linear.value, abs=slack * linear.std)
        for figure in ("std", "epistemic_var", "aleatoric_var"):
            assert getattr(other, figure) == pytest.approx(getattr(linear, figure), rel=slack)
        expected = {**linear.budget().shares, "interactions": 0}
        assert other.budget().shares == pytest.approx(expected, abs=slack / 2)


@pytest.fixture(scope="module")
def rows():
    model = Model("y = x**2 + c", x=Normal("x", 0.5, kind="aleatoric"), c=Normal(0, 0.3))
    x = np.arange(6.0).reshape(2, 3)
    y = model.propagate({"x": x}, method="montecarlo", samples=100_000)["y"]
    return y, x**2 + 0.25, x**2 + 2 * 0.5**4  # the mean, and the variance from x


def test_rows_have_their_own_moments(rows):
    y, mean, own = rows
    assert abs(y.value - mean).max() < 4 * y.sampling.value_error.max()
    assert y.aleatoric_var == pytest.approx(own, rel=0.04)
    assert y[1, 2].value == pytest.approx(y.value[1, 2], rel=1e-12)
    assert y[1, 2].interval() == pytest.approx([end[1, 2] for end in y.interval()], rel=1e-12)
    assert y.probability(above=y.quantile(0.8)) == pytest.approx(np.full((2, 3), 0.2), abs=1e-4)


def test_sums_and_covariances_keep_shared_errors(rows):
    y, mean, own = rows
    assert_agrees(y.mean(), mean.mean(), math.sqrt(own.sum() / 36 + 0.09))
    assert y.sum(axis=0).var == pytest.approx(own.sum(axis=0) + 4 * 0.09, rel=0.03)
    expected, scale = np.diag(own.ravel()) + 0.09, np.outer(y.std, y.std)
    assert abs((y.cov().reshape(6, 6) - expected) / scale).max() < 0.04
    centred = Model("z = y - m", y=y, m=y.mean()).propagate(method="montecarlo", samples=50_000)
    assert centred["z"].epistemic_var == pytest.approx(np.zeros((2, 3)), abs=1e-20)
    assert centred["z"].var == pytest.approx(own * (1 - 2 / 6) + own.sum() / 36, rel=0.04)


def test_a_bad_row_spoils_only_itself():
    model = Model("y = sqrt(x)", x=Normal("x", 0.01))
    with pytest.warns(DomainWarning, match="2 of 3 rows"):
        y = model.propagate({"x": [4, -1, np.nan]}, method="montecarlo", samples=10_000)["y"]
    assert y.valid.tolist() == [True, False, False]
    assert y.std[0] == pytest.approx(0.0025, rel=0.03)
    assert np.isnan(y.interval()[0][1:]).all()
    assert y.budget().shares["x"] == 1


def test_functions_and_extreme_scales_are_drawn():
    assert_agrees(simulated("y = f", f=Function(np.square, "x"), x=Normal(0, 1)), 1, 2**0.5)
    tiny = simulated("y = a + b", 100_000, a=Normal(1e-199, 3e-200), b=Normal(1e-199, 4e-200))
    assert tiny.std / 5e-200 == pytest.approx(1, abs=0.01)
    assert tiny.budget().shares["a"] == pytest.approx(0.36, abs=0.01)
    assert simulated("y = x - x + 0.1", x=Normal(1, 1)).std == 0


def test_budget_by_nodes():
    model = Model("p = a*b; q = 2*c; y = p + q", a=Normal(0, 1), b=Normal(0, 2), c=Normal(0, 1))
    shares = model.propagate(method="auto", outputs="y")["y"].budget(["p", "q"]).shares
    assert shares == pytest.approx({"p": 0.5, "q": 0.5, "correlation": 0, "other": 0}, abs=0.015)


def test_without_samples_it_draws_until_two_digits_are_stable():
    coarse, fine = (simulated("y = x", None, x=Normal(0, std)) for std in (1.2, 9.4))
    assert coarse.sampling.stable and fine.sampling.stable
    assert fine.sampling.samples > 3 * coarse.sampling.samples
    assert fine.interval() == pytest.approx((-18.4237, 18.4237), abs=0.1)


@pytest.mark.slow
def test_runs_repeat_on_any_threads_and_engine_and_after_pickling():
    def figures(threads, **options):
        symprop.set_threads(threads)
        try:
            model = Model("y = exp(a)*b", a=Normal([0, 1], 0.3), b=Uniform(1, 2, kind="aleatoric"))
            result = model.propagate(method="montecarlo", samples=300_000, **options)
            y = pickle.loads(pickle.dumps(result["y"]))
            return np.r_[y.value, y.epistemic_var, *y.interval(), y.mean().std, y[0].std]
        finally:
            symprop.set_threads(None)

    for engine in ("numpy", "numba"):
        assert figures(1, engine=engine).tolist() == figures(2, engine=engine).tolist()
    assert figures(2, engine="numba") == pytest.approx(figures(2, engine="numpy"), rel=1e-11)
    assert not np.any(figures(2, seed=1) == figures(2))


def test_scores_are_normal_and_unrelated():
    scores = normal_scores(subkeys(np.ones(1, np.uint64), np.arange(40)), slice(0, 20_000), "numpy")
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.001
    lagged = np.corrcoef(np.r_[scores[:, 1:], scores[:, :-1], scores[:, 1:] ** 2])
    assert abs(lagged - np.eye(120)).max() < 5 / math.sqrt(20_000)


@pytest.mark.parametrize("dof", [1, 2.5, 30, 1000])
def test_tabulated_quantiles_match_scipy(dof):
    scores = np.linspace(-6, 6, 997)
    below = special.ndtr(scores)
    assert StudentLaw(dof).from_score(scores) == pytest.approx(stats.t.ppf(below, dof), 1e-6, 1e-8)
    assert deviation_ratio(scores, dof) == pytest.approx((dof / stats.chi2.ppf(below, dof)) ** 0.5)


def test_an_interrupted_run_leaves_the_model_usable(ctrl_c_interrupts):
    calls = []

    def square(x):
        calls.append(len(x))
        if len(calls) == 3:
            _thread.interrupt_main()
            time.sleep(0.01)
        return x**2

    model = Model(y=Function(square, "x"), x=Normal(0, 1))
    with pytest.raises(KeyboardInterrupt):
        model.propagate(method="montecarlo", samples=50_000_000)
    assert sum(calls) < 1_000_000
    assert_agrees(model.propagate(method="montecarlo")["y"], 1, 2**0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mc"}, "method='mc'.*'montecarlo'"),
        ({"samples": 3}, "samples=3.*100 to"),
        ({"samples": 10**12}, "100,000,000"),
        ({"samples": 1000.5}, "whole number"),
        ({"samples": math.nan}, "whole number"),
        ({"seed": "one"}, "seed='one'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(SympropError, match=message):
        Model("y = x", x=Normal(0, 1)).propagate(**{"method": "montecarlo", **options})


def test_no_rows_give_empty_figures():
    y = Model(y=Normal(np.zeros(0), 1)).propagate(method="montecarlo")["y"]
    assert y.cov().shape == (0, 0)
    assert y.probability(above=0).shape == y.sobol().first["y"].shape == (0,)
    assert y.sobol().to_frame().isna().all(axis=None)


def test_a_scalar_without_valid_draws_says_so():
    with pytest.raises(SympropError, match="almost all draws lie outside the domain"):
        Model("y = sqrt(-x**2)", x=Normal(0, 1)).propagate(method="montecarlo", samples=100)


@pytest.mark.parametrize("samples", [100, 117, 5003])
@pytest.mark.parametrize("level", [0.885, 0.95, 0.999])
def test_an_interval_from_the_tails_alone_equals_the_quantiles(samples, level):
    model = Model("y = log(x)", x=Normal([2.0, 9.0], 1))
    with pytest.warns(DomainWarning):
        rows = model.propagate(method="montecarlo", samples=5 * samples)["y"]
    for y in (rows, simulated("y = exp(x)", samples, x=Normal(0, 0.3))):
        ends = [y.quantile(p) for p in ((1 - level) / 2, (1 + level) / 2)]
        np.testing.assert_array_equal(y.interval(level), ends)


@pytest.mark.parametrize("count", [1, 15, 16, 37])
def test_both_engines_draw_the_same_scores(count):
    keys, samples = subkeys(np.ones(1, np.uint64), np.arange(6).reshape(2, 3)), slice(5, 5 + count)
    found, expected = (normal_scores(keys, samples, engine) for engine in ("numba", "numpy"))
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def test_a_chance_through_a_costly_routine_takes_fewer_draws(monkeypatch):
    sizes = []

    def same(x):
        sizes.append(np.size(x))
        return x

    monkeypatch.setattr("symprop.nodes.function._UserRoutine.cost", 20_000)
    result = Model(y=Function(same, "a"), a=Normal(0, 1), b=Normal(0, 1)).propagate(check=False)
    assert result.probability("y > 0 and a + b > 0") == pytest.approx(3 / 8, abs=0.003)
    assert sum(sizes) < 5000
