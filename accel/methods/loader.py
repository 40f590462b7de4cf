"""Importing users' code from its source. A `.pyc` can outlive a quick edit of the same size."""

import importlib
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType

from accel.identity.code import import_path
from accel.identity.installation import is_users_file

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

    # A finder or a path hook would miss modules that are loaded by path, as with spec_from_file_location.
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.path[:] = import_path(module, root)
    return importlib.import_module(module)


def compile_kept(source: bytes, path: str) -> CodeType:
    """Tracebacks will show these lines, whatever the file holds by then."""
    import linecache
    from importlib.util import decode_source

    code = compile(source, path, "exec", dont_inherit=True)
    linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
    return code
