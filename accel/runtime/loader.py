"""Importing users' code from its source. A `.pyc` can outlive a quick edit of the same size."""

import importlib
import linecache
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType

from accel.identity.installation import is_accel_file, is_installed_file, is_standard


def import_from_source(module: str, root: str, sources: Mapping[str, bytes]) -> ModuleType:
    """From now on this process compiles users' modules from `sources`, or else from their files."""
    cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = loader.get_filename(fullname)
        if is_installed_file(path) or is_accel_file(path):
            return cached_code(loader, fullname)
        source = sources[path] if path in sources else loader.get_data(path)
        code = compile(source, path, "exec", dont_inherit=True)
        # Tracebacks show the lines that ran, whatever the file holds by then.
        linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
        return code

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    # A project's own csv.py or queue.py must not replace what a standard method imports.
    sys.path.insert(len(sys.path) if is_standard(module) else 0, root)
    return importlib.import_module(module)
