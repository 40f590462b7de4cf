"""From converted rows to parts, in bounded memory however many writers and slices are open."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import core_count, own_executor
from accel.datasets.accepting import NUMBER, plain_number
from accel.datasets.cutting import Cutter, scale_for
from accel.datasets.manifest import Run
from accel.datasets.parts import Part
from accel.datasets.spilling import Spill

_BYTES_BETWEEN_CUTS = 2 << 20
_MOST_HELD_BYTES = 64 << 20


class PartPool:
    """What one process's sinks share: threads that encode parts, and a memory budget."""

    def __init__(self, write_part: Callable[[pa.Table], Part], scratch: Callable[[], str], threads: int | None) -> None:
        self.scratch = scratch
        self.held_bytes = 0
        self._write_part = write_part
        self._threads = threads or core_count()
        self._executor = own_executor(self._threads)
        self._running: deque[Future[Part]] = deque()

    def submit(self, table: pa.Table) -> Future[Part]:
        while len(self._running) > self._threads:
            self._running.popleft().result()
        self._running.append(self._executor.submit(self._write_part, table))
        return self._running[-1]

    def close(self) -> None:
        self._executor.shutdown()


@dataclass
class Written:
    """One slice's rows. For `number` columns: which have a fraction, and the first integer too long for a float."""

    rows: int = 0
    parts: list[Part] = field(default_factory=list)
    fractional: list[str] = field(default_factory=list)
    long_integers: dict[str, list[int]] = field(default_factory=dict)

    def extend(self, later: "Written") -> None:
        moved = {name: [self.rows + row, value] for name, (row, value) in later.long_integers.items()}
        self.long_integers = moved | self.long_integers
        self.rows += later.rows
        self.parts += later.parts
        self.fractional += later.fractional

    @classmethod
    def received(cls, fields: dict[str, Any]) -> "Written":
        parts = [{name: Run(*run) for name, run in part.items()} for part in fields["parts"]]
        return cls(fields["rows"], parts, fields["fractional"], fields["long_integers"])


class Sink:
    """Rows that do not fill a part yet wait in memory or, once the pool's budget is spent, in a scratch file."""

    def __init__(self, pool: PartPool) -> None:
        self._pool = pool
        self._held: list[pa.Table] = []
        self._held_bytes = self._new_bytes = 0
        self._spill: Spill | None = None
        self._parts: list[Future[Part]] = []
        self._written = Written()

    def add(self, table: pa.Table) -> None:
        self._new_bytes += self._hold(table)
        if self._new_bytes >= _BYTES_BETWEEN_CUTS * scale_for(table.num_columns):
            for rest in self._cut():
                self._hold(rest)
        if self._pool.held_bytes > _MOST_HELD_BYTES and self._held:
            self._spill = self._spill or Spill(self._pool.scratch())
            self._spill.add(pa.concat_tables(self._release()))

    def send_rest(self) -> None:
        """Start on the last part, without waiting for it."""
        for rest in self._cut():
            self._submit(rest)

    def close(self) -> Written:
        self.send_rest()
        self._written.parts = [part.result() for part in self._parts]
        return self._written

    def _hold(self, table: pa.Table) -> int:
        size: int = table.nbytes
        self._held.append(table)
        self._held_bytes += size
        self._pool.held_bytes += size
        return size

    def _release(self) -> list[pa.Table]:
        held, self._held = self._held, []
        self._pool.held_bytes -= self._held_bytes
        self._held_bytes = 0
        return held

    def _cut(self) -> Iterator[pa.Table]:
        """Write the whole parts, and give the rows that are left over."""
        cutter, self._new_bytes = Cutter(), 0
        tables = self._release()
        if self._spill:
            tables[:0] = self._spill.read()
            self._spill.clear()
        if tables:
            for part in cutter.add(pa.concat_tables(tables)):
                self._submit(part)
        return cutter.flush()

    def _submit(self, table: pa.Table) -> None:
        for position, column in enumerate(table.schema):
            if column.type == NUMBER:
                table = table.set_column(position, column.name, self._settled(column.name, table.column(position)))
        self._written.rows += table.num_rows
        self._parts.append(self._pool.submit(table))

    def _settled(self, name: str, numbers: pa.ChunkedArray) -> pa.ChunkedArray:
        whole = numbers.flatten()[0]
        rounded = whole.cast(pa.float64(), safe=False)
        is_long = pc.or_(pc.not_equal(rounded.cast(pa.int64(), safe=False), whole), pc.equal(rounded, 2.0**63))
        if (row := pc.index(is_long, True).as_py()) >= 0:
            self._written.long_integers.setdefault(name, [self._written.rows + row, whole[row].as_py()])
        plain = plain_number(numbers)
        if plain.type == pa.float64() and name not in self._written.fractional:
            self._written.fractional.append(name)
        return plain
