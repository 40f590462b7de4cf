"""A file with one key and its value on each line, as a stream of events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from accel.base.errors import InputError, UserError
from accel.base.names import suggestion
from accel.readers.compression import Source
from accel.readers.decoding import Encoding, open_text
from accel.readers.text_lines import lines_in
from accel.readers.trees import Event

_RECORD = "record"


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
            raise UserError("The separator cannot be empty.")
        for block, members in self.hierarchy.items():
            if not (isinstance(members, list) and members and all(isinstance(name, str) for name in members)):
                raise UserError(f"The block {block!r} needs a list of its keys and inner blocks.")
            for member in members:
                if self._parents[member] != block:
                    raise UserError(f"{member!r} is in both {block!r} and {self._parents[member]!r}. Keep one.")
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
                raise UserError(f"The block {key!r} lies within itself.")
            blocks.insert(0, key)
        return blocks if self.hierarchy else [_RECORD]

    def leads(self, key: str, block: str) -> bool:
        return self.hierarchy[block][0] == key


def key_value_events(source: Source, options: KeyValueOptions, encodings: Sequence[str]) -> Iterator[Event]:
    """A block starts anew at its first listed key, at a key that it already has, and with no hierarchy at a gap."""
    blocks: list[tuple[str, set[str]]] = []
    yield True, "file", 1
    for line, key, value, after_gap in _pairs(source, options, encodings):
        if not (wanted := options.blocks_around(key)):
            known = [member for members in options.hierarchy.values() for member in members]
            raise InputError(f"{source.name}, line {line:,}: the hierarchy has no key {key!r}.{suggestion(key, known)}")
        kept = sum(1 for (name, _), other in zip(blocks, wanted, strict=False) if name == other)
        if kept == len(wanted):
            kept -= key in blocks[kept - 1][1] or (options.leads(key, wanted[-1]) if options.hierarchy else after_gap)
        yield from [(False, "", line)] * (len(blocks) - kept)
        yield from ((True, name, line) for name in wanted[kept:])
        blocks[kept:] = [(name, set()) for name in wanted[kept:]]
        blocks[-1][1].add(key)
        yield from [(True, key, line), (False, value, line)]
    yield from [(False, "", 0)] * (len(blocks) + 1)


def _pairs(source: Source, options: KeyValueOptions, encodings: Sequence[str]) -> Iterator[tuple[int, str, str, bool]]:
    """The line, the key, the value, and whether a blank line came before."""
    encoding, after_gap = Encoding(options.encoding, encodings), False
    with open_text(source, encoding) as text:
        for number, raw in enumerate(lines_in(source.name, text), 1):
            try:
                line = raw.decode()
            except UnicodeDecodeError:
                raise InputError(f"{source.name}, line {number:,} is not {encoding}. Check 'encoding'.") from None
            if not line.strip():
                after_gap = True
            elif not (options.comment and line.lstrip().startswith(options.comment)):
                key, separator, value = line.lstrip().partition(options.separator)
                if not (separator and key.strip()):
                    raise InputError(
                        f"{source.name}, line {number:,}: {line[:80]!r} is not KEY{options.separator}VALUE. "
                        "Correct it, or check 'separator'."
                    )
                value = value.strip()
                if len(value) > 1 and value[0] == value[-1] and value[0] in options.quotes:
                    value = value[1:-1]
                yield number, key.strip(), value, after_gap
                after_gap = False
