"""Finding a project's methods and build scripts by name."""

import os
import sys
from collections.abc import Iterator

from accel.base.errors import BuildError, UserError
from accel.base.names import suggestion
from accel.base.project import Project
from accel.identity.installation import ACCEL_FOLDER, STANDARD, STEPS, is_standard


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
