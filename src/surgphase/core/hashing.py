"""Hashes of the library code behind a stage or a cache entry.

An installed workspace has no `src/` for DVC to watch, so each stage depends on the hash of the
installed modules that it imports, directly or not.
"""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_LIBRARY = Path(__file__).parents[1]


@cache
def code_hash(*modules: str) -> str:
    """Hash the named surgphase modules, and every surgphase module that they import.

    What a module `x.py` reads from a folder `x_files` beside it counts as its code.
    """
    sources: dict[str, bytes] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        path = _LIBRARY.joinpath(*name.split(".")[1:]).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_bytes()
            pending += _imports(sources[name])
            for file in path.parent.glob(f"{path.stem}_files/[!.]*"):
                sources[f"{name}/{file.name}"] = file.read_bytes()
    return digest(sources[name] for name in sorted(sources))


@cache
def library_hash() -> str:
    """Hash all of surgphase, as it was when this process first asked."""
    paths = (path.relative_to(_LIBRARY) for path in _LIBRARY.rglob("*.py"))
    modules = sorted(path for path in paths if path.parts[0] != "template")
    return digest((_LIBRARY / path).read_bytes() for path in modules)


def script_hash(script: Path) -> str:
    """Hash the library code that a script imports."""
    return code_hash(*_imports(script.read_bytes()))


def digest(parts: Iterable[bytes | str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:32]


@cache
def _imports(source: bytes) -> list[str]:
    """Dotted names below `surgphase` that the source imports. Not all of them are modules."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.startswith("surgphase.")]
