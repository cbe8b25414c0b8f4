"""Writing a file so that a failure leaves the old one whole."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
        target = Path(os.path.realpath(path))
        if target.is_symlink():
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if target.exists() and not os.access(target, os.W_OK):  # renaming over it would succeed
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        draft = target.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            old = target.stat() if target.is_file() else None
            # Until it is complete, only its owner may read the draft of an existing file.
            opener = partial(os.open, mode=old.st_mode & 0o600 if old else 0o666)
            with open(draft, "xb", opener=opener) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if old:
                _copy_access(old, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SympropError(
            f"{os.fspath(path)!r} cannot be written: {error.strerror or error}. "
            "Name a file in a folder that exists, has room, and that you may write to."
        ) from error


def _copy_access(old: os.stat_result, draft: Path) -> None:
    """Give the draft the old file's group and mode. Its rights never pass to another group."""
    mode = stat.S_IMODE(old.st_mode)
    if draft.stat().st_gid != old.st_gid:
        try:
            os.chown(draft, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    draft.chmod(mode)
