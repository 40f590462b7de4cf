"""A project's methods and build scripts: finding them by name, reading their descriptions, and loading them."""

import ast
import importlib
import inspect
import os
import sys
import tokenize
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from accel.base.errors import BuildError, UserError
from accel.base.names import suggestion
from accel.base.project import Project
from accel.identity.code import import_path
from accel.identity.installation import ACCEL_FOLDER, STANDARD, STEPS, is_standard, is_users_file

_cached_code = SourceFileLoader.get_code
# The path of each of users' modules that this process has imported, in order.
USERS_MODULES: dict[str, str] = {}


def find_method(project: Project, name: str) -> str:
    """The method's module. A project's own method hides a standard one, so new standard ones break nothing."""
    found = [
        f"{package}.a_{name}"
        for package, folder in _packages(project)
        if "/" not in name and "." not in name and os.path.isfile(f"{folder}/a_{name}.py")
    ]
    if len(found) > 1:
        raise BuildError(f"The method {name!r} is both {' and '.join(found)}. Rename one of them.")
    if found:
        return found[0]
    feature, _, step = name.partition(".")
    ours = f"{STEPS[feature]}.a_{step}" if feature in STEPS and step else f"{STANDARD}.a_{name}"
    if is_standard(ours) and "/" not in name and os.path.isfile(module_path(project, ours)):
        return ours
    raise BuildError(f"There is no method {name!r}.{suggestion(name, list_methods(project))}")


def list_methods(project: Project) -> dict[str, str]:
    """Each method's name and module."""
    packages = [(STANDARD, f"{ACCEL_FOLDER}/standard"), *_packages(project)]
    return {stem[2:]: f"{package}.{stem}" for package, folder in packages for stem in _stems(folder, "a_")}


def steps_in(package: str) -> list[str]:
    """The modules of a feature's private methods."""
    return [f"{package}.{stem}" for stem in _stems(os.path.join(ACCEL_FOLDER, *package.split(".")[1:]), "a_")]


def list_scripts(project: Project) -> list[str]:
    """The modules of the build scripts."""
    return [
        f"{package}.{stem}"
        for package, folder in _packages(project)
        for stem in _stems(folder, "build")
        if stem == "build" or stem.startswith("build_")
    ]


def module_path(project: Project, module: str) -> str:
    """The file of a method or script that was found here."""
    package, _, stem = module.rpartition(".")
    if is_standard(module):
        return os.path.join(ACCEL_FOLDER, *package.split(".")[1:], f"{stem}.py")
    return f"{dict(_packages(project))[package]}/{stem}.py"


def find_script(project: Project, name: str) -> str:
    """`name` is 'x' or 'build_x' for build_x.py, with 'package.' before it if needed, or the file's path."""
    scripts = list_scripts(project)
    if name.endswith(".py") and os.path.isfile(name):
        name = os.path.relpath(os.path.realpath(name), project.root).replace("/", ".")
    package, _, stem = name.removesuffix(".py").rpartition(".")
    for wanted in (f"build_{stem}", stem):
        found = [
            script for script in scripts if f".{script}".endswith(f".{package}.{wanted}" if package else f".{wanted}")
        ]
        if len(found) > 1:
            raise UserError(f"{name!r} could be {' or '.join(found)}. Give the package too.")
        if found:
            return found[0]
    known = [script.rpartition(".")[2].removeprefix("build_") for script in scripts]
    filename = "build.py" if stem == "build" else f"build_{stem.removeprefix('build_')}.py"
    raise UserError(f"There is no {filename} in {' or '.join(project.packages)}.{suggestion(stem, known)}")


def _packages(project: Project) -> Iterator[tuple[str, str]]:
    for package in project.packages:
        folders = (os.path.join(base, *package.split(".")) for base in (project.root, *sys.path))
        if package != STANDARD and (folder := next(filter(os.path.isdir, folders), None)):
            yield package, folder


def _stems(folder: str, prefix: str) -> list[str]:
    return sorted(name[:-3] for name in os.listdir(folder) if name.startswith(prefix) and name.endswith(".py"))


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


def import_from_source(module: str, root: str, sources: Mapping[str, bytes]) -> ModuleType:
    use_sources(module, root, sources)
    return importlib.import_module(module)


def use_sources(module: str, root: str, sources: Mapping[str, bytes]) -> None:
    """From now on this process compiles users' modules from `sources`, or else from their files.

    A `.pyc` can outlive a quick edit of the same size.
    """

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = loader.get_filename(fullname)
        if not is_users_file(path):
            return _cached_code(loader, fullname)
        USERS_MODULES[fullname] = path
        if path in sources:
            return compile_kept(sources[path], path)
        return compile(loader.get_data(path), path, "exec", dont_inherit=True)

    # A finder or a path hook would miss modules that are loaded by path, as with spec_from_file_location.
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.path[:] = import_path(module, root)


def compile_kept(source: bytes, path: str) -> CodeType:
    """Tracebacks will show these lines, whatever the file holds by then."""
    import linecache
    from importlib.util import decode_source

    code = compile(source, path, "exec", dont_inherit=True)
    linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
    return code


def call_with(function: Callable[..., Any], available: dict[str, Callable[[], Any]]) -> Any:
    """Call a function that asks for its arguments by name. Each value in `available` makes one, if it is asked for."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if name in available:
            arguments[name] = available[name]()
        elif parameter.default is parameter.empty:
            raise UserError(f"{function.__name__} cannot take an argument {name!r}.{suggestion(name, available)}")
    return function(**arguments)
