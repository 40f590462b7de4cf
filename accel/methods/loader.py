"""Importing users' code from its source. A `.pyc` can outlive a quick edit of the same size."""

import importlib
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType

from accel.identity.installation import is_standard, is_users_file

_cached_code = SourceFileLoader.get_code


def import_from_source(module: str, root: str, sources: Mapping[str, bytes]) -> ModuleType:
    """From now on this process compiles users' modules from `sources`, or else from their files."""

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = loader.get_filename(fullname)
        if not is_users_file(path):
            return _cached_code(loader, fullname)
        if path in sources:
            return compile_kept(sources[path], path)
        return compile(loader.get_data(path), path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    others = [folder for folder in sys.path if folder != root]
    # A project's own csv.py or queue.py must not replace what a standard method imports.
    sys.path[:] = [*others, root] if is_standard(module) else [root, *others]
    return importlib.import_module(module)


def compile_kept(source: bytes, path: str) -> CodeType:
    """Tracebacks will show these lines, whatever the file holds by then."""
    import linecache
    from importlib.util import decode_source

    code = compile(source, path, "exec", dont_inherit=True)
    linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
    return code
