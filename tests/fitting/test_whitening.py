"""The whitening operator against the covariance written out, for every mixture of errors."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from symprop.fitted.drift import OrnsteinUhlenbeck
from symprop.fitting.effects.covariance import (
    GroupBlocks,
    ObservedRows,
    ResidualCovariance,
    SerialCorrelation,
    StatedErrors,
)
from symprop.fitting.effects.whitening import Whitening
from symprop.linalg import Segments

ROWS = 12


@settings(max_examples=70, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 3), *[st.booleans()] * 6)
def test_it_inverts_the_covariance(seed, responses, own, shared, prior, groups, series, repeats):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(ROWS) % 2) if groups else None
    times = rng.permutation(np.cumsum(rng.uniform(0.5, 2, ROWS)))
    times[: 2 * repeats] = times[0]
    present = np.sort(rng.permutation(responses * ROWS)[2:])
    (response, row), count, step = np.divmod(present, ROWS), len(present), 1.5
    observed = ObservedRows(
        tuple("uvw"[:responses]),
        response,
        row,
        *np.zeros((2, count)),
        levels=(labels[row],) if groups else (),
        times=times[row],
    )
    width = 3 * (shared or prior)
    stated = StatedErrors(
        rng.normal(size=(count, 2 * own)),
        rng.normal(size=(count, width)) * shared,
        rng.normal(size=(2 * prior, width)),
    )
    share = 0.3 * (series and repeats)
    std, effects = rng.uniform(0.5, 2, count), rng.normal(size=(count, 2))
    covariance = ResidualCovariance(
        observed,
        std,
        stated,
        SerialCorrelation(0.6, step, share) if series else None,
        (GroupBlocks(Segments.of(labels[row]), effects, np.eye(2)),) if groups else (),
    )

    def same(values):
        return values[:, None] == values

    together = same(response) * (same(labels[row]) if groups else 1)
    correlation = np.eye(count)
    if series:
        decayed = together * 0.6 ** (abs(times[row][:, None] - times[row]) / step)
        correlation = share * correlation + (1 - share) * decayed
    rows = correlation * np.outer(std, std)
    rows += stated.own @ stated.own.T * same(row)
    if groups:
        rows += effects @ effects.T * same(labels[row])
    loadings = np.vstack([stated.shared, stated.priors])
    whole = np.pad(rows, (0, 2 * prior)) + loadings @ loadings.T

    whitening, identity = Whitening.of(covariance), np.eye(len(whole))
    matrix = whitening(identity)
    assert matrix @ whole @ matrix.T == approx(identity, abs=1e-8)
    assert whitening.transposed(identity) == approx(matrix.T, abs=1e-8)
    of_priors = np.linalg.slogdet(stated.priors @ stated.priors.T)[1]
    assert whitening.log_determinant == approx(np.linalg.slogdet(whole)[1] - of_priors)


def test_drift_decays_exponentially_within_each_label():
    time, label = np.array([3, 0, 1, 1, 2.5, 7]), np.array([5.0, 5, 5, 5, 2, 2])
    loadings = OrnsteinUhlenbeck(2).basis_for([time, label]).loadings([time, label])[:, 0]
    expected = np.exp(-abs(time[:, None] - time) / 2) * (label[:, None] == label)
    assert loadings @ loadings.T == approx(expected)
