"""Making urd anew from the log and the job directories, and the log from urd when it is the log that is lost.

Each step leaves a state from which all of it can be done again, so a kill at any point loses nothing. Format 1 had no
log, so migrating it is the same as mending a lost one.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from accel.base.errors import StoreError
from accel.base.project import Project
from accel.identity.files import signature_of
from accel.store import durable
from accel.store.record import dump_document, load_document
from accel.store.store import FORMAT_NAME, Store, split_id
from accel.urd import index, log
from accel.urd.log import LOG_NAME, Contents, Position
from accel.urd.transactions import (
    CACHES,
    DATA_NAME,
    DEFERRED,
    LOCK_NAME,
    LOGGED,
    URD_FORMAT,
    Change,
    IndexFile,
    Transaction,
    is_whole,
    name_key,
)


class Remains(NamedTuple):
    """What could be read of an urd that is to be replaced."""

    position: Position | None = None
    logged: Sequence[Change] = ()
    deferred: Sequence[Change] = ()
    caches: Sequence[Change] = ()

    @property
    def rows(self) -> list[Change]:
        return [*self.logged, *self.deferred]


def position_of(transaction: Transaction) -> Position | None:
    """How far into the log urd has come."""
    fields = transaction.get("meta", b"log")
    return Position(*fields) if fields else None


@contextmanager
def logging(file: IndexFile, path: str) -> Iterator[Transaction]:
    """A transaction whose changes go to the log first. If either write fails, neither is kept."""
    before = None
    try:
        with file.writing() as transaction:
            yield transaction
            if transaction.changes:
                transaction.log_deferred()
                before = position_of(transaction)
                assert before
                transaction.put("meta", b"log", log.append(path, before, transaction.changes))
    except (StoreError, OSError):
        if before:
            log.cut(path, before)
        raise


def catch_up(file: IndexFile, path: str, contents: Contents | None) -> bool:
    """False if urd cannot get to the log's end from where it is."""
    with file.writing() as transaction:
        if not contents or contents.is_damaged or (changes := contents.since(position_of(transaction))) is None:
            return False
        # A killed writer may have left half a line, or a whole one that it had not synced.
        log.cut(path, contents.end)
        transaction.replay(changes)
        transaction.put("meta", b"log", contents.end)
    return True


def rebuild(project: Project, path: str, contents: Contents | None, *, is_original: bool) -> None:
    """Replaces urd's files. `is_original` says that urd is as our last write left it, and no copy."""
    workdir = path.removesuffix(f"/{LOG_NAME}")
    with suppress(FileNotFoundError):
        load_document(f"{workdir}/{FORMAT_NAME}")
    remains = _remains(project, has_log=bool(contents), writable=True)
    if not contents or _has_lost_lines(path, contents, remains, is_original=is_original):
        if contents:
            aside = _copy_aside(path, "damaged")
            _warn(f"{path} was damaged, and has been written again from urd. The damaged file is now {aside}.")
        after = remains.position._replace(restarts=remains.position.restarts + 1) if remains.position else Position()
        log.write(project, path, remains.rows, after)
        contents = log.read(path)
        assert contents
    elif not is_original and (copied := _as_far_as_copied(project, contents)) != contents:
        _warn(
            f"The workdirs lack the newest jobs that {path} names, as in a copy that was taken during a build. Lists "
            f"and tables are now as they were before those jobs. The whole log is {_copy_aside(path, 'newer')}."
        )
        contents, remains = copied, Remains(deferred=[*contents.rows, *remains.deferred], caches=remains.caches)
    elif _knows_more(remains, contents):
        log.write(project, aside := _aside(path, "newer"), remains.rows, remains.position or Position())
        _warn(
            f"Urd knew of changes that {path} lacks, and now follows that log. If you did not mean to go back, "
            f"put {aside} in its place."
        )
    log.cut(path, contents.end)
    durable.place_file(f"{workdir}/{FORMAT_NAME}", dump_document({}))
    durable.share_like(f"{workdir}/{FORMAT_NAME}", path)
    durable.make_folder(folder := f"{project.urd}/new")
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/{DATA_NAME}")
    with closing(IndexFile(folder, shared=False)) as file:
        with logging(file, path) as transaction:
            doubted = _fill(transaction, project, contents.rows, contents, remains)
        file.sync()
    durable.share_like(f"{folder}/{DATA_NAME}", path)
    # Processes that have the old file open keep its lock file too.
    with suppress(FileNotFoundError):
        os.unlink(f"{project.urd}/{LOCK_NAME}")
    durable.rename(f"{folder}/{DATA_NAME}", f"{project.urd}/{DATA_NAME}")
    os.rmdir(folder)
    if doubted and contents.rows and not remains.position:
        _warn(
            f"Urd was rebuilt from {path}, which ends before {doubted[0]} was made. Lists and tables may lack "
            "their latest changes. If you have a newer log, put it in its place."
        )


def rebuild_privately(project: Project, path: str, contents: Contents | None) -> IndexFile:
    """For a project that cannot be written to."""
    remains = _remains(project, has_log=bool(contents), writable=False)
    if not contents or _has_lost_lines(path, contents, remains, is_original=False):
        rows, contents = remains.rows, Contents(0)
    else:
        rows = (contents := _as_far_as_copied(project, contents)).rows
    with (file := IndexFile.temporary()).writing() as transaction:
        _fill(transaction, project, rows, contents, remains)
    return file


def compact(project: Project, file: IndexFile, path: str) -> None:
    """Write the log anew without the rows that later lines have replaced."""
    with file.writing() as transaction:
        if (contents := log.read(path)) and contents.end == position_of(transaction):
            transaction.put("meta", b"log", log.write(project, path, contents.rows, contents.end))


