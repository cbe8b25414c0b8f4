"""Threads, worker processes and Ctrl-C change no result."""

import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from symprop import Model, Normal, SympropError, set_threads
from symprop.core.threads import copy_threaded, map_threaded, thread_count

MODEL = Model("y = a*exp(x)", a=Normal(2, 0.1))
X = np.linspace(0, 1, 3_000_001)  # several tasks


@pytest.fixture(autouse=True)
def default_threads():
    yield
    set_threads(None)


def stds(x=X):
    return MODEL.propagate({"x": x}, engine="numba", check=False)["y"].std


def test_the_number_of_threads_changes_no_bit():
    set_threads(1)
    alone = stds()
    assert abs(alone / (0.1 * np.exp(X)) - 1).max() < 1e-15
    for count in (2, 7):
        set_threads(count)
        assert np.array_equal(stds(), alone)


def test_threads_may_compile_and_run_one_model_at_once():
    model = Model("y = a*log(x) + a", a=Normal(2, 0.1))

    def std(x):
        return model.propagate({"x": x}, engine="numba", check=False)["y"].std

    columns = [np.linspace(1, top, 5000) for top in range(2, 10)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(list(pool.map(std, columns)), 0.1 * (np.log(columns) + 1))


@pytest.mark.slow
@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods()[:2])
def test_multiprocessing_workers_agree_with_their_parent(start):
    expected = stds()[:50]  # threads have run before the fork
    with multiprocessing.get_context(start).Pool(1) as pool:
        options = {"engine": "numba", "check": False}
        found = pool.apply_async(MODEL.propagate, [{"x": X[:50]}], options).get(120)
    assert np.array_equal(found["y"].std, expected)


@pytest.mark.slow
def test_joblib_workers_agree_with_their_parent():
    parts = [X[:50], X[-50:]]
    propagate = joblib.delayed(MODEL.propagate)
    found = joblib.Parallel(2)(propagate({"x": x}, engine="numba", check=False) for x in parts)
    assert np.array_equal([one["y"].std for one in found], [stds(x) for x in parts])


def test_the_limit_holds_for_nested_work_too():
    def inner(_):
        time.sleep(0.002)
        return threading.get_ident()

    set_threads(2)
    used = map_threaded(lambda _: map_threaded(inner, range(4)), range(4))
    assert len({thread for some in used for thread in some}) <= 2
    set_threads(1)
    assert set(map_threaded(inner, range(4))) == {threading.get_ident()}


def test_set_threads_outranks_the_environment(monkeypatch):
    monkeypatch.delenv("SYMPROP_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert thread_count() == 3
    monkeypatch.setenv("SYMPROP_NUM_THREADS", "5")
    assert thread_count() == 5
    set_threads(4)
    assert thread_count() == 4


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_a_bad_number_of_threads_is_refused(count):
    with pytest.raises(SympropError, match="whole number"):
        set_threads(count)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="signals the main thread")
def test_ctrl_c_drops_the_remaining_tasks_and_leaves_no_thread(ctrl_c_interrupts):
    started, before = [], set(threading.enumerate())

    def work(task):
        started.append(task)
        if task == 4:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.02)

    set_threads(2)
    with pytest.raises(KeyboardInterrupt):
        map_threaded(work, range(200))
    assert len(started) < 200
    assert set(threading.enumerate()) <= before


def test_a_threaded_copy_is_equal_and_separate():
    copy = copy_threaded(X)
    assert np.array_equal(copy, X) and not np.shares_memory(copy, X)
