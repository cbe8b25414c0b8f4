"""Model files taken apart and put together again, with checksums that are right."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from symprop.storage.archive import VERSION

VERSION_1 = Path(__file__).parent / "version_1"
ADDED = Path(__file__).parent / "added"
CURRENT = Path(__file__).parent / f"version_{VERSION}"
FIXTURES = {p.stem: p for folder in (VERSION_1, ADDED) for p in sorted(folder.glob("*.symprop"))}
FIXTURES |= {f"{p.stem} {VERSION}": p for p in sorted(CURRENT.glob("*.symprop"))}


def schema_line(record):
    fields = "; ".join(f"{name} {kind}" for name, kind in record.fields.items())
    family = f" ({record.family})" if record.family != record.name else ""
    return f"{record.name}{family}: {fields}".rstrip()


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


class Opened:
    """A fixture, read without symprop."""

    def __init__(self, kind):
        members = members_of(FIXTURES[kind])
        self.document = json.loads(members["model.json"])
        self.records = self.document["records"]
        self.arrays = [
            np.load(io.BytesIO(members[f"arrays/{number}.npy"]))
            for number in range(self.document["arrays"])
        ]

    def first(self, name):
        return next(record for record in self.records if record["type"] == name)

    def change_array(self, record, field, change):
        """Only for this field, though others may share the array."""
        self.arrays.append(change(self.arrays[record[field]].copy()))
        record[field] = len(self.arrays) - 1

    def write(self, path):
        members = {"model.json": json.dumps({**self.document, "arrays": len(self.arrays)})}
        members |= {f"arrays/{n}.npy": npy(array) for n, array in enumerate(self.arrays)}
        return write_members(path, members)
