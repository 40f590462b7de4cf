"""The log in a workdir, which holds all of urd that the job directories do not. docs/storage.md gives the format.

A line is one transaction, as changes to urd's rows. A log of calls, such as "truncate this list", would be shorter, but
replaying it would tie every later version to this one's rules.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accel.base.errors import StoreError
from accel.base.project import Project
from accel.identity.hashing import hash_bytes
from accel.store import durable
from accel.store.record import check_format
from accel.store.store import UnreadableError
from accel.urd.transactions import URD_FORMAT, Change

LOG_NAME = "log/urd.jsonl"

# A line starts with the digest of the previous line's digest and of its own rest.
_START = b'{"check":"%s",'
_CHECK_LENGTH = 32
_START_LENGTH = len(_START % bytes(_CHECK_LENGTH))
_ROWS_IN_LINE = 100
# What may be appended, besides as much as the log began with, before it is written anew without the replaced rows.
_SLACK = 1 << 22


class Position(NamedTuple):
    """The end of a line. `lines` goes on counting in a log that replaces this one.

    `base` is the size that the log began with. `restarts` says how often it has had to be begun again from urd.
    """

    lines: int = 0
    check: str = ""
    size: int = 0
    base: int = 0
    restarts: int = 0

    @property
    def is_overgrown(self) -> bool:
        return self.size > 2 * self.base + _SLACK

    def after(self, line: bytes) -> "Position":
        check = line[_START_LENGTH - _CHECK_LENGTH - 2 : _START_LENGTH - 2].decode()
        return self._replace(lines=self.lines + 1, check=check, size=self.size + len(line))

    def line(self, body: bytes) -> bytes:
        """The line that says `body` here."""
        return _START % hash_bytes(self.check.encode() + body)[:_CHECK_LENGTH].encode() + body


@dataclass
class Contents:
    """The sound lines, up to any that is not. `size` is the whole file's."""

    size: int
    lines: list[tuple[Position, list[Change]]] = field(default_factory=list)
    is_damaged: bool = False

    @property
    def end(self) -> Position:
        return self.lines[-1][0] if self.lines else Position()

    @property
    def rows(self) -> list[Change]:
        """What is left after all the changes."""
        last = {(change[0], change[1]): change for _, changes in self.lines for change in changes}
        return [change for change in last.values() if len(change) == 3]

    def since(self, position: Position | None) -> list[Change] | None:
        """None if the log has never been at that position."""
        for number, (end, _) in enumerate(self.lines, 1):
            if end == position:
                return [change for _, changes in self.lines[number:] for change in changes]
        return None


def locate(project: Project) -> str:
    """It is begun in the first workdir, and stays there when another is put first.

    A log in a later workdir is another project's, unless it says where ours is.
    """
    paths = [f"{workdir}/{LOG_NAME}" for workdir in project.workdirs.values()]
    restarts = {}
    for path in paths if len(paths) > 1 else ():
        if (lines := _lines(path, size=1)) is not None:
            header = _header(b"".join(lines))
            # Where the first line is damaged, reading the log says so.
            is_ours = header["project"] == _owner(project, path) if header else path.startswith(f"{project.root}/")
            if is_ours or path == paths[0]:
                restarts[path] = header.get("restarts", 0)
    return max(restarts, key=restarts.__getitem__, default=paths[0])


def read(path: str) -> Contents | None:
    """None if there is no log. An unfinished last line is not damage: it was never acknowledged."""
    if (lines := _lines(path)) is None:
        return None
    contents = Contents(sum(map(len, lines)))
    header = _header(lines[0]) if lines else {}
    check_format(f"The log {path}", header.get("format", URD_FORMAT), URD_FORMAT)
    position = _start(lines[0]) if header else Position()
    for line in lines:
        if line != position.line(line[_START_LENGTH:]):
            break
        position = position.after(line)
        contents.lines.append((position, json.loads(line).get("changes", [])))
    rest = lines[len(contents.lines) :]
    # A kill leaves the start of a line. A power cut can also leave its end, after blocks that were never written.
    is_torn = len(rest) == 1 and (not rest[0].endswith(b"\n") or b"\0" in rest[0])
    # What the log began with was written whole.
    contents.is_damaged = bool(rest and not is_torn) or not contents.lines or position.size < position.base
    return contents


def damage_error(path: str, contents: Contents) -> StoreError:
    remedy = "remove the file, which forgets every list and table"
    if contents.lines and contents.end.size >= contents.end.base:
        remedy = f"keep only its first {len(contents.lines)} lines, which forgets all later changes to lists and tables"
    return StoreError(
        f"{path} is damaged in line {len(contents.lines) + 1}, and urd cannot mend it. Restore it, or {remedy}."
    )


def append(path: str, position: Position, changes: Sequence[Change]) -> Position:
    """The caller has the lock, and cuts the log back to `position` if this fails."""
    line = position.line(_body(changes=changes))
    with open(path, "r+b") as file:
        file.seek(position.size)
        file.write(line)
        file.flush()
        durable.sync_descriptor(file.fileno())
    return position.after(line)


def cut(path: str, position: Position) -> None:
    if os.path.getsize(path) > position.size:
        os.truncate(path, position.size)
    durable.sync(path)


def write(project: Project, path: str, rows: Iterable[Change], after: Position) -> Position:
    """Begin a log with these rows, in one step. `after` is the end of the log that it replaces."""
    rows = list(rows)
    bodies = [_body(changes=rows[start : start + _ROWS_IN_LINE]) for start in range(0, len(rows), _ROWS_IN_LINE)]
    size = sum(_START_LENGTH + len(body) for body in bodies)
    header = _body(
        format=URD_FORMAT, project=_owner(project, path), lines=after.lines, restarts=after.restarts, base=size
    )
    position, lines = _start(Position().line(header)), []
    for body in header, *bodies:
        lines.append(position.line(body))
        position = position.after(lines[-1])
    durable.write_file(partial := f"{path}.partial", b"".join(lines))
    durable.share_like(partial, path)
    durable.rename(partial, path)
    durable.sync(os.path.dirname(path))
    return position


def _lines(path: str, size: int = -1) -> list[bytes] | None:
    try:
        with open(path, "rb") as file:
            return file.readlines(size)
    except FileNotFoundError:
        return None
    except PermissionError:
        raise UnreadableError.of(path) from None


def _owner(project: Project, path: str) -> str:
    """Relative, so that the project can be copied or moved."""
    return os.path.relpath(project.root, os.path.dirname(path))


def _body(**fields: Any) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()[1:] + b"\n"


def _start(first_line: bytes) -> Position:
    header = _header(first_line)
    return Position(header["lines"], base=len(first_line) + header["base"], restarts=header["restarts"])


def _header(line: bytes) -> dict[str, Any]:
    """Empty if the line is damaged. Every format starts with such a line."""
    return dict(json.loads(line)) if line == Position().line(line[_START_LENGTH:]) else {}
