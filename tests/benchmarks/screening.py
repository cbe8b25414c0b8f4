"""Monte Carlo for many candidates and for one number, against NumPy by hand. All is simulated."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

from symprop import Model, Normal, Uniform, set_threads
from symprop.adapters import from_sklearn
from symprop.core.threads import thread_count
from symprop.methods.monte_carlo.effort import random_errors
from symprop.methods.monte_carlo.order_statistics import in_order, interval_errors, moments
from tests.benchmarks.formulas import A_STD, ARRHENIUS, EA, EA_STD, T_STD, A, frame
from tests.benchmarks.scalars import AT_750_KELVIN
from tests.benchmarks.timing import compare

R = 8.314462618e-3  # kJ/(mol K)
CANDIDATES, PLAIN_DRAWS = 10_000, 2000
ENDS = [0.025, 0.975]


class Job(NamedTuple):
    """`by_hand(rows, rng, samples)` draws y as rows × samples, for rows from `prepare(data)`."""

    name: str
    model: Model
    data: pd.DataFrame
    limit: float
    by_hand: Callable
    prepare: Callable = pd.DataFrame.to_numpy


def catalysts(rng, count):
    X = pd.DataFrame(
        rng.uniform([-1, 0.5, 50], [1, 5, 300], (count, 3)), columns=["binding", "loading", "area"]
    )
    hidden = rng.normal(0, 3, count)
    lnA = 10 + 0.5 * np.log(X.loading * X.area / 100) + hidden / (R * 540)
    Y = {"lnA": lnA + rng.normal(0, 0.15, count), "Ea": 80 + 12 * abs(X.binding) + hidden}
    return X, pd.DataFrame(Y)


def forest_job(count=CANDIDATES):
    """The peer is given each row's covariance free of charge, and only predicts and draws."""
    rng = np.random.default_rng(0)
    (X, Y), (data, _) = catalysts(rng, 600), catalysts(rng, count)
    forest = RandomForestRegressor(100, max_features=2, min_samples_leaf=3, random_state=0)
    kinetics = from_sklearn(forest.fit(X, Y), X, Y)
    rate = "y = 1 - exp(-3600*exp(lnA - Ea/(R*T)))"
    model = Model(kinetics, rate, R=R, T=Normal(520, 1, kind="aleatoric"))
    first = kinetics.propagate(data, check=False)
    spreads = np.array([first["lnA"].std, first["Ea"].std, first.corr("lnA", "Ea")]).T

    def prepare(rows):
        predicted = forest.set_params(n_jobs=thread_count()).predict(rows)
        return np.column_stack([predicted, spreads[rows.index]])

    def by_hand(rows, rng, samples):
        lnA, Ea, u_lnA, u_Ea, r = rows.T[..., None]
        a, b = rng.standard_normal((2, len(rows), samples))
        Ea = Ea + u_Ea * (r * a + np.sqrt(1 - r**2) * b)
        T = rng.normal(520, 1, samples)
        return 1 - np.exp(-3600 * np.exp(lnA + u_lnA * a - Ea / (R * T)))

    return Job("A forest into a rate law", model, data, 0.5, by_hand, prepare)


def kink_job(count=CANDIDATES):
    """The weaker of two ways to fail, under a load of rectangular distribution."""
    data = pd.DataFrame(np.random.default_rng(1).uniform(8, 12, (count, 2)), columns=["p", "q"])
    inputs = {"a": Normal("p", 1), "b": Normal("q", rel=0.15, kind="aleatoric")}
    model = Model("y = min(a, b)/load", inputs, load=Uniform(4.5, 5.5))

    def by_hand(rows, rng, samples):
        p, q = rows.T[..., None]
        a, b = rng.standard_normal((2, len(rows), samples))
        return np.minimum(p + a, q * (1 + 0.15 * b)) / rng.uniform(4.5, 5.5, samples)

    return Job("A kink", model, data, 1.5, by_hand)


def ten_sources_job(count=CANDIDATES):
    """Five parallel reactions, each with an uncertain factor and barrier."""
    names = [f"e{n}" for n in range(5)]
    data = pd.DataFrame(np.random.default_rng(2).uniform(1, 3, (count, 5)), columns=names)
    inputs = {f"E{n}": Normal(name, 0.4, kind="aleatoric") for n, name in enumerate(names)}
    inputs |= {f"A{n}": Normal(1, 0.15) for n in range(5)}
    model = Model("y = " + " + ".join(f"A{n}*exp(-E{n})" for n in range(5)), inputs)

    def by_hand(rows, rng, samples):
        return sum(
            rng.normal(1, 0.15, samples) * np.exp(-e - 0.4 * rng.standard_normal((len(e), samples)))
            for e in rows.T[..., None]
        )

    return Job("Ten sources", model, data, 1.0, by_hand)


JOBS = forest_job, kink_job, ten_sources_job


def three_questions(job, data, **options):
    y = job.model.propagate(data, outputs="y", **{"method": "auto", **options})["y"]
    return y.std, y.interval(), y.probability(above=job.limit), y


