"""What a module's source says: its digest as a syntax tree, and what it imports."""

import ast
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from accel.identity.hashing import Digest, hash_bytes, hash_record

# Neither ast.parse nor catch_warnings is safe on two threads at once.
_PARSING = threading.Lock()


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
