"""A method's code: the syntax trees of its own module and of every project module that it imports, transitively."""

import ast
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

from accel.base.errors import BuildError
from accel.identity.clock import LOCAL_DATE, UTC_DATE
from accel.identity.files import Signature, settle, signature_of
from accel.identity.hashing import Digest, hash_bytes, hash_record
from accel.identity.installation import (
    ACCEL_FOLDER,
    PYTHON,
    distributions_providing,
    installed_version,
    is_accel_file,
    is_installed_file,
    is_standard,
)

# Neither ast.parse nor catch_warnings is safe on two threads at once.
_PARSING = threading.Lock()

_SUFFIXES = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")


class Syntax(NamedTuple):
    """A relative import keeps its leading dots."""

    digest: Digest
    imports: list[str]


def parse(source: bytes) -> ast.Module:
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def read_syntax(source: bytes) -> Syntax:
    """Comments and formatting leave the digest alone. Source that does not parse counts byte for byte."""
    try:
        tree = parse(source)
    except (SyntaxError, ValueError):
        return Syntax(hash_bytes(source), [])
    imports = list(_imports(tree))
    # Both import by a computed name.
    if any(isinstance(node, ast.Name) and node.id == "__import__" for node in ast.walk(tree)):
        imports.append("importlib")
    return Syntax(hash_record("syntax", ast.dump(tree)), imports)


def _imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = "." * node.level + (f"{node.module}." if node.module else "")
        # Each name may be a submodule. If it is not, resolving it still finds the modules above it.
        yield from (base + alias.name for alias in node.names)
    elif not isinstance(node, ast.expr):
        children: Iterable[ast.AST] = ast.iter_child_nodes(node)
        if isinstance(node, ast.If) and ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING"):
            children = node.orelse
        for child in children:
            yield from _imports(child)


def _dates_asked_for(node: ast.AST) -> Iterable[str]:
    """The clock is read without a call to the kernel, and its classes cannot be wrapped, so only the syntax tells."""
    match node:
        case ast.Attribute(attr="utcnow") | ast.Name(id="utcnow"):
            return [UTC_DATE]
        case ast.Attribute(attr="today" | "now") | ast.Call(func=ast.Name(id="today" | "now")):
            return [LOCAL_DATE]
        case ast.Call(func=ast.Attribute(attr="now")) if node.args or node.keywords:
            return [UTC_DATE]
        case ast.Call(func=ast.Attribute(value=ast.Name(id="time"), attr="strftime" | "ctime") as function):
            return [LOCAL_DATE] if len(node.args) == (function.attr == "strftime") else []
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name), args=arguments, keywords=[]):
            # As in pandas.Timestamp('today'), and the functions of `time` that are given no moment.
            words = [argument.value for argument in arguments[:1] if isinstance(argument, ast.Constant)]
            if words in (["today"], ["now"]) or (name in ("localtime", "gmtime", "asctime") and not arguments):
                return [UTC_DATE if name == "gmtime" else LOCAL_DATE]
    return []


@dataclass
class Code:
    """`sources` are the very bytes that were hashed, by path: the job runs these, not the files."""

    module: str
    modules: dict[str, Digest] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    sources: dict[str, bytes] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    # The top-level modules that it imports, and those of them that installed packages supply.
    imported: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    # Every path that was consulted, found or not: a new file can shadow an import.
    consulted: dict[str, Signature | None] = field(default_factory=dict)
    trusted: bool = True

    @cached_property
    def digest(self) -> Digest:
        return hash_record("code", [self.module, self.modules, self.packages])

    @cached_property
    def dates(self) -> list[str]:
        """Which of the local date and UTC's the project's code asks for."""
        found: set[str] = set()
        for source in self.sources.values():
            with suppress(SyntaxError, ValueError):
                found.update(*map(_dates_asked_for, ast.walk(parse(source))))
        return sorted(found)

    def is_current(self) -> bool:
        # Most are absent, and `access` tells that in a third of the time.
        return self.trusted and all(
            signature_of(path) == seen if seen else not os.access(path, os.F_OK)
            for path, seen in self.consulted.items()
        )


def import_path(module: str, root: str) -> list[str]:
    """Where a method's or script's imports are looked for. A project's csv.py replaces nothing of Accel's."""
    others = [folder for folder in sys.path if folder != root]
    return [*others, root] if is_standard(module) else [root, *others]


