"""Nested values as rows: XML, and files with one key and its value on each line. Both are first read as events.

An element that occurs twice within one parent, anywhere in the file, is a block. Each innermost block gives a row,
with the values of all that encloses it. Blocks side by side get rows of their own, so they never multiply.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import NoReturn
from xml.parsers import expat

import pyarrow as pa

from accel.base.errors import InputError
from accel.base.names import suggestion
from accel.datasets.origins import Origin
from accel.datasets.rows import Progress, Result, no_progress
from accel.readers.batches import FileBatch
from accel.readers.decoding import Encoding, text_lines
from accel.readers.files import InputFile
from accel.readers.headings import MOST_COLUMNS, BadOption

MOST_DEPTH = 100
_CELLS_IN_BATCH = 1 << 19
_XML_BYTES = 1 << 18
_SPACE = " \t\r\n"
_RECORD = "record"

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
    # All that the file has, in order of appearance.
    elements: Sequence[Element]
    origin: Origin

    @property
    def types(self) -> dict[str, str]:
        return dict.fromkeys(self.counters, "int64") | dict.fromkeys(self.values, "unicode")

    @property
    def details(self) -> dict[str, str]:
        blocks = ["/".join(element.path) for element in self.counters.values() if element.repeats]
        return {"Repeated blocks": ", ".join(blocks) or "none"}

    def map(self, consume: Callable[[FileBatch], Result], progress: Progress = no_progress) -> Iterator[Result]:
        rows = self._rows()
        while some := list(islice(rows, _CELLS_IN_BATCH // len(self.types) + 1)):
            columns = {}
            for name, element in self.counters.items():
                block = element.block
                columns[name] = pa.array([row.get(block.path) if block else 1 for _, row in some], pa.int64())
            for name, element in self.values.items():
                texts = [row.get(element) for _, row in some] if element.block else [element.text or None] * len(some)
                columns[name] = pa.array(texts, pa.string())
            yield consume(FileBatch(pa.table(columns), pa.array([line for line, _ in some], pa.int64())))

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


def _survey(name: str, events: Events) -> tuple[Element, Sequence[Element]]:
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
                    f"past the limit of {MOST_COLUMNS:,} different elements, nested {MOST_DEPTH} deep.",
                    place=f"{name}, line {line:,}",
                    remedy="Split the file.",
                )
            found.append(element.children.setdefault(text, Element((*element.path, text), element)))
        element = element.children[text]
        element.repeats |= text in seen[-1]
        seen[-1].add(text)
        seen.append(set())
    if not found:
        raise InputError(f"{name} is empty.")
    return top, found


def _tree(name: str, events: Events) -> TreeFile:
    """Each element is a column, named by its path."""
    top, elements = _survey(name, events)
    return TreeFile(events, top, {"/".join(element.path): element for element in elements}, {}, elements, Origin(name))


def open_xml(source: InputFile, encoding: str | None) -> TreeFile:
    return _tree(source.name, partial(_xml_events, source, encoding))


def _xml_events(source: InputFile, encoding: str | None = None) -> Iterator[Event]:
    """Nothing outside the file is read, and no entity of its own is expanded.

    Prefixes are dropped. The attribute `id` of `person` comes as an element `person_id` within it.
    """
    parser = expat.ParserCreate(encoding)
    events: list[Event] = []
    texts: list[list[str]] = []

    def opened(tag: str, attributes: dict[str, str]) -> None:
        name, line = tag.rpartition(":")[2], parser.CurrentLineNumber
        events.append((True, name, line))
        texts.append([])
        for key, value in attributes.items():
            if key.partition(":")[0] not in ("xmlns", "xsi"):
                events.extend([(True, f"{name}_{key.rpartition(':')[2]}", line), (False, value, line)])

    def refuse_entity(name: str, *details: object) -> NoReturn:
        raise InputError(
            f"the entity {name!r} is refused, since entities can read other files or grow without end.",
            place=f"{source.name}, line {parser.CurrentLineNumber:,}",
            remedy="Write its text in place.",
        )

    parser.buffer_text = True
    parser.StartElementHandler = opened
    parser.CharacterDataHandler = lambda text: texts[-1].append(text)
    parser.EndElementHandler = lambda tag: events.append((False, "".join(texts.pop()).strip(_SPACE), 0))
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    with source.content() as content:
        # Templates often leave a blank line above the declaration, which XML does not allow.
        chunk = content.read(_XML_BYTES)
        if (bare := chunk.lstrip()).startswith(b"<?xml ") and b"?>" in bare:
            chunk = bare.replace(b"?>", b"?>" + chunk[: len(chunk) - len(bare)], 1)
        while True:
            try:
                parser.Parse(chunk, not chunk)
            except (expat.ExpatError, ValueError, LookupError) as error:
                raise InputError(
                    f"{source.name} cannot be read as XML: {error}.", remedy="Correct it there, or check its encoding."
                ) from None
            yield from events
            events.clear()
            for pieces in texts:
                # The space between a million children would otherwise pile up.
                if not any(piece.strip(_SPACE) for piece in pieces):
                    pieces.clear()
            if not chunk:
                return
            chunk = content.read(_XML_BYTES)


@dataclass(frozen=True, kw_only=True)
class KeyValueOptions:
    """`hierarchy` lists the keys and inner blocks of each block. Without it, all keys belong to one."""

    separator: str = "="
    quotes: str = "\"'"
    comment: str = "#"
    encoding: str | None = None
    hierarchy: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.separator:
            raise BadOption("separator", "The separator cannot be empty.")
        for block, members in self.hierarchy.items():
            if not (isinstance(members, list) and members and all(isinstance(name, str) for name in members)):
                raise BadOption("hierarchy", f"The block {block!r} needs a list of its keys and inner blocks.")
            for member in members:
                if self._parents[member] != block:
                    raise BadOption(
                        "hierarchy", f"{member!r} is in both {block!r} and {self._parents[member]!r}.", "Keep one."
                    )
                self.blocks_around(member)

    @cached_property
    def _parents(self) -> dict[str, str]:
        lists = {block: members for block, members in self.hierarchy.items() if isinstance(members, list)}
        return {str(member): block for block, members in lists.items() for member in members}

    def blocks_around(self, key: str) -> list[str]:
        """Outermost first. Empty for a key that the hierarchy lacks."""
        blocks: list[str] = []
        while key in self._parents:
            if (key := self._parents[key]) in blocks:
                raise BadOption("hierarchy", f"The block {key!r} lies within itself.")
            blocks.insert(0, key)
        return blocks if self.hierarchy else [_RECORD]

    def leads(self, key: str, block: str) -> bool:
        return self.hierarchy[block][0] == key


def open_key_values(source: InputFile, options: KeyValueOptions, encodings: Sequence[str]) -> TreeFile:
    return _tree(source.name, partial(_key_value_events, source, options, encodings))


def _key_value_events(source: InputFile, options: KeyValueOptions, encodings: Sequence[str]) -> Iterator[Event]:
    """A block starts anew at its first listed key, at a key that it already has, and with no hierarchy at a gap."""
    blocks: list[tuple[str, set[str]]] = []
    yield True, "file", 1
    for line, key, value, after_gap in _pairs(source, options, encodings):
        if not (wanted := options.blocks_around(key)):
            known = [member for members in options.hierarchy.values() for member in members]
            raise InputError(
                f"the hierarchy has no key {key!r}.{suggestion(key, known)}", place=f"{source.name}, line {line:,}"
            )
        kept = sum(1 for (name, _), other in zip(blocks, wanted, strict=False) if name == other)
        if kept == len(wanted):
            kept -= key in blocks[kept - 1][1] or (options.leads(key, wanted[-1]) if options.hierarchy else after_gap)
        yield from [(False, "", line)] * (len(blocks) - kept)
        yield from ((True, name, line) for name in wanted[kept:])
        blocks[kept:] = [(name, set()) for name in wanted[kept:]]
        blocks[-1][1].add(key)
        yield from [(True, key, line), (False, value, line)]
    yield from [(False, "", 0)] * (len(blocks) + 1)


def _pairs(
    source: InputFile, options: KeyValueOptions, encodings: Sequence[str]
) -> Iterator[tuple[int, str, str, bool]]:
    """The line, the key, the value, and whether a blank line came before."""
    encoding, after_gap = Encoding(options.encoding, encodings), False
    for number, raw in enumerate(text_lines(source, encoding), 1):
        try:
            line = raw.decode()
        except UnicodeDecodeError:
            raise InputError(f"{source.name}, line {number:,} is not {encoding}.", remedy="Check 'encoding'.") from None
        if not line.strip():
            after_gap = True
        elif not (options.comment and line.lstrip().startswith(options.comment)):
            key, separator, value = line.lstrip().partition(options.separator)
            if not (separator and key.strip()):
                raise InputError(
                    f"{line[:80]!r} is not KEY{options.separator}VALUE.",
                    place=f"{source.name}, line {number:,}",
                    remedy="Correct it, or check 'separator'.",
                )
            value = value.strip()
            if len(value) > 1 and value[0] == value[-1] and value[0] in options.quotes:
                value = value[1:-1]
            yield number, key.strip(), value, after_gap
            after_gap = False