def five_questions(job):
    *answers, y = three_questions(job, job.data)
    return *answers, y.epistemic_var, y.budget()


def plain_answers(job, data, samples=PLAIN_DRAWS, seed=0):
    """In blocks that stay in the processor's cache, which is NumPy's fastest form."""
    rows, rng, found = job.prepare(data), np.random.default_rng(seed), []
    for block in np.array_split(rows, min(len(rows) * samples // 100_000 + 1, len(rows))):
        y = job.by_hand(block, rng, samples)
        found.append([y.std(axis=1), *np.quantile(y, ENDS, axis=1), (y > job.limit).mean(axis=1)])
    std, low, high, probability = np.hstack(found)
    return std, (low, high), probability


def error_of_ends(interval, truth):
    """The larger of the two ends' root mean square errors, in standard deviations."""
    std, ends, _ = truth
    errors = (np.reshape(interval, (2, -1))[:, : len(std)] - ends) / std
    return np.sqrt(np.mean(errors**2, axis=1)).max()


def many_rows(makers):
    for job in (make() for make in makers):
        truth = plain_answers(job, job.data[:100], 200_000, seed=1)
        errors = []

        def check(ours, theirs, truth=truth, errors=errors):
            errors[:] = error_of_ends(ours[1], truth), error_of_ends(theirs[1], truth)
            assert errors[0] < 0.05
            np.testing.assert_allclose(ours[2][:100], truth[2], atol=0.04)

        for work, ours, target in [
            ("std, interval, probability", lambda j=job: three_questions(j, j.data), 0.3),
            ("with the split and the budget", lambda j=job: five_questions(j), 1.0),
        ]:
            found = compare(
                work, "", ours, lambda j=job: plain_answers(j, j.data), check, target, pairs=3
            )
            yield found._replace(
                work=f"{job.name}, {len(job.data):,} rows: {work} (ends within {errors[0]:.3f} u)",
                peer=f"NumPy, {PLAIN_DRAWS:,} draws a row ({errors[1]:.3f} u)",
            )


def one_number():
    """Each with the fewest draws that are as precise as a million plain ones, by its own account.

    `tests.benchmarks.sampling_errors` checks that account.
    """
    plain = 1_000_000
    arrhenius = Job(
        "Arrhenius", AT_750_KELVIN.rename({"k": "y"}), pd.DataFrame(index=[0]), 0, _arrhenius
    )
    for job in (arrhenius, kink_job(1), ten_sources_job(1)):
        row = {name: column[0] for name, column in job.data.items()}

        def ours(samples, job=job, row=row):
            y = job.model.propagate(row, method="montecarlo", samples=samples)["y"]
            return y.std, y.interval(), y

        def theirs(job=job):
            rng, rows = np.random.default_rng(0), job.prepare(job.data)
            y = np.hstack([job.by_hand(rows, rng, plain // 50) for _ in range(50)])
            return y.std(), np.quantile(y, ENDS), y

        y = theirs()[2]
        found = moments(y)
        _, *needed = random_errors(found, interval_errors(*in_order(y)))
        samples = 4096
        while np.greater(ours(samples)[2].sampling[2:4], np.ravel(needed)).any():
            samples *= 2

        def check(ours, theirs, needed=needed):
            assert abs(ours[0] - theirs[0]) < 6 * needed[0]
            assert abs(ours[1] - theirs[1]).max() < 6 * needed[1]

        work = f"{job.name}, one number: std and interval from {samples:,} draws"
        peer = "NumPy, a million draws"
        yield compare(work, peer, lambda n=samples: ours(n), theirs, check, 0.2)
        if job is arrhenius:
            yield compare(
                "The same, with the default draws", peer, lambda: ours(None), theirs, check, 0.2
            )


def _arrhenius(rows, rng, samples):
    energy, T = rng.normal(EA, EA_STD, samples), rng.normal(750, T_STD, samples)
    return rng.normal(A, A_STD, (1, samples)) * np.exp(-energy / (1000 * R * T))


def table():
    data = frame(10_000_000, T=(700, 800))
    result = ARRHENIUS.propagate(data)

    def check(ours, theirs):
        np.testing.assert_allclose(ours["k_std"], theirs["k"].std, rtol=1e-14)

    # Nothing that `to_frame` computes is kept, so one result serves every run.
    work = "`to_frame()` of Arrhenius, 10 million rows"
    yield compare(
        work, "Its `propagate`", result.to_frame, lambda: ARRHENIUS.propagate(data), check, 3, 5
    )


def on_threads(comparisons):
    """The same comparisons on one thread and on two. NumPy by hand has one in both."""

    def both():
        try:
            for threads in (1, 2):
                set_threads(threads)
                with threadpool_limits(threads):
                    for found in comparisons():
                        label = f"{found.work}; {threads} thread{'s' * (threads > 1)}"
                        yield found._replace(
                            work=label, target=found.target if threads > 1 else None
                        )
        finally:
            set_threads(None)

    return both
