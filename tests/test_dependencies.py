import ast
import re
import tomllib
from importlib.metadata import packages_distributions

import pytest

from surgphase.core.workspace import TEMPLATE


def plain(requirement):
    return re.sub(r"[._]", "-", re.match(r"[\w.-]+", requirement)[0].lower())


@pytest.mark.parametrize(
    ("folders", "extra"),
    [(["src", "stages", "flows"], "cluster"), (["tests", "benchmarks"], "dev")],
)
def test_every_import_is_declared_and_pinned(folders, extra):
    project = tomllib.loads((TEMPLATE / "pyproject.toml").read_text())["project"]
    declared = set(map(plain, project["dependencies"] + project["optional-dependencies"][extra]))
    pinned = set(map(plain, (TEMPLATE / "constraints.txt").read_text().split()))
    imported = set()
    for path in (path for folder in folders for path in (TEMPLATE / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    sources = packages_distributions()
    used = {plain(each) for name in imported for each in sources.get(name.split(".")[0], [])}
    assert used - declared - {"surgphase"} == set()
    assert declared - pinned == set()
