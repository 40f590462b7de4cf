"""All the files in the input folder, or in the project, as one digest: for a job that may have read any of them."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from accel.base.errors import InputError
from accel.base.project import CONFIG_NAME, Project
from accel.identity.files import DigestCache, Signature, digest_file, is_method_or_script, signature_of
from accel.identity.hashing import hash_record
from accel.identity.reads import UNSTEADY

# Tools change these all the time.
_NO_INPUTS = frozenset({"__pycache__", ".git", ".hg", ".svn", ".idea", ".vscode", ".ipynb_checkpoints", ".DS_Store"})
# A folder with one of these is a virtual environment or a tool's cache.
_MARKS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
# A larger file counts by its times, since the job has most likely not read it.
_LARGEST_HASHED = 1 << 26


def tree_state(folder: str, project: Project, cache: DigestCache, *, steady_since_ns: int | None = None) -> str:
    """`folder` is the project's root or its input folder. Neither takes in the other."""
    states = {}
    for path, found in _members(folder, project):
        is_folder = stat.S_ISDIR(found.mode)
        # In the project, a new __pycache__ changes its folder's time.
        if steady_since_ns and found.ctime_ns > steady_since_ns and not (is_folder and folder == project.root):
            return UNSTEADY
        try:
            is_large = not is_folder and found.size > _LARGEST_HASHED
            states[path.removeprefix(folder)] = repr(found) if is_large else digest_file(path, cache)[0]
        except InputError:
            return UNSTEADY
    return hash_record("tree", states)


def _members(top: str, project: Project) -> Iterator[tuple[str, Signature]]:
    own = {project.root, project.input, project.results, project.urd, *project.workdirs.values()}
    own.add(os.path.join(project.root, CONFIG_NAME))
    pending, visited = [top], set()
    for path in pending:
        if not (found := signature_of(path)):
            continue
        if stat.S_ISDIR(found.mode):
            names = []
            with suppress(OSError):
                names = sorted(os.listdir(path))
            if (real := os.path.realpath(path)) in visited or (path != top and _MARKS.intersection(names)):
                continue
            visited.add(real)
            members = (os.path.join(path, name) for name in names if name not in _NO_INPUTS)
            pending += (member for member in members if member not in own and not is_method_or_script(member))
        yield path, found
