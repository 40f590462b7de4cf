"""A method's code: its own module and every project module that it imports, transitively."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES

from accel.base.errors import BuildError
from accel.identity.files import Signature, settle, signature_of
from accel.identity.hashing import Digest, hash_bytes, hash_record
from accel.identity.installation import (
    ACCEL_FOLDER,
    is_accel_file,
    is_installed_file,
    is_standard,
)
from accel.identity.packages import PYTHON, distributions_providing, installed_version
from accel.identity.syntax import Syntax

_SUFFIXES = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")


@dataclass
class Code:
    """`sources` are the very bytes that were hashed, by path: the job runs these, not the files."""

    module: str
    modules: dict[str, Digest] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    sources: dict[str, bytes] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    installed: set[str] = field(default_factory=set)
    # Every path that was consulted, found or not: a new file can shadow an import.
    consulted: dict[str, Signature | None] = field(default_factory=dict)
    trusted: bool = True

    @cached_property
    def digest(self) -> Digest:
        return hash_record("code", [self.module, self.modules, self.packages])

    def mentions(self, *words: bytes) -> bool:
        return any(word in source for source in self.sources.values() for word in words)

    @property
    def imports_by_name(self) -> bool:
        """Whether it may import a module whose name it computes."""
        return self.mentions(b"import_module", b"__import__")

    def is_current(self) -> bool:
        # Most are absent, and `access` tells that in a third of the time.
        return self.trusted and all(
            signature_of(path) == seen if seen else not os.access(path, os.F_OK)
            for path, seen in self.consulted.items()
        )


def read_code(module: str, root: str, syntax_of: Callable[[bytes], Syntax]) -> Code:
    """Follow the imports of `module` without running any of it."""
    return _Walk(Code(module, packages={PYTHON: str(installed_version(PYTHON))}), root, syntax_of).run()


class _Walk:
    def __init__(self, code: Code, root: str, syntax_of: Callable[[bytes], Syntax]) -> None:
        self._code = code
        self._syntax_of = syntax_of
        # A standard method's code is Accel's. Upgrading Accel must not rerun users' own methods.
        self._follow_accel = is_standard(code.module)
        # Nor can a project's file shadow what a standard method imports.
        others = [folder for folder in sys.path if folder != root]
        self._search_path = others if self._follow_accel else [root, *others]
        self._folders: dict[str, list[str]] = {}
        self._queue = [code.module]

    def run(self) -> Code:
        for wanted in self._queue:
            self._follow(wanted)
        return self._code

    def _follow(self, wanted: str) -> None:
        names = wanted.split(".")
        top = names[0]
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
        self._code.trusted &= settle(signature_of(path))
        try:
            with open(path, "rb") as file:
                source = file.read()
        except OSError as error:
            raise BuildError(f"{path} cannot be read: {error.strerror}.") from None
        self._code.paths[name] = path
        if not path.endswith(".py"):
            self._code.modules[name] = hash_bytes(source)
            return
        syntax = self._syntax_of(source)
        self._code.modules[name] = syntax.digest
        if not is_accel_file(path):
            self._code.sources[path] = source
        package = name if path.endswith("/__init__.py") else name.rpartition(".")[0]
        self._queue.extend(_made_absolute(syntax.imports, package))


def _made_absolute(imports: Sequence[str], package: str) -> Iterator[str]:
    for name in imports:
        bare = name.lstrip(".")
        level = len(name) - len(bare)
        if not level:
            yield name
        elif package and level <= package.count(".") + 1:
            yield f"{package.rsplit('.', level - 1)[0]}.{bare}"
