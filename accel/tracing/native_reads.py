"""The files that a method may have handed to Polars, DuckDB, Arrow or a subprocess, whose reading nobody sees.

They are those that its code spells out, and those in an input folder that it listed and read nothing else from.
"""

import glob
import os
import re
import stat
from collections.abc import Collection, Iterator

from accel.identity.files import DigestCache, absolute_path, signature_of
from accel.identity.reads import FILE, LISTING, UNSTEADY, current_state

Read = tuple[str, str]

_READS_NATIVELY = re.compile(rb"\b(?:polars|duckdb|pyarrow|subprocess|os\.system|os\.popen)\b")
# What follows a quote or an f-string's field: a text of Python's, or one in a query or a command within that.
_QUOTED = re.compile(rb"""(?<=['"}])[^'"{}\\\n\0]+""")
_EXTENSION = re.compile(r"\.\w+$")


def native_reads(
    sources: Collection[bytes], seen: Collection[Read], input_folder: str, started_ns: int, cache: DigestCache
) -> dict[Read, str]:
    """The state of each, for a job that has just finished. It is known to have read or written `seen`."""
    if not any(map(_READS_NATIVELY.search, sources)):
        return {}
    inside = os.path.join(input_folder, "")
    reads = {}
    for kind, path in [*_spelled_out(sources, inside), *_listed(seen, inside)]:
        found = signature_of(path)
        if not found or (kind, path) in seen or (kind == FILE and not stat.S_ISREG(found.mode)):
            continue
        if found.ctime_ns < started_ns:
            reads[kind, path] = current_state(kind, path, cache)
        elif f"{path}/".startswith(inside):
            # Elsewhere, what changed while the job ran is taken for its output.
            reads[kind, path] = UNSTEADY
    return reads


def _spelled_out(sources: Collection[bytes], inside: str) -> Iterator[Read]:
    knows_the_folder = any(b"input_directory" in source for source in sources)
    texts = {os.fsdecode(text) for source in sources for text in _QUOTED.findall(source)}
    for name in sorted(filter(_EXTENSION.search, texts.union(*map(str.split, texts)))):
        # '/*.csv' ends a path, and does not start one.
        paths = [name] if re.match(r"/[^*?\[/]+/", name) else []
        paths += [inside + name.lstrip("/")] if knows_the_folder else []
        for path in map(absolute_path, paths):
            yield FILE, path
            if set(name) & set("*?["):
                folders = glob.glob(os.path.dirname(path), recursive=True)
                yield from ((LISTING, os.path.normpath(folder)) for folder in folders if os.path.isdir(folder))
                yield from ((FILE, match) for match in glob.glob(path, recursive=True))


def _listed(seen: Collection[Read], inside: str) -> Iterator[Read]:
    read_from = {os.path.dirname(path) for kind, path in seen if kind == FILE}
    for kind, folder in sorted(seen):
        if kind == LISTING and f"{folder}/".startswith(inside) and folder not in read_from and os.path.isdir(folder):
            yield from ((FILE, f"{folder}/{name}") for name in sorted(os.listdir(folder)))
