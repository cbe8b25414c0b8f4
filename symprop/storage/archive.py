"""The container: a zip of one JSON document and of arrays.

Nothing in it is compressed, so a file cannot ask for more memory than its own size suggests.
"""

import errno
import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.files import replacing
from symprop.records import Invalid, require, require_small

FORMAT, VERSION = "symprop model", 2
MAX_FILE_BYTES = 4_000_000_000
MAX_DOCUMENT_BYTES = 200_000_000
_DOCUMENT = "model.json"
_DTYPES = ("<f8", "<f4", "<i8", "<i4", "<u8", "|b1")


def write(path: Path, records: Sequence[Any], arrays: Sequence[Array]) -> None:
    head = json.dumps({"format": FORMAT, "version": VERSION, "arrays": len(arrays)})
    lines = ",\n".join(json.dumps(record, allow_nan=False) for record in records)
    document = f'{head[:-1]}, "records": [\n{lines}\n]}}\n'.encode()
    _require_within("Its description", len(document), MAX_DOCUMENT_BYTES)
    size = len(document) + sum(array.nbytes + 1000 for array in arrays)
    _require_within("The model", size, MAX_FILE_BYTES)
    # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as members:
        members.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for number, array in enumerate(arrays):
            info = zipfile.ZipInfo(f"arrays/{number}.npy")
            info.file_size = array.nbytes  # from which zipfile tells whether it needs Zip64
            with members.open(info, "w") as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read(path: Path) -> tuple[Any, list[Array], int]:
    """The records, still unchecked, the arrays, and the version of the format."""
    size = path.stat().st_size
    if not path.is_file():
        raise OSError(errno.EINVAL, "it is a folder" if path.is_dir() else "it is no ordinary file")
    _require_within(repr(str(path)), size, MAX_FILE_BYTES)
    with path.open("rb") as file:
        require(size, "it is empty")
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise _foreign(path)
        try:
            with zipfile.ZipFile(file) as members:
                return _read_members(members, path, size)
        except (Invalid, SympropError, MemoryError):
            raise
        except Exception as error:  # zipfile, json and NumPy raise a dozen kinds between them
            raise Invalid(f"it is cut off or corrupt ({error!s:.100})") from None


def _read_members(members: zipfile.ZipFile, path: Path, size: int) -> tuple[Any, list[Array], int]:
    names = members.namelist()
    if _DOCUMENT not in names:
        raise _foreign(path)
    require(len(set(names)) == len(names), "two of its members share a name")
    _require_within(
        f"The description in {str(path)!r}",
        members.getinfo(_DOCUMENT).file_size,
        MAX_DOCUMENT_BYTES,
    )
    document = json.loads(
        _contents(members, _DOCUMENT).decode(), object_pairs_hook=_object, parse_constant=_constant
    )
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign(path)
    version, count = document.get("version"), document.get("arrays")
    require(type(version) is int and version >= 1, f"its version is {version!r:.40}")
    if document["version"] > VERSION:
        raise SympropError(
            f"{str(path)!r} has version {version!s:.20} of the file format, and this release "
            f"reads up to version {VERSION}. Upgrade symprop."
        )
    require(
        document.keys() == {"format", "version", "arrays", "records"}, "its header is incomplete"
    )
    require(count == len(names) - 1, f"it lists {count!r:.20} arrays, but holds {len(names) - 1}")
    require(sum(info.compress_size for info in members.infolist()) <= size, "its members overlap")
    arrays = [_array(_contents(members, f"arrays/{n}.npy")) for n in range(len(names) - 1)]
    return document["records"], arrays, document["version"]


def _contents(members: zipfile.ZipFile, name: str) -> bytes:
    """zipfile compares them with their checksum."""
    info = members.getinfo(name)
    require(info.compress_type == zipfile.ZIP_STORED, "it was compressed after saving")
    require(info.compress_size == info.file_size, f"{name} has two sizes")
    return members.read(info)


def _array(contents: bytes) -> Array:
    stream = io.BytesIO(contents)
    require(np.lib.format.read_magic(stream) == (1, 0), "an array has another version of .npy")
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.str in _DTYPES, f"an array has the type {dtype!s:.40}")
    require_small(shape, MAX_FILE_BYTES)
    require(
        math.prod(shape) * dtype.itemsize == len(contents) - stream.tell(),
        f"an array does not have its stated shape {shape}",
    )
    stream.seek(0)
    return np.asarray(np.lib.format.read_array(stream, allow_pickle=False))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    require(len(members) == len(pairs), "a key is repeated")
    return members


def _constant(word: str) -> None:
    raise Invalid(f"{word} is not JSON")


def _require_within(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise SympropError(
            f"{what} takes {size / 1e6:,.0f} MB, and the limit in a model file is "
            f"{limit / 1e6:,.0f} MB. Keep data out of the model, and pass it to propagate."
        )


def _foreign(path: Path) -> SympropError:
    return SympropError(f"{str(path)!r} is not a model file. Give one that Model.save wrote.")
