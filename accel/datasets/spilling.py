"""Rows that wait on disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import ordered_map
from accel.datasets.cutting import gathered, split_by

_DEALT_BYTES = 8 << 20
_MOST_AT_ONCE = 128
_BUFFER_BYTES = 256 << 10


def spill_file(path: str, mode: str) -> pa.NativeFile:
    """Buffered, because Arrow writes each column by itself, and those of a wide table are short."""
    return pa.BufferedOutputStream(pa.OSFile(path, mode), _BUFFER_BYTES)


class Spill:
    """Tables in a scratch file. It is open only during a call, so there can be thousands."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, f"rows-{os.urandom(8).hex()}.arrows")
        self._count = 0

    def __bool__(self) -> bool:
        return self._count > 0

    def add(self, table: pa.Table) -> None:
        with spill_file(self._path, "ab") as file, pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table)
        self._count += 1

    def read(self) -> Iterator[pa.Table]:
        if self:
            with pa.OSFile(self._path) as file:
                for _ in range(self._count):
                    yield pa.ipc.open_stream(file).read_all()

    def clear(self) -> None:
        if self:
            os.unlink(self._path)
        self._count = 0


def dealt(tables: Iterable[pa.Table], number: Callable[[pa.Table], pa.Array], count: int, folder: str) -> list[Spill]:
    """The rows in `count` spills, keeping their order. `number` says which one each row goes to."""
    if count > _MOST_AT_ONCE:
        return list(_dealt_twice(tables, number, count, folder))
    spills = [Spill(folder) for _ in range(count)]
    for shares in ordered_map(lambda table: list(split_by(table, number(table))), gathered(tables, _DEALT_BYTES)):
        for index, rows in shares:
            spills[index.as_py()].add(rows)
    return spills


def _dealt_twice(
    tables: Iterable[pa.Table], number: Callable[[pa.Table], pa.Array], count: int, folder: str
) -> Iterator[Spill]:
    """First into groups of spills. Otherwise each would get a crumb of every table, and time would be quadratic."""

    def within(first: int, table: pa.Table) -> pa.Array:
        return pc.subtract(number(table), first)

    firsts = range(0, count, _MOST_AT_ONCE)
    groups = dealt(tables, lambda table: pc.divide(number(table), _MOST_AT_ONCE), len(firsts), folder)
    for first, group in zip(firsts, groups, strict=True):
        yield from dealt(group.read(), partial(within, first), min(_MOST_AT_ONCE, count - first), folder)
        group.clear()
