"""Nested values as rows, for XML and key-value files.

An element that occurs twice within one parent, anywhere in the file, is a block. Each innermost block gives a row,
with the values of all that encloses it. Blocks side by side get rows of their own, so they never multiply.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import pyarrow as pa

from accel.base.errors import InputError
from accel.readers.batches import Batch, Progress, Result, no_progress
from accel.readers.headings import MOST_COLUMNS

MOST_DEPTH = 100
_CELLS_IN_BATCH = 1 << 19

# (True, name, line) opens an element, and (False, its text, line) closes it.
Event = tuple[bool, str, int]
Events = Callable[[], Iterator[Event]]


@dataclass(eq=False)
class Element:
    """All the elements at one path. `text` is the first that any of them has."""

    path: tuple[str, ...]
    parent: "Element | None" = None
    children: dict[str, "Element"] = field(default_factory=dict)
    repeats: bool = False
    text: str = ""

    @property
    def block(self) -> "Element | None":
        """The innermost block that it is, or lies in."""
        return self if self.repeats else self.parent and self.parent.block


@dataclass
class _Open:
    """A block that is being read. A row has text under an element, and a block's number under its path."""

    line: int
    own: dict[object, object]
    rows: list[tuple[int, dict[object, object]]] = field(default_factory=list)


@dataclass(frozen=True)
class TreeFile:
    """Each of `values` is a column of an element's text, and each of `counters` numbers an element's blocks."""

    events: Events
    top: Element
    values: Mapping[str, Element]
    counters: Mapping[str, Element]

    @property
    def types(self) -> dict[str, str]:
        return dict.fromkeys(self.counters, "int64") | dict.fromkeys(self.values, "unicode")

    @property
    def details(self) -> dict[str, str]:
        blocks = ["/".join(element.path) for element in self.counters.values() if element.repeats]
        return {"Repeated blocks": ", ".join(blocks) or "none"}

    def map(self, consume: Callable[[Batch], Result], progress: Progress = no_progress) -> Iterator[Result]:
        rows = self._rows()
        while some := list(islice(rows, _CELLS_IN_BATCH // len(self.types) + 1)):
            columns = {}
            for name, element in self.counters.items():
                block = element.block
                columns[name] = pa.array([row.get(block.path) if block else 1 for _, row in some], pa.int64())
            for name, element in self.values.items():
                texts = [row.get(element) for _, row in some] if element.block else [element.text or None] * len(some)
                columns[name] = pa.array(texts, pa.string())
            yield consume(Batch(pa.table(columns), pa.array([line for line, _ in some], pa.int64())))

    def _rows(self) -> Iterator[tuple[int, dict[object, object]]]:
        """Only one outermost block is in memory at a time."""
        element, blocks, numbers = self.top, list[_Open](), Counter[Element]()
        for opens, text, line in self.events():
            if opens:
                element = element.children[text]
                if element.repeats:
                    numbers[element] += 1
                    blocks.append(_Open(line, {element.path: numbers[element]}))
                continue
            if text and blocks:
                blocks[-1].own[element] = text
            if element.repeats:
                done = blocks.pop()
                rows = [(start, done.own | row) for start, row in done.rows] or [(done.line, done.own)]
                if blocks:
                    blocks[-1].rows += rows
                else:
                    yield from rows
            element = element.parent or self.top
        if not numbers and any(element.text for element in self.values.values()):
            yield 1, {}


def survey(name: str, events: Events) -> tuple[Element, Sequence[Element]]:
    """Read the file once. Gives the place above its root, and every path in order of appearance."""
    top = element = Element(())
    found: list[Element] = []
    seen: list[set[str]] = [set()]
    for opens, text, line in events():
        if not opens:
            element.text = element.text or text
            element = element.parent or top
            seen.pop()
            continue
        if text not in element.children:
            if len(found) == MOST_COLUMNS or len(element.path) == MOST_DEPTH:
                raise InputError(
                    f"{name}, line {line:,}: past the limit of {MOST_COLUMNS:,} different elements, nested "
                    f"{MOST_DEPTH} deep. Split the file."
                )
            found.append(element.children.setdefault(text, Element((*element.path, text), element)))
        element = element.children[text]
        element.repeats |= text in seen[-1]
        seen[-1].add(text)
        seen.append(set())
    if not found:
        raise InputError(f"{name} is empty.")
    return top, found
