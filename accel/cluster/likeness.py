"""Whether another machine would run a job just as the daemon's would: the same code, over the same files."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

from accel.base.channel import Message
from accel.base.project import Project
from accel.identity.code import Code
from accel.identity.files import Signature, signature_of
from accel.identity.hashing import Digest, hash_file, hash_record
from accel.identity.installation import (
    ACCEL_FOLDER,
    Versions,
    all_versions,
    installation_stamp,
    installed_version,
    version_among,
)

# They shape the bytes of any job's datasets, whether or not its method imports them.
_ALWAYS_COMPARED = ("pyarrow", "duckdb")
_INSTALL = "Install the same there, and restart the worker."
_SHARE = "Mount it there at the same path."


def _accel_digest() -> Digest:
    paths = Path(ACCEL_FOLDER).rglob("*.py")
    return hash_record("accel", {str(path.relative_to(ACCEL_FOLDER)): hash_file(str(path)) for path in paths})


# A Dask worker lives long, and goes on running the code that it imported.
_IMPORTED = _accel_digest()


def expectations(project: Project, code: Code, signatures: Mapping[str, Signature | None]) -> Message:
    """What the daemon sees, for `differences`."""
    folders = (project.root, project.input, *project.workdirs.values())
    return {
        "accel": _IMPORTED,
        "packages": {name: _version(name, "") for name in _ALWAYS_COMPARED} | code.packages,
        "modules": {
            module: path
            for module, path in code.paths.items()
            if not module.startswith("accel.") and module != "accel" and not path.startswith(f"{project.root}/")
        },
        "folders": {path: found.inode for path in folders if (found := signature_of(path))},
        "files": signatures,
    }


def differences(expected: Message) -> Iterator[str]:
    """How this machine differs, each as the end of a sentence that starts with its name."""
    stamp = installation_stamp()
    if not expected["accel"] == _IMPORTED == _accel_on_disk(stamp):
        yield f"runs other code of Accel than the daemon does. {_INSTALL}"
    for name, wanted in expected["packages"].items():
        if (found := _version(name, stamp)) != wanted:
            yield _other_version(name, found, wanted)
    for path, inode in expected["folders"].items():
        if not (folder := signature_of(path)) or folder.inode != inode:
            yield f"does not share the folder {path}. {_SHARE}"
    for module, path in expected["modules"].items():
        if not _imports_from(module, path):
            yield f"would not import {module} from {path}. Give it the daemon's PYTHONPATH."
    for path, signature in expected["files"].items():
        if signature_of(path) != signature:
            yield f"sees another {path} than the daemon did. If it was being written, run again. If not: {_SHARE}"


@lru_cache(maxsize=1)
def inventory(stamp: str) -> Mapping[str, str]:
    """Which packages a job uses through others shows only once it has run, so a worker reports all that it has."""
    return all_versions()


def package_differences(used: Versions, reported: Mapping[str, str]) -> Iterator[str]:
    """Like `differences`, for the machine with this `inventory`."""
    for name, recorded in used.items():
        # An editable package is recorded without its version.
        wanted = recorded or _version(name, "")
        if (found := version_among(reported, name)) != wanted:
            yield _other_version(name, found, wanted)


def _other_version(name: str, found: str | None, wanted: str | None) -> str:
    return f"has {f'{name} {found}' if found else f'no {name}'}, but the daemon has {wanted or 'none'}. {_INSTALL}"


@lru_cache(maxsize=1)
def _accel_on_disk(stamp: str) -> Digest:
    return _accel_digest()


@lru_cache(maxsize=256)
def _version(package: str, stamp: str) -> str | None:
    return installed_version(package)


def _imports_from(module: str, path: str) -> bool:
    spec = PathFinder.find_spec(module.partition(".")[0])
    folders = tuple(os.path.join(folder, "") for folder in (spec and spec.submodule_search_locations) or ())
    return spec is not None and (path == spec.origin or path.startswith(folders))
