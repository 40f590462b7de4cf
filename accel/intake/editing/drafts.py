"""Edits to the rule files, which are checked together and then saved, or not at all."""

import fcntl
import os
import shutil
import tomllib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from accel.base.errors import UserError
from accel.identity.hashing import hash_record
from accel.intake.editing.toml_edits import with_name, with_value, without
from accel.intake.reading import read_rules, rule_files
from accel.intake.rules import FOLDER, Place, RulesError
from accel.intake.vetting import check
from accel.store import durable
from accel.store.store import Store

_BOM = "\ufeff"


class ChangedOnDiskError(UserError):
    def __init__(self, file: str) -> None:
        super().__init__(f"{file} has changed since this form was shown, so nothing was saved. Compare, and try again.")


class Draft:
    """`rules` and `versions` are as on disk. `seen` are the versions that the edits were meant for."""

    def __init__(self, store: Store, seen: Mapping[str, str] | None = None) -> None:
        self.store = store
        self._originals = {file: self._on_disk(file) for file in rule_files(store)}
        self.versions = {file: hash_record("rules", [data.hex()]) for file, data in self._originals.items()}
        self._seen = self.versions if seen is None else seen
        self._texts: dict[str, str] = {}
        # The rules must be those of these versions, even if a file is being saved just now.
        readable = {}
        for file in filter(self._originals.get, self._originals):
            with suppress(UserError):
                readable[file] = self.text(file)
        self.rules = read_rules(store, readable)

    def text(self, file: str) -> str:
        if file in self._texts:
            return self._texts[file]
        try:
            return self._originals.get(file, b"").decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise UserError(f"{file} is not in UTF-8. Save it as that in an editor.") from None

    def get(self, place: Place, default: Any = None) -> Any:
        found: Any = self._parsed(place.file)
        try:
            for step in place.key:
                found = found[step]
        except LookupError:
            return default
        return found

    def put(self, place: Place, value: Any) -> None:
        """None removes it. Every comment stays."""
        self._parsed(place.file)
        self.replace(place.file, with_value(self.text(place.file), place.key, value))

    def delete(self, place: Place) -> None:
        """Its own comments go with it."""
        self._parsed(place.file)
        self.replace(place.file, without(self.text(place.file), place.key))

    def rename(self, place: Place, name: str) -> None:
        if place.key[-1] != name and self.get(place) is not None:
            if self.get(other := Place(place.file, (*place.key[:-1], name))) is not None:
                raise UserError(f"There is already {other}. Delete it, or choose another name.")
            self.replace(place.file, with_name(self.text(place.file), place.key, name))

    def replace(self, file: str, text: str) -> None:
        if text != self.text(file):
            self.require_unchanged(file)
            self._texts[file] = text

    def require_unchanged(self, file: str) -> None:
        if self._seen.get(file) != self.versions.get(file):
            raise ChangedOnDiskError(file)

    def save(self) -> None:
        """Raises RulesError for what the edits break. Faults that were there before do not stand in the way."""
        if not self._texts:
            return
        if problems := check(self.store, read_rules(self.store, self._texts)):
            # Places shift when something is renamed or deleted, so an old fault is known by its cause.
            added = Counter(it.cause for it in problems) - Counter(it.cause for it in check(self.store, self.rules))
            # Mending what could not be read may bring to light the faults of other files.
            is_mending = any(it.place.file in self._texts for it in self.rules.problems)
            if new := [it for it in problems if it.cause in added and (it.place.file in self._texts or not is_mending)]:
                raise RulesError(new)
        durable.make_folder(folder := os.path.join(self.store.project.root, FOLDER))
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for file in self._texts:
                if self._on_disk(file) != self._originals.get(file, b""):
                    raise ChangedOnDiskError(file)
            self._write()
        finally:
            os.close(lock)

    def _write(self) -> None:
        """All are written before any is put in place, so a full disk changes nothing."""
        partials: dict[str, str] = {}
        try:
            for file, text in self._texts.items():
                original, path = self._originals.get(file, b""), os.path.realpath(self._path(file))
                text = _BOM * original.startswith(_BOM.encode()) + text
                partials[path] = f"{path}.{os.urandom(6).hex()}.partial"
                durable.write_file(partials[path], text.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode())
                if file in self._originals:
                    shutil.copymode(path, partials[path])
            for path, partial in partials.items():
                durable.rename(partial, path)
                durable.sync(os.path.dirname(path))
        finally:
            for partial in partials.values():
                Path(partial).unlink(missing_ok=True)

    def _parsed(self, file: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(file))
        except tomllib.TOMLDecodeError as error:
            raise UserError(f"{file} cannot be read as TOML: {error}. Mend it as text first.") from None

    def _on_disk(self, file: str) -> bytes:
        # What cannot be read is among the rules' problems.
        with suppress(FileNotFoundError, IsADirectoryError):
            return self._path(file).read_bytes()
        return b""

    def _path(self, file: str) -> Path:
        return Path(self.store.project.root, file)
