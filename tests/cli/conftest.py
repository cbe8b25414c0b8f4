import shlex
from pathlib import Path

import pytest

from symprop.cli.main import main


@pytest.fixture
def symprop(tmp_path, monkeypatch, capsys):
    """Runs a command line among some files, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    Path("double.toml").write_text('equations = "y = 2*x"')

    def run(command, **files):
        for name, content in files.items():
            encoded = content if isinstance(content, bytes) else content.encode()
            Path(name.replace("_", ".")).write_bytes(encoded)
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
