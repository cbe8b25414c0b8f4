"""A bounded folder of checksummed entries. Any fault in it is a miss, never an error."""

import hashlib
import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 256_000_000
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32


def folder() -> Path:
    root = os.environ.get("SYMPROP_CACHE_DIR") or platformdirs.user_cache_dir("symprop", False)
    return Path(os.path.expanduser(root), "kernels")


def _build() -> str:
    """Return a hash of the interpreter and of symprop's source, any of which a kernel may hold."""
    package = Path(__file__).parent.parent
    sources = hashlib.sha256(sys.version.encode())
    # rglob would not follow the link to the adapters.
    for path in sorted(path for depth in range(4) for path in package.glob("*/" * depth + "*.py")):
        with suppress(OSError):
            sources.update(path.read_bytes())
    return sources.hexdigest()


_BUILD = _build()


def key(*parts: object) -> str:
    """Return the name of the entry for these parts, in this build of symprop."""
    return hashlib.sha256(repr((_BUILD, parts)).encode()).hexdigest()


def read(key: str) -> bytes | None:
    """Return an entry's content, or None if it is absent, damaged or not private."""
    path = folder() / (key + _SUFFIX)
    try:
        if not (_is_private(path.parent.stat()) and stat.S_ISREG(path.lstat().st_mode)):
            return None
        with path.open("rb") as file:
            # Ask the open file, since its name may have been given to another by now.
            status = os.fstat(file.fileno())
            if not _is_private(status) or status.st_size > MOST_BYTES:
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        path.touch()  # the entries used longest ago go first
    return content


def write(key: str, content: bytes) -> None:
    """Store an entry, unless the folder cannot take it safely."""
    directory = folder()
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(directory.stat()):
            return
        handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", directory)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(draft, directory / (key + _SUFFIX))  # readers see all of an entry, or none
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(directory)


def _checksum(key: str, content: bytes) -> bytes:
    """Hash the key with the content, so that one entry cannot pass for another."""
    return hashlib.sha256(key.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write a file. An entry is machine code, so that matters."""
    if not hasattr(os, "geteuid"):  # Windows guards the user's folders by access lists
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(directory: Path) -> None:
    entries = []
    for path in directory.glob("*" + _SUFFIX):
        with suppress(OSError):  # another process may be trimming too
            status = path.lstat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    kept = 0
    for _, size, path in sorted(entries, reverse=True):
        kept += size
        if kept > MOST_BYTES:
            with suppress(OSError):
                path.unlink()
