"""What cannot be stored is refused by name, and a failed save harms nothing."""

import errno
import os
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import symprop as sp
from symprop.storage import archive, load, save
from tests.storage import models
from tests.storage.models import adapted, quietly, rows_for

MODEL = sp.Model("y = 2*x", x=sp.Normal(np.arange(3.0), 0.1))


class OwnNormal(sp.Normal):
    pass


class OwnFamily(stats.rv_continuous):
    def _stats(self):
        return 0.5, 1 / 12, 0, 0


def _prediction():
    fitted = models.linear()
    return sp.Model(y=fitted.propagate(rows_for(fitted))["y"])


def _foreign_kernel():
    kernel = kernels.Matern(nu=0.7) + kernels.WhiteKernel()
    return adapted(GaussianProcessRegressor(kernel, optimizer=None))


def _own_link():
    return adapted(
        TransformedTargetRegressor(
            LinearRegression(), func=lambda y: y**1.5, inverse_func=lambda y: y ** (1 / 1.5)
        )
    )


REFUSED = {
    "Python function": lambda: sp.Model(y=sp.Function(lambda x: x**2, "x")),
    "OwnNormal": lambda: sp.Model(y=OwnNormal(1, 0.1)),
    "OwnFamily": lambda: sp.Model(y=sp.Distribution(OwnFamily(a=0, b=1, name="uniform")())),
    "estimator's predictions": _prediction,
    "joint parameters": lambda: sp.Model(y=models.several().parameters["y_a"]),
    "KNeighborsRegressor": lambda: adapted(KNeighborsRegressor(), cv=3),
    "step FunctionTransformer": lambda: adapted(
        make_pipeline(FunctionTransformer(lambda X: X**1.5), LinearRegression())
    ),
    "the step": _own_link,
    "kernel Matern": _foreign_kernel,
    "line break": lambda: sp.Model("y = 2*x").rename({"x": "two\nlines"}),
    "label Fraction": lambda: sp.Model(y=pd.Series([1.0], index=[Fraction(1, 3)])),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_stored_is_refused_by_name(reason, tmp_path):
    model = quietly(REFUSED[reason])
    with pytest.raises(sp.SympropError, match=f"'y' cannot be saved: .*{reason}"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_fit_with_a_loss_of_its_own_needs_no_code(tmp_path):
    X, Y = models.training()
    loss = lambda z: np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])  # noqa: E731
    fitted = sp.fit("y = c + d*a + b", X.join(Y.y), {"c": 1, "d": 1}, loss=loss, f_scale=0.3)
    fitted.save(tmp_path / "fit")
    assert str(load(tmp_path / "fit").summary()) == str(fitted.summary())


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(fault, tmp_path, monkeypatch):
    path = tmp_path / "model"
    sp.Model(y=1).save(path)
    before = path.read_bytes()

    def fail(*_, **__):
        raise fault

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(sp.SympropError if isinstance(fault, OSError) else KeyboardInterrupt):
        MODEL.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="It needs POSIX permissions.")
def test_saving_keeps_permissions_and_follows_links(tmp_path):
    path, link, plain = tmp_path / "model", tmp_path / "link", tmp_path / "plain"
    plain.touch()
    sp.Model(z=1).save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    MODEL.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert load(path).outputs == ("y",)


@pytest.mark.parametrize("action", [MODEL.save, load])
def test_a_bad_path_is_named(action, tmp_path):
    for path in (tmp_path / "absent" / "model", tmp_path):
        with pytest.raises(sp.SympropError, match=path.name):
            action(path)
    for path in (None, 3, "", "a\0b"):
        with pytest.raises(sp.SympropError, match="not a path"):
            action(path)


def test_only_a_model_is_saved(tmp_path):
    with pytest.raises(sp.SympropError, match=r"Wrap a result in Model"):
        save(MODEL.propagate(), tmp_path / "model")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_DOCUMENT_BYTES"])
def test_a_limit_holds_for_saving_and_for_loading(limit, tmp_path, monkeypatch):
    MODEL.save(tmp_path / "model")
    monkeypatch.setattr(archive, limit, 200)
    for action in (MODEL.save, load):
        with pytest.raises(sp.SympropError, match="limit in a model file"):
            action(tmp_path / "model")
