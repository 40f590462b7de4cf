"""What a module's source says: its digest as a syntax tree, and what it imports."""

import ast
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from accel.identity.hashing import Digest, hash_bytes, hash_record


class Import(NamedTuple):
    """`name` keeps the leading dots of a relative import. An eager import runs when the module loads."""

    name: str
    eager: bool


class Syntax(NamedTuple):
    digest: Digest
    imports: list[Import]


def read_syntax(source: bytes) -> Syntax:
    """Comments and formatting leave the digest alone. Source that does not parse counts byte for byte."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Syntax(hash_bytes(source), [])
    return Syntax(hash_record("syntax", ast.dump(tree)), list(_imports(tree, eager=True)))


def _imports(node: ast.AST, *, eager: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, eager) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = "." * node.level + (f"{node.module}." if node.module else "")
        # Each name may be a submodule. If it is not, resolving it still finds the modules above it.
        yield from (Import(base + alias.name, eager) for alias in node.names)
    elif not isinstance(node, ast.expr):
        only_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for child in node.orelse if isinstance(node, ast.If) and only_for_types else ast.iter_child_nodes(node):
            yield from _imports(child, eager=eager and isinstance(node, ast.Module))
