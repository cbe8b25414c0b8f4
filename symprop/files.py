"""Writing a file so that a failure leaves the old one whole."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from symprop.errors import SympropError


@contextmanager
def replacing(path: Any) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended well."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise SympropError(f"{path!r:.60} is no path. Give a file's name.")
    try:
        if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/stdout
            with open(path, "wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path, strict=os.path.islink(path)))
        if target.exists() and not os.access(target, os.W_OK):  # renaming over it would succeed
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        draft = target.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            with open(draft, "xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SympropError(
            f"{os.fspath(path)!r} cannot be written: {error.strerror or error}. "
            "Name a file in a folder that exists, has room, and that you may write to."
        ) from error
