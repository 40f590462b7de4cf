"""An XML file as a stream of events. Nothing outside the file is read, and no entity of its own is expanded."""

from collections.abc import Iterator
from typing import NoReturn
from xml.parsers import expat

from accel.base.errors import InputError
from accel.readers.compression import Source, open_content
from accel.readers.trees import Event

_CHUNK_BYTES = 1 << 18
_SPACE = " \t\r\n"


def xml_events(source: Source, encoding: str | None = None) -> Iterator[Event]:
    """Prefixes are dropped. The attribute `id` of `person` comes as an element `person_id` within it."""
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
            f"{source.name}, line {parser.CurrentLineNumber:,}: the entity {name!r} is refused, since entities can "
            "read other files or grow without end. Write its text in place."
        )

    parser.buffer_text = True
    parser.StartElementHandler = opened
    parser.CharacterDataHandler = lambda text: texts[-1].append(text)
    parser.EndElementHandler = lambda tag: events.append((False, "".join(texts.pop()).strip(_SPACE), 0))
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    with open_content(source) as content:
        # Templates often leave a blank line above the declaration, which XML does not allow.
        chunk = content.read(_CHUNK_BYTES)
        if (bare := chunk.lstrip()).startswith(b"<?xml ") and b"?>" in bare:
            chunk = bare.replace(b"?>", b"?>" + chunk[: len(chunk) - len(bare)], 1)
        while True:
            try:
                parser.Parse(chunk, not chunk)
            except (expat.ExpatError, ValueError, LookupError) as error:
                raise InputError(
                    f"{source.name} cannot be read as XML: {error}. Correct it there, or check its encoding."
                ) from None
            yield from events
            events.clear()
            for pieces in texts:
                # The space between a million children would otherwise pile up.
                if not any(piece.strip(_SPACE) for piece in pieces):
                    pieces.clear()
            if not chunk:
                return
            chunk = content.read(_CHUNK_BYTES)
