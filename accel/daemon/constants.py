"""Telling from a method's source that it declares the same options and inputs whenever it is loaded."""

import ast
from collections.abc import Collection

from accel.identity.code import Code
from accel.identity.installation import is_standard
from accel.identity.syntax import parse

_TYPES = frozenset({"bool", "int", "float", "str", "list", "set", "dict"})
_DISPLAYS = (ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.UnaryOp, ast.unaryop, ast.expr_context)


def declares_constants(code: Code, declared_names: Collection[str]) -> bool:
    """True only if it does nothing on loading but import, define functions and assign literals."""
    if is_standard(code.module):
        return True
    others = dict(code.sources)
    source = others.pop(code.paths[code.module], None)
    # A module that imports the method in turn may add to its options.
    if any(code.module.rpartition(".")[2].encode() in other for other in others.values()):
        return False
    taken = {"*", *declared_names, *_TYPES}
    return source is not None and all(_is_inert(statement, taken) for statement in parse(source).body)


def _is_inert(statement: ast.stmt, taken: Collection[str]) -> bool:
    match statement:
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return not any((alias.asname or alias.name) in taken for alias in names)
        case ast.FunctionDef(name=name, decorator_list=[], args=arguments) if name != "__getattr__":
            return all(map(_is_literal, filter(None, [*arguments.defaults, *arguments.kw_defaults])))
        case ast.Assign(targets=[ast.Name()], value=value) | ast.Expr(value=value):
            return _is_literal(value)
    return False


def _is_literal(value: ast.expr) -> bool:
    return all(
        isinstance(node, _DISPLAYS) or (isinstance(node, ast.Name) and node.id in _TYPES) for node in ast.walk(value)
    )
