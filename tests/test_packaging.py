import configparser
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {
        ".".join([name, *marker.parent.relative_to(ROOT / folder).parts])
        for name, folder in [("symprop", "symprop"), ("symprop.adapters", "adapters")]
        for marker in (ROOT / folder).rglob("__init__.py")
    }
    assert set(config["options"]["packages"].split()) == found


def test_a_scalar_budget_imports_no_heavy_library():
    program = """
import sys
import scipy.special  # which in older releases imports more of SciPy
before = set(sys.modules)
from symprop import Model, Normal
print(Model("y = exp(x)", x=Normal(1, 0.01)).propagate()["y"].budget())
print(*sys.modules.keys() - before)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT)
    heavy = {"sklearn", "numba", "pandas", "matplotlib", "pint", "dask", "scipy.stats"}
    heavy |= {"scipy.optimize", "scipy.sparse", "scipy.linalg"}
    assert not heavy & set(printed.splitlines()[-1].split())


def test_help_and_a_mistake_in_the_arguments_import_no_library():
    for argument in ("--help", "evaluate"):
        command = [sys.executable, "-X", "importtime", "-m", "symprop", argument]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
        assert "usage: symprop" in done.stdout + done.stderr
        assert "symprop.cli.main" in done.stderr
        assert "numpy" not in done.stderr
