"""Model files, whose format docs/file-format.md defines.

`archive` is the container, `codec` turns a model into records and back, and `catalogue` finds each
record. The `*_records` modules register those of the basic classes; others register their own.
"""

from symprop.storage.files import load, save

__all__ = ["load", "save"]
