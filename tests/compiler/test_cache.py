"""The disk cache saves compiling, and no state of it changes an answer."""

import errno
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from symprop.compiler import store
from symprop.compiler.cache import kernel

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
SCRIPT = """
import numpy as np
from numba.core import event
from symprop import Model, Normal
x = np.linspace(1, 2, 40)
with event.install_recorder("numba:compile") as compiles:
    y = Model("y = a*exp(x)", a=Normal(2, 0.1)).propagate({"x": x}, engine="numba")["y"]
np.testing.assert_allclose([y.value, y.std], [2 * np.exp(x), 0.1 * np.exp(x)], rtol=1e-14)
print("compiled" if compiles.buffer else "loaded")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMPROP_CACHE_DIR", str(tmp_path / "cache"))
    return store.folder()


def scaling(factor):
    @kernel
    def scaled(x):
        return factor * x

    return scaled


def is_loaded(factor):
    scaled = scaling(factor)
    assert scaled(2.0) == 2 * factor
    return bool(scaled.stats.cache_hits)


@pytest.mark.slow
def test_a_second_process_compiles_nothing_unless_its_processor_differs(tmp_path):
    # A copy, since an edit to the source during the test would rightly change the key.
    shutil.copytree(Path(store.__file__).parents[1], tmp_path / "symprop")

    def new_process(**settings):
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | settings, text=True
        ).strip()

    assert [new_process(), new_process()] == ["compiled", "loaded"]
    assert new_process(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "compiled"


@pytest.mark.slow
def test_solvers_that_two_processes_cached_work_side_by_side_in_a_third():
    for rate in 1, 1e7, 1e7:  # a stiff run also loads the explicit solver
        model = f"Model('dx/dt = -{rate}*(x - cos(t)); x(0) = 0', t=10)"
        script = f"from symprop import Model; print({model}.propagate()['x'].value)"
        found = float(subprocess.check_output([sys.executable, "-c", script]))
        wave = rate * (math.cos(10) - math.exp(-10 * rate)) + math.sin(10)
        assert found == pytest.approx(rate * wave / (1 + rate**2), rel=1e-6)


def test_kernels_that_differ_only_in_what_they_hold_stay_apart():
    assert [is_loaded(factor) for factor in (3.0, 5.0, 3.0, 5.0)] == [False, False, True, True]


def test_a_damaged_kernel_is_compiled_again_and_replaced(folder):
    is_loaded(3.0)
    (entry,) = folder.iterdir()
    content = bytearray(entry.read_bytes())
    content[len(content) // 4] ^= 1
    entry.write_bytes(content)
    assert [is_loaded(3.0), is_loaded(3.0)] == [False, True]


@pytest.mark.parametrize("kept", [0, 10, 32, 40])
def test_a_truncated_entry_is_a_miss(folder, kept):
    store.write("a", b"machine code")
    os.truncate(folder / "a.kernel", kept)
    assert store.read("a") is None


def test_an_entry_cannot_pass_for_another(folder):
    store.write("a", b"machine code")
    (folder / "a.kernel").rename(folder / "b.kernel")
    assert store.read("b") is None


@pytest.mark.parametrize("failure", [errno.ENOSPC, errno.EROFS, errno.EACCES])
@pytest.mark.parametrize("step", ["tempfile.mkstemp", "os.replace"])
def test_a_full_or_read_only_disk_keeps_what_it_had(folder, monkeypatch, failure, step):
    def fail(*_):
        raise OSError(failure, os.strerror(failure))

    store.write("a", b"old")
    monkeypatch.setattr(step, fail)
    store.write("b", b"new")
    assert (store.read("a"), store.read("b")) == (b"old", None)
    assert [path.name for path in folder.iterdir()] == ["a.kernel"]


def test_a_file_in_place_of_the_folder_only_costs_time(folder):
    folder.parent.write_text("not a folder")
    assert [is_loaded(3.0), is_loaded(3.0)] == [False, False]


@posix_only
@pytest.mark.parametrize("name", ["", "a.kernel"])
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_what_others_can_write_is_not_loaded(folder, name, mode):
    store.write("a", b"machine code")
    assert store.read("a") == b"machine code"
    (folder / name).chmod(mode)
    assert store.read("a") is None


@posix_only
def test_another_users_folder_is_neither_read_nor_written(folder, monkeypatch):
    store.write("a", b"machine code")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    store.write("b", b"more")
    assert store.read("a") is None
    assert not (folder / "b.kernel").exists()


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        store.write(key, bytes(1000))
        os.utime(folder / f"{key}.kernel", (age, age))
    (folder / "notes.txt").write_bytes(bytes(5000))
    store.read("a")
    store.write("d", bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


@posix_only
def test_writers_side_by_side_publish_only_whole_entries():
    contents = [bytes([writer]) * 100_000 for writer in range(4)]

    def write_and_read(content):
        store.write("a", content)
        return store.read("a")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, contents * 10)) <= set(contents)
