"""A file that is replaced is never more open than it was."""

import os

import pytest

from symprop.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_the_draft_and_the_new_file_have_the_old_mode(mode, tmp_path):
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    with replacing(path) as draft:
        assert os.fstat(draft.fileno()).st_mode & 0o777 == mode
    assert path.stat().st_mode & 0o777 == mode
