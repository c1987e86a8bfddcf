import runpy
import shutil
from pathlib import Path

import numba
import pytest

import surgphase

SOURCES = Path(surgphase.__file__).parent.rglob("*.py")
COMPILING = [path for path in SOURCES if any(w in path.read_text() for w in ("njit(", "compiled("))]
DOUBLE = "from surgphase.models.runtime import compiled\n@compiled()\ndef double(x): return 2 * x"


@pytest.fixture
def unwritable(tmp_path, monkeypatch):
    """A file stands where each cache folder would be, since permissions do not stop root."""
    (tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path


@pytest.mark.parametrize("source", COMPILING, ids=lambda path: path.stem)
def test_kernels_can_be_imported_where_nothing_can_be_written(source, unwritable):
    assert "compiled" in runpy.run_path(str(shutil.copy(source, unwritable)))


def test_a_function_is_compiled_there_too(unwritable):
    (unwritable / "double.py").write_text(DOUBLE)
    double = runpy.run_path(str(unwritable / "double.py"))["double"]
    assert double(21) == 42 and double.signatures
    assert double.stats.cache_path is None


def test_elsewhere_its_code_is_kept(tmp_path):
    (tmp_path / "double.py").write_text(DOUBLE)
    assert runpy.run_path(str(tmp_path / "double.py"))["double"].stats.cache_path
