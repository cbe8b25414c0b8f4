"""A file that is replaced is never more open than it was."""

import os

import pytest

from symprop.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs groups and modes")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_the_draft_is_private_and_the_file_keeps_its_mode(mode, tmp_path):
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    with replacing(path) as draft:
        assert os.fstat(draft.fileno()).st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("may_change_group", [True, False])
def test_a_groups_rights_never_pass_to_another(may_change_group, tmp_path, monkeypatch):
    path = tmp_path / "file"
    path.touch()
    path.chmod(0o640)
    others = {*os.getgroups(), *[1] * (os.geteuid() == 0)} - {path.stat().st_gid}
    if not others:
        pytest.skip("the user has only one group")
    os.chown(path, -1, min(others))

    def refuse(*arguments):
        raise PermissionError

    if not may_change_group:
        monkeypatch.setattr(os, "chown", refuse)
    with replacing(path):
        pass
    assert (path.stat().st_gid == min(others)) == may_change_group
    assert path.stat().st_mode & 0o777 == (0o640 if may_change_group else 0o600)
