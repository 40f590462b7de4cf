"""What is installed: where Python's own files lie, which packages there are, and whether any of it has changed.

Versions are cached: a daemon is replaced when anything is installed, and commands are short.
"""

import os
import re
import site
import sys
from collections.abc import Collection, Mapping
from functools import cache
from importlib.machinery import PathFinder

ACCEL_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
STANDARD = "accel.standard"
# Features' private methods are built as 'FEATURE.NAME', which no method of a project can be called.
STEPS = {"intake": "accel.intake.steps", "loads": "accel.loads.steps"}
_SITE_FOLDERS = (*site.getsitepackages(), site.getusersitepackages())
_PYTHON_PREFIXES = tuple(
    {
        f"{form}/"
        for folder in (*_SITE_FOLDERS, os.path.dirname(os.__file__))
        for form in (folder, os.path.realpath(folder))
    }
)

PYTHON = "Python"

# Each package's version. None stands for a module that was asked for and is not installed.
Versions = Mapping[str, str | None]


def is_installed_file(path: str) -> bool:
    """Whether `path` belongs to Python or to an installed package, Accel aside."""
    return (path + "/").startswith(_PYTHON_PREFIXES) and not is_accel_file(path)


def is_accel_file(path: str) -> bool:
    return (path + "/").startswith(ACCEL_FOLDER + "/")


def is_users_file(path: str) -> bool:
    """`path` may be such as '<frozen os>'."""
    return not (path.startswith("<") or is_accel_file(path) or is_installed_file(path))


def is_standard(method_module: str) -> bool:
    """Whether the method is Accel's own, public or private."""
    return method_module.rpartition(".")[0] in (STANDARD, *STEPS.values())


def installation_stamp() -> str:
    """Text that changes when Python, Accel or any package is installed, upgraded, edited or removed."""
    times = [os.stat(folder).st_mtime_ns for folder in _SITE_FOLDERS if os.path.isdir(folder)]
    folders, total = [ACCEL_FOLDER], 0
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(".py"):
                    total += entry.stat().st_ctime_ns
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    return repr([sys.prefix, sys.version, os.environ.get("PYTHONPATH"), ACCEL_FOLDER, times, total])


def installed_version(package: str) -> str | None:
    if package == PYTHON:
        return sys.version.split()[0]
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(package)
    except PackageNotFoundError:
        return None


version_of = cache(installed_version)


@cache
def distributions_providing(module: str) -> dict[str, str]:
    """The names and versions of the installed packages that supply a top-level module."""
    # Most packages are named after their module, which saves reading every package's list of files.
    names = [module] if version_of(module) else _providers().get(module, ())
    return {name: version for name in names if (version := version_of(name))}


def indirect_versions(direct: Collection[str], imported: Collection[str], preloaded: Collection[str]) -> Versions:
    """For the top-level modules that a job used besides the `direct` ones, which its key has.

    Nobody sees the import of a module that was `preloaded`, so that counts if a package in use asks for it.
    """
    used = [*direct, *(module for module in imported if module not in direct)]
    for module in used:
        if wanted := _requirements(module):
            used += [other for other in preloaded if other not in used and wanted & _names(other)]
    versions: dict[str, str | None] = {}
    for module in used[len(direct) :]:
        versions |= distributions_providing(module) if is_installed(module) else {module: None}
    return dict(sorted(versions.items()))


def all_versions() -> dict[str, str]:
    """Of every installed package, for `version_among`."""
    from importlib.metadata import distributions

    # In reverse, since the first on the path is the one that is imported.
    return {_bare_name(name): found.version for found in reversed([*distributions()]) if (name := found.name)}


def version_among(versions: Mapping[str, str], package: str) -> str | None:
    return versions.get(_bare_name(package))


@cache
def is_installed(module: str) -> bool:
    spec = PathFinder.find_spec(module)
    return spec is not None and any(map(is_installed_file, spec.submodule_search_locations or [spec.origin or ""]))


def _packages_of(module: str) -> Collection[str]:
    return distributions_providing(module) if is_installed(module) else ()


@cache
def _names(module: str) -> set[str]:
    return set(map(_bare_name, _packages_of(module)))


@cache
def _requirements(module: str) -> set[str]:
    """Optional ones too."""
    from importlib.metadata import requires

    return {_bare_name(line) for package in _packages_of(module) for line in requires(package) or ()}


def _bare_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


@cache
def _providers() -> Mapping[str, list[str]]:
    from importlib.metadata import packages_distributions

    return packages_distributions()
