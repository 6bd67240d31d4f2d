import pytest

import safedecode
from safedecode.cli.demo import train_demo_model


@pytest.fixture
def installation():
    handle = safedecode.install()
    yield handle
    handle.uninstall()


@pytest.fixture
def program_directory(tmp_path, monkeypatch):
    """The working directory for `processes.write_program`, with a model of 512 pieces."""
    (tmp_path / "small.model").write_bytes(train_demo_model().serialized_model_proto())
    monkeypatch.setenv("MODEL", str(tmp_path / "small.model"))
    monkeypatch.chdir(tmp_path)
    return tmp_path
