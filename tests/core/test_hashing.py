import ast
import shutil

import pytest
from workspaces import ENVIRONMENT, repro

from surgphase.core import hashing, workspace

LIBRARY = {
    "__init__.py": "",
    "paths.py": "USED = 1\nOTHER = 2\n",
    "kit/__init__.py": "from .inner import helper as renamed\nfrom .stars import *\n",
    "kit/inner.py": (
        "from math import floor as rounded\nfrom .. import paths\n"
        "TABLE = {}\nTABLE['key'] = 3\n"
        "def shadowed(): return 4\n"
        "def helper(shadowed=5): return rounded(paths.USED + shadowed), TABLE\n"
        "def unrelated(): return 6\n"
    ),
    "kit/inner_files/page.css": "seven",
    "kit/stars.py": "def star():\n    from ..late import Late\n    return Late\nDULL = 8\n",
    "late.py": "class Base:\n    size = 9\nclass Late(Base):\n    pass\n",
    "dotted.py": "@versioned\ndef stable(): return 10\ndef plain(): return stable() + 11\n",
    "kinds.py": (
        "class Meant: size = 16\nclass Bound: size = 17\nclass Hinted: size = 18\n"
        "class Field: size = 19\nclass Checked: size = 20\nT = 21\n"
        "type Alias = list[Meant]\ntype Unused = Literal[0, 22]\n"
        "class Box[T: Bound]:\n    Field: Field\n    item: T\n"
        "    def hinted(self, a: Hinted) -> Hinted: ...\n"
        "    @validate_call\n    def checked(self, a: Checked): ...\n"
    ),
    "slow.py": "def wanted(): return 23\ndef unwanted(): return 24\n",
    "config/__init__.py": "",
    "config/params.py": (
        "class Mine: size = 12\nclass Theirs: size = 13\n"
        "class Params:\n    mine: Mine\n    theirs: Theirs\n"
    ),
    "../stages/beside.py": "NEAR = 14\n",
    "../stages/stage.py": (
        "import surgphase.dotted\nfrom beside import NEAR\n"
        "from surgphase.config.params import Params\nfrom surgphase.kit import renamed, star\n"
        "from surgphase.kinds import Alias, Box\n"
        "lazy from surgphase.slow import unwanted, wanted\n"
        "params = Params()\nprint(Alias, Box, wanted())\n"
        "print(renamed(), star(), surgphase.dotted.plain(), params.mine, NEAR, 15)\n"
    ),
}


@pytest.mark.parametrize(
    ("old", "new", "reruns"),
    [
        *((f" {n}", " 0", True) for n in (3, 9, 11, 12, 14, 15, 16, 17, 19, 20, 23)),
        *((f" {n}", " 0", False) for n in (4, 6, 8, 10, 13, 18, 21, 22, 24)),
        ("OTHER = 2", "OTHER = 0", False),
        ("USED = 1", "USED = 0", True),
        ("=5", "=0", True),
        ("seven", "0", True),
        ("floor", "ceil", True),
        ("helper as", "unrelated as", True),
        ("    pass\n", '    """A docstring."""\n', False),
        ("rounded(paths.USED + shadowed)", "rounded(  # Why\n(paths.USED) + shadowed,\n)", False),
    ],
)
def test_a_stage_feels_only_the_code_that_it_reaches(old, new, reruns, tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_LIBRARY", tmp_path / "surgphase")

    def hashed(new):
        for name, text in LIBRARY.items():
            (path := tmp_path / "surgphase" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace(old, new))
        return hashing.script_hash(tmp_path / "stages/stage.py")

    assert "".join(LIBRARY.values()).count(old) == 1
    assert (hashed(old) != hashed(new)) == reruns


@pytest.fixture
def library(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(hashing._LIBRARY, tmp_path / "installed/surgphase", ignore=ignored)


@pytest.mark.parametrize(
    ("file", "definition", "reruns", "spared"),
    [
        ("config/sections.py", "ARSTSettings", {"refine"}, {"frames", "pretrain", "teacher"}),
        ("config/sections.py", "LabelSettings", set(), {"frames", "pretrain", "embed"}),
        ("video/preprocessing.py", "Framer", {"frames"}, {"pretrain", "embed", "teacher"}),
        ("models/teacher.py", "Teacher", {"teacher"}, {"sample", "pretrain", "embed"}),
        ("models/outside.py", "OutsideDetector", {"teacher"}, {"sample", "frames", "embed"}),
        ("training/optimiser.py", "Optimiser", {"pretrain", "teacher"}, {"frames", "embed"}),
    ],
)
def test_an_edit_reruns_the_stages_that_use_it(
    file, definition, reruns, spared, library, monkeypatch
):
    def hashes():
        scripts = {name: workspace.TEMPLATE / f"stages/{name}.py" for name in reruns | spared}
        return {(name, hashing.script_hash(script)) for name, script in scripts.items()}

    monkeypatch.setattr(hashing, "_LIBRARY", library)
    before, tree = hashes(), ast.parse((library / file).read_text())
    [edited] = [node for node in tree.body if getattr(node, "name", "") == definition]
    edited.body += ast.parse("added: int").body
    (library / file).write_text(ast.unparse(tree))
    assert {name for name, _ in hashes() - before} == reruns


def test_no_stage_reruns_for_comments_or_a_broken_script_that_is_not_used(
    workspace_copy, library, monkeypatch
):
    for folder in (library, workspace_copy / "stages", workspace_copy / "flows"):
        for path in folder.rglob("*.py"):
            text = path.read_text().replace('"""', '"""Reworded. ', 1)
            path.write_text(f"# A comment\n{text}\n# Another\n")
    (library / "template").mkdir()
    shutil.copy(workspace.TEMPLATE / "params.yaml", library / "template")
    (library / "__init__.py").write_text("open('imported', 'w').close()")
    (workspace_copy / "stages/draft.py").write_text("def unfinished(:")
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", str(library.parent))
    assert repro(workspace_copy) == []
    assert (workspace_copy / "imported").exists()
