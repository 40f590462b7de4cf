"""What scripts and methods say about themselves in their source, read without running them."""

import ast
import tokenize

from accel.base.project import Project
from accel.methods.catalogue import module_path


def script_description(project: Project, module: str) -> str:
    """Its `description`, if that is plain text, or else its docstring."""
    try:
        tree = _parse(module_path(project, module))
    except (OSError, SyntaxError, ValueError) as error:
        return f"BROKEN: {error}"
    if isinstance(value := _assigned(tree, "description"), ast.Constant):
        return str(value.value).strip()
    return ast.get_docstring(tree) or ""


def option_comments(project: Project, module: str) -> dict[str, str]:
    """The comment after each of a method's options, where it has a line to itself."""
    path = module_path(project, module)
    options = _assigned(_parse(path), "options")
    if not isinstance(options, ast.Dict):
        return {}
    with open(path, "rb") as file:
        tokens = list(tokenize.tokenize(file.readline))
    comments = {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}
    keys = [key for key in options.keys if isinstance(key, ast.Constant)]
    lines = [key.lineno for key in keys]
    return {str(key.value): comments.get(key.lineno, "") for key in keys if lines.count(key.lineno) == 1}


def _parse(path: str) -> ast.Module:
    with open(path, "rb") as file:
        return ast.parse(file.read(), path)


def _assigned(tree: ast.Module, name: str) -> ast.expr | None:
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=target)]) | ast.AnnAssign(target=ast.Name(id=target)) if (
                target == name
            ):
                return statement.value
    return None