def _remains(project: Project, *, has_log: bool, writable: bool) -> Remains:
    data = f"{project.urd}/{DATA_NAME}"
    before = signature_of(data)
    while not (is_readable := is_whole(project.urd)) and signature_of(data) != before:
        # An earlier version is writing to it.
        before = signature_of(data)
    if not is_readable:
        if not has_log and Store(project).job_numbers(project.target_workdir):
            if before:
                raise StoreError(
                    f"{data} is damaged, and there is no log to rebuild it from. "
                    "Restore it, or remove it, which forgets every list and table."
                )
            _warn("The workdir has jobs, but neither urd nor its log is there. Lists and tables start empty.")
        return Remains()
    if writable:
        _shut_out_format_1(project.urd)
    with closing(IndexFile(project.urd, writable=False, shared=False)) as file, file.reading() as transaction:
        # Format 1 kept the job numbers in `meta`.
        numbers = [["numbers", key[4:].hex(), number] for key, number in transaction.scan("meta", b"next")]
        logged, deferred, caches = (list(transaction.rows(tables)) for tables in (LOGGED, DEFERRED, CACHES))
        return Remains(position_of(transaction), logged, [*numbers, *deferred], caches)


def _shut_out_format_1(folder: str) -> None:
    """What an earlier version wrote from now on would be lost. It refuses to open this, and to name a job in it."""
    with closing(IndexFile(folder, writable=False, shared=False)) as file:
        if file.format == URD_FORMAT:
            return
    with closing(IndexFile(folder)) as file, file.writing() as transaction:
        transaction.put("meta", b"format", URD_FORMAT)
        for key, _ in list(transaction.scan("jobs")):
            transaction.delete("jobs", key)


def _has_lost_lines(path: str, contents: Contents, remains: Remains, *, is_original: bool) -> bool:
    """Whether the log lacks acknowledged lines that urd still has. Damage that urd cannot make good is an error."""
    known = remains.position
    is_ahead = bool(known and known.size >= contents.size and known.lines > contents.end.lines)
    if contents.is_damaged and not is_ahead:
        raise log.damage_error(path, contents)
    # In a copy that was taken during a build, the log may well end in the middle of a line that urd has.
    return contents.is_damaged or (is_original and is_ahead and contents.size > contents.end.size)


def _as_far_as_copied(project: Project, contents: Contents) -> Contents:
    """A copy may have taken the log later than the jobs. This ends it before it names any that are newer than all.

    The newest job may also have been removed by hand, long ago. So the log stays whole if anything sound would go.
    """
    newest = dict(map(split_id, Store(project).all_jobs()))

    def late_jobs(changes: list[Change]) -> set[str]:
        rows = [(table, row) for table, _, *kept in _lasting(changes) for row in kept if table in index.JOBS_IN]
        named = (job for table, row in rows for job in index.JOBS_IN[table](row))
        return {job for job in named for workdir, number in [split_id(job)] if number > newest.get(workdir, number)}

    late = late_jobs(contents.rows)
    for count, (end, changes) in enumerate(contents.lines if late else ()):
        if late & late_jobs(changes):
            is_tail = all(late_jobs(later) or not _lasting(later) for _, later in contents.lines[count:])
            return replace(contents, lines=contents.lines[:count]) if is_tail and end.size > end.base else contents
    return contents


def _lasting(changes: list[Change]) -> list[Change]:
    """Without those that only say what a script last used."""
    automatic = name_key(index.AUTOMATIC).hex()
    return [it for it in changes if it[0] not in ("scripts", *DEFERRED) and not it[1].startswith(automatic)]


def _knows_more(remains: Remains, contents: Contents) -> bool:
    """As after an older workdir has been restored."""
    if remains.position and (remains.position.lines < contents.end.lines or contents.since(remains.position) == []):
        return False
    logged = {(table, key): value for table, key, value in contents.rows}
    return any(logged.get((table, key)) != value for table, key, value in remains.logged)


def _fill(
    transaction: Transaction, project: Project, rows: list[Change], contents: Contents, remains: Remains
) -> list[str]:
    """Returns the jobs that are newer than the log."""
    transaction.put("meta", b"format", URD_FORMAT)
    transaction.put("meta", b"log", contents.end)
    transaction.replay([*remains.caches, *rows])
    # An urd that this log leads to has seen what became of the jobs that were made after its last line.
    if contents.since(remains.position) == []:
        for table, key, value in remains.deferred:
            transaction.put(table, bytes.fromhex(key), value)
    store = Store(project)
    doubted = [job for job in store.all_jobs() if split_id(job)[1] >= index.next_number(transaction, split_id(job)[0])]
    for job in doubted:
        transaction.put("doubts", name_key(job), job)
    latest = list(transaction.scan("latest"))
    index.add_unknown_jobs(transaction, store)
    for key, (method, job) in latest:
        if index.is_indexed(transaction, job):
            transaction.put("latest", key, [method, job])
    for table, key, number in remains.deferred:
        if table == "numbers" and number > transaction.get(table, bytes.fromhex(key), 0):
            transaction.put(table, bytes.fromhex(key), number)
    return doubted


def _copy_aside(path: str, kind: str) -> str:
    with open(path, "rb") as file:
        durable.place_file(aside := _aside(path, kind), file.read())
    durable.sync(os.path.dirname(path))
    return aside


def _aside(path: str, kind: str) -> str:
    return f"{os.path.dirname(path)}/{kind}-{os.urandom(4).hex()}.jsonl"


def _warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)