class CodeReader:
    """Follows imports without running anything, and reads a module's code again only when a file has changed."""

    def __init__(self, root: str, syntax_of: Callable[[bytes], Syntax] = read_syntax) -> None:
        self.root = root
        self.syntax_of = syntax_of
        # Accel's methods share most of their modules, and those do not change under a running process.
        self.syntax_of_accel_file = cache(lambda path: syntax_of(_source(path)))
        self._known: dict[str, Code] = {}

    def read(self, module: str) -> Code:
        code = self._known.get(module)
        if code is None or not code.is_current():
            code = self._known[module] = _Walk(module, self).run()
        return code


def read_code(module: str, root: str, syntax_of: Callable[[bytes], Syntax]) -> Code:
    return CodeReader(root, syntax_of).read(module)


class _Walk:
    def __init__(self, module: str, reader: CodeReader) -> None:
        self._code = Code(module, packages={PYTHON: str(installed_version(PYTHON))})
        self._reader = reader
        # A standard method's code is Accel's. Upgrading Accel must not rerun users' own methods.
        self._follow_accel = is_standard(module)
        self._search_path = import_path(module, reader.root)
        self._folders: dict[str, list[str]] = {}
        self._queue = [module]

    def run(self) -> Code:
        for wanted in self._queue:
            self._follow(wanted)
        return self._code

    def _follow(self, wanted: str) -> None:
        names = wanted.split(".")
        self._code.imported.add(top := names[0])
        if top in sys.builtin_module_names or (top == "accel" and not self._follow_accel):
            return
        folders = [os.path.dirname(ACCEL_FOLDER)] if top == "accel" else self._search_path
        for depth in range(1, len(names) + 1):
            name = ".".join(names[:depth])
            if name not in self._folders:
                self._folders[name] = self._visit(name, folders)
            folders = self._folders[name]

    def _visit(self, name: str, folders: Sequence[str]) -> list[str]:
        """Take in one module, and return the folders that hold its submodules."""
        namespace = []
        for folder in folders:
            stem = os.path.join(folder, name.rpartition(".")[2])
            path = next((stem + suffix for suffix in _SUFFIXES if self._exists(stem + suffix)), None)
            if path is None and os.path.isdir(stem):
                namespace.append(stem)
            elif path is not None and is_installed_file(path):
                self._add_installed(name)
                return []
            elif path is not None:
                self._add_module(name, path)
                return [stem] if path.endswith("/__init__.py") else []
        if any(map(is_installed_file, namespace)):
            self._add_installed(name)
        return namespace

    def _exists(self, path: str) -> bool:
        signature = signature_of(path)
        # The daemon is replaced when anything installed changes, so those files need no watching.
        if not (is_installed_file(path) or is_accel_file(path) or (self._follow_accel and not signature)):
            self._code.consulted[path] = signature
        return signature is not None

    def _add_installed(self, name: str) -> None:
        top = name.partition(".")[0]
        if top not in sys.stdlib_module_names:
            self._code.installed.add(top)
            self._code.packages |= distributions_providing(top)

    def _add_module(self, name: str, path: str) -> None:
        self._code.paths[name] = path
        if is_accel_file(path):
            syntax = self._reader.syntax_of_accel_file(path)
        else:
            self._code.trusted &= settle(signature_of(path))
            source = _source(path)
            if not path.endswith(".py"):
                self._code.modules[name] = hash_bytes(source)
                return
            self._code.sources[path] = source
            syntax = self._reader.syntax_of(source)
        self._code.modules[name] = syntax.digest
        package = name if path.endswith("/__init__.py") else name.rpartition(".")[0]
        # It names all the public API, of which a standard method uses only what it imports by itself.
        if name != "accel":
            self._queue.extend(_made_absolute(syntax.imports, package))


def _source(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise BuildError(f"{path} cannot be read: {error.strerror}.") from None


def _made_absolute(imports: Sequence[str], package: str) -> Iterator[str]:
    for name in imports:
        bare = name.lstrip(".")
        level = len(name) - len(bare)
        if not level:
            yield name
        elif package and level <= package.count(".") + 1:
            yield f"{package.rsplit('.', level - 1)[0]}.{bare}"
