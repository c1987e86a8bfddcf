"""Hashes of data, and of the code behind a stage or a stored result.

Code is hashed by the top-level definitions that it reaches by name, through imports and
re-exports, and without comments, docstrings or layout. So an edit reruns only what can feel it.
"""

import ast
import hashlib
import symtable
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_LIBRARY = Path(__file__).parents[1]
# Every stage reads all the settings. A section counts only for code that says `params.<section>`.
_PARAMS = "surgphase.config.params.Params"
_ON_IMPORT = "<import>"  # The name of a module's statements that define nothing


def digest(parts: Iterable[bytes | str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:32]


def versioned[T](function: T) -> T:
    """Marks a function for whose results a version number stands. Hashes do not look inside it."""
    return function


@cache
def code_hash(*names: str) -> str:
    """Hash these modules or definitions of surgphase, and all that they reach."""
    return _reached(names, None)


def script_hash(script: Path) -> str:
    """Hash a script, and all that it reaches in surgphase and in the modules beside it."""
    try:
        return _reached([script.stem], script.parent)
    except SyntaxError, ValueError, ImportError:  # Python says what is wrong, if it is ever run.
        return digest([script.read_bytes()])


@cache
def library_hash() -> str:
    """Hash all of surgphase, as it was when this process first asked."""
    paths = (path.relative_to(_LIBRARY) for path in _LIBRARY.rglob("*.py"))
    modules = sorted(path for path in paths if path.parts[0] != "template")
    return digest((_LIBRARY / path).read_bytes() for path in modules)


def _reached(names: Iterable[str], scripts: Path | None) -> str:
    """What a module `x.py` reads from a folder `x_files` beside it counts as its code."""

    @cache
    def find(name: str) -> _Module | None:
        top, *rest = name.split(".")
        if home := _LIBRARY if top == "surgphase" else scripts and scripts / top:
            base = home.joinpath(*rest)
            for path in (base / "__init__.py", base.parent / f"{base.name}.py"):
                if path.is_file():
                    return _parse(name, path, path.read_bytes())
        return None

    pending, seen, code = list(names), set(), set[bytes | str]()
    while pending:
        seen.add(name := pending.pop())
        top, *rest = name.split(".")
        if not (module := find(top)):
            continue
        while rest and (inner := find(f"{module.name}.{rest[0]}")):
            module, rest = inner, rest[1:]
        if rest == [_ON_IMPORT]:
            files = module.path.parent.glob(f"{module.path.stem}_files/[!.]*")
            code |= {digest([file.name, file.read_bytes()]) for file in files}
        pending += module.lead_to(rest, code) - seen
    return digest(sorted(map(str, code)))


class _Module:
    def __init__(self, name: str, path: Path, source: bytes) -> None:
        self.name, self.path = name, path
        tree = _Substance().visit(ast.parse(source, path))
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        self.imports = defaultdict[str, set[str]](set)  # The full names that a name stands for
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.split(".")[0]
                    self.imports[alias.asname or top].add(alias.name if alias.asname else top)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    self.imports[alias.asname or alias.name].add(f"{origin}.{alias.name}")
        self.statements = defaultdict[str, list[ast.stmt]](list)
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and f"{name}.{node.name}" == _PARAMS:
                for field in [each for each in node.body if isinstance(each, ast.AnnAssign)]:
                    self.statements[f"<{ast.unparse(field.target)}>"].append(field)
                node.body = [each for each in node.body if not isinstance(each, ast.AnnAssign)]
                node.body.append(ast.Pass())
            for defined in _defines(node):
                self.statements[defined].append(node)

    def lead_to(self, attributes: list[str], code: set[bytes | str]) -> set[str]:
        """Add the code of `module.<attributes>` to `code`, and return the full names in it."""
        if not attributes:
            exported = self.imports if self.path.stem == "__init__" else {}
            return {f"{self.name}.{name}" for name in [*self.statements, *exported]}
        name, *rest = attributes
        reached = set()
        for star in self.imports.get("*", ()):
            reached.add(star.removesuffix("*") + ".".join(attributes if name != "*" else []))
        for target in self.imports.get(name, ()):
            code.add(f"{self.name}.{name} is {target}")
            reached.add(".".join([target, *rest]))
        if statements := self.statements.get(name):
            texts = [_text(each) for each in statements]
            code.add("\n".join([f"{self.name}.{name}", *texts]))
            reached.add(f"{self.name}.{_ON_IMPORT}")
            for text in texts:
                chains, sections = _uses(text)
                reached |= {f"{self.name}.{chain}" for chain in chains}
                reached |= {f"{_PARAMS.rpartition('.')[0]}.<{each}>" for each in sections}
        return {each.rstrip(".") for each in reached}


_parse = cache(_Module)


class _Substance(ast.NodeTransformer):
    """Drops what never runs: docstrings, `pass`, and annotations that no decorator can read."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if not node.decorator_list:
            node.returns = None
            for each in ast.walk(node.args):
                if isinstance(each, ast.arg):
                    each.annotation = None
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not _is_idle(each)] or [ast.Pass()]
        return node


def _is_idle(node: ast.stmt) -> bool:
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _defines(node: ast.stmt) -> list[str]:
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Pass():
            return []
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            # `@app.command` adds to `app`.
            calls = (d.func if isinstance(d, ast.Call) else d for d in node.decorator_list)
            hosts = (ast.unparse(each.value) for each in calls if isinstance(each, ast.Attribute))
            return [node.name, *hosts]
        case ast.TypeAlias():
            return [node.name.id]
        case ast.Assign() | ast.AnnAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for target in targets for part in ast.walk(target)]
            if not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
                return [part.id for part in parts if isinstance(part, ast.Name)]
    return [_ON_IMPORT]


@cache
def _text(node: ast.stmt) -> str:
    opaque = "versioned" in map(ast.unparse, getattr(node, "decorator_list", []))
    return "" if opaque else ast.unparse(node)


@cache
def _uses(text: str) -> tuple[set[str], set[str]]:
    """A statement's names that are not local, such as `workspace.LABELS`, and its sections."""
    nodes = list(ast.walk(ast.parse(text)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    inner = {node.value for node in attributes}
    outer = set(_outer_names(symtable.symtable(text, "", "exec")))
    chains = (ast.unparse(n) for n in nodes if _is_chain(n) and n not in inner)
    return (
        {chain for chain in chains if chain.split(".")[0] in outer},
        {n.attr for n in attributes if ast.unparse(n.value).endswith(("params", "params()"))},
    )


def _is_chain(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_chain(node.value))


def _outer_names(scope: symtable.SymbolTable) -> Iterator[str]:
    """A class's own names count, since its body reads the module's until it has bound them."""
    for symbol in scope.get_symbols():
        own = scope.get_type() == "class" and symbol.is_local()
        if own or symbol.is_global() or symbol.is_imported():
            yield symbol.get_name()
    for child in scope.get_children():
        yield from _outer_names(child)
