"""Model files, whose format docs/file-format.md defines.

`archive` is the container, `schema` has the kinds of field, the `*_records` modules list what a
file can hold, and `codec` turns a model into records and back.
"""

from symprop.storage.files import load, save

__all__ = ["load", "save"]
