import pytest
from reviewing import write_archive


@pytest.fixture
def untrained(tmp_path, monkeypatch):
    """The current folder, with the videos `op` and `other`, and no run."""
    monkeypatch.chdir(tmp_path)
    write_archive(tmp_path, ("op", "other"))
    return tmp_path
