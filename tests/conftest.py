import gc
import os
import signal
import tempfile
import threading

import pytest

# The tests must neither read nor fill the user's own kernel cache.
_cache = tempfile.TemporaryDirectory(prefix="symprop-tests-")
os.environ.setdefault("SYMPROP_CACHE_DIR", _cache.name)
os.environ.setdefault("MPLBACKEND", "agg")
# Two test processes share the cores, and idle BLAS and OpenMP threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SYMPROP_NUM_THREADS", "2")
# The libraries and the collected tests are millions of objects, which each full collection walks.
gc.set_threshold(50_000, 20, 20)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def ctrl_c_interrupts():
    """A shell starts its background jobs with Ctrl-C ignored."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread receives signals")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)
