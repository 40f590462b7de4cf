"""The files in a zip archive, read as streams. A member's name is only ever a label, never a path."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from accel.base.errors import InputError
from accel.readers.compression import Source

MOST_MEMBERS = 100_000

ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, UnicodeDecodeError)
_ENCRYPTED = 1


@contextmanager
def open_zip(source: Source) -> Iterator[dict[str, Source]]:
    """The members by name, in the archive's order, without folders and what macOS adds. Read them in the block."""
    with source.open() as file, _reporting_damage(source.name), zipfile.ZipFile(file) as archive:
        if len(archive.infolist()) > MOST_MEMBERS:
            raise InputError(f"{source.name} has more than {MOST_MEMBERS:,} members, the limit. Split it.")
        members: dict[str, Source] = {}
        for member in archive.infolist():
            name = member.filename
            if not name or member.is_dir() or name.startswith("__MACOSX/") or name.split("/")[-1] == ".DS_Store":
                continue
            if name in members:
                raise InputError(f"{source.name} has two members named {name!r}. Make the archive again.")
            label = f"{source.name}, member {name!r}"
            members[name] = Source(label, member.file_size, partial(_open_member, archive, member, label))
        yield members


@contextmanager
def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, label: str) -> Iterator[Any]:
    if member.flag_bits & _ENCRYPTED:
        raise InputError(f"{label} has a password. Unpack it first.")
    with _reporting_damage(label), archive.open(member) as file:
        yield file


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*ZIP_DAMAGE, OSError) as error:
        # bzip2 reports damage as an OSError with no number.
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"{name} cannot be read as zip ({error}). Get a new copy, or unpack it first.") from None
