"""Saving and loading."""

import os
from pathlib import Path
from typing import Any

from symprop.errors import SympropError
from symprop.model import Model
from symprop.records import Invalid, TooNew
from symprop.storage import archive, codec
from symprop.storage.upgrade import Upgrader


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model as data alone. If that fails, a file already at `path` stays whole."""
    if not isinstance(model, Model):
        raise SympropError(
            f"Only a Model or a Fit can be saved, but got {model!r:.60}. Wrap a result in "
            "Model(...), and a scikit-learn estimator in from_sklearn."
        )
    target = _as_path(path)
    records, arrays = codec.encode(model)
    try:
        codec.decode(records, codec.Reader(arrays))  # never write what would not load
    except Invalid as fault:
        raise SympropError(f"The model cannot be saved to {str(target)!r}: {fault}.") from None
    archive.write(target, records, arrays)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `Model.save` wrote. No code in the file is run.

    It has the same sources as the model that was saved, so the two stay correlated.

    Parameters
    ----------
    path : str or path
        The file, from this release or any earlier one.

    Returns
    -------
    Model
        A `Fit`, if that is what was saved.

    Examples
    --------
    >>> from symprop import Model, Normal, load
    >>> Model("y = 2*x", x=Normal(1, 0.1)).save("double.symprop")
    >>> load("double.symprop").propagate()["y"]
    y = 2.00(20)
    """
    source = _as_path(path)
    try:
        records, arrays, version = archive.read(source)
        return codec.decode(
            records, (codec.Reader if version == archive.VERSION else Upgrader)(arrays)
        )
    except Invalid as fault:
        raise SympropError(
            f"{str(source)!r} is damaged: {fault}. Fetch another copy, or save the model again."
        ) from None
    except TooNew as unknown:
        raise SympropError(
            f"{str(source)!r} is from a later release, or damaged: a record holds {unknown}. "
            "Upgrade symprop, or first import the module that defines it."
        ) from None
    except OSError as error:
        raise SympropError(
            f"{str(source)!r} cannot be read: {error.strerror or error}. Check the path."
        ) from error


def _as_path(path: Any) -> Path:
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise SympropError(f"{path!r:.60} is not a path. Give one such as 'model.symprop'.")
    return Path(os.path.expanduser(text))
