"""A text file's bytes as UTF-8.

Bytes that the encoding does not allow are passed on as they are, so that the reader can name their line.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from charset_normalizer import from_bytes

from accel.error import InputError, UserError
from accel.formats.compression import Content, Source, open_content
from accel.formats.signatures import refuse_other_formats

RAW = "bytes"
DEFAULT_ENCODINGS = ("utf_8", "utf_16", "cp1252")

# Each character to replace, and what stands in for it.
StandIns = Sequence[tuple[bytes, bytes]]

_SAMPLE_BYTES = 2560
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
# Steps of four bytes up to a separator or a space split no character, in any encoding.
_WHOLE_CHARACTERS = re.compile(rb"(?:.{4})*?.{3}[\0-,]", re.DOTALL)
_PROSE = b" and so on now  " * 4
# Below this, the library takes valid UTF-8 at once.
_MOST_MESS = 0.1


class Encoding:
    """One file's encoding: the one given, or else the one chosen when reading first needs it.

    ASCII needs none. So the choice is made from the first bytes that are not ASCII, however late they come, and
    without a pass over the file to look for them.
    """

    def __init__(self, given: str | None, candidates: Sequence[str] = DEFAULT_ENCODINGS) -> None:
        self.name = given and (RAW if given == RAW else codec_name(given))
        self._candidates = [codec_name(candidate) for candidate in candidates]
        self._example = ""

    def __str__(self) -> str:
        return f"{self.name}, as in {self._example!r}" if self._example else self.name or "ascii"

    def choose(self, source: str, data: bytearray, first: int) -> None:
        sample = _sample(data, first)
        best = from_bytes(
            sample,
            # The sample is never ASCII, but the library favours UTF-8 only once it has tried ASCII.
            cp_isolation=["ascii", *self._candidates],
            threshold=_MOST_MESS,
            steps=1,
            chunk_size=len(sample),
            preemptive_behaviour=False,
        ).best()
        if best is None:
            raise InputError(
                f"{source} fits none of the project's encodings ({', '.join(self._candidates)}). "
                "Give the 'encoding' option, such as encoding='cp1251', or add to 'encodings' in accel.toml."
            )
        self.name = codec_name(best.encoding)
        word = re.search(r"\w{0,12}[^\0-\x7f]\w{0,12}", str(best))
        self._example = word[0] if word else ""


def _sample(data: bytearray, first: int) -> bytes:
    """The bytes around `first`, after some plain words for each stretch that is not ASCII.

    The library judges how much a text looks like prose. Bare, a column of prices in pounds would be refused, or
    even taken for cp1252 when it is UTF-8.
    """
    start = max(first - 100, 0)
    end = _WHOLE_CHARACTERS.match(data, start + _SAMPLE_BYTES)
    window = bytes(data[start : end.end() if end else None])
    # What starts the file may be a byte-order mark, which must stay first.
    lead = 0 if first else found.end() if (found := _WHOLE_CHARACTERS.match(window)) else len(window)
    return window[:lead] + _PROSE * (len(_NOT_ASCII.findall(window)) + 1) + window[lead:]


def codec_name(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except (LookupError, ValueError):
        raise UserError(f"There is no encoding {name!r}. Give one such as 'utf-8', 'cp1252' or 'cp1250'.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


class Text:
    """Reads on from the start of a file, without its byte-order mark."""

    def __init__(self, name: str, content: Content, encoding: Encoding, stand_ins: StandIns) -> None:
        self._name = name
        self._content = content
        self._encoding = encoding
        self._stand_ins = stand_ins
        self._decoder: codecs.IncrementalDecoder | None = None
        self._ahead = bytearray()
        self._started = False
        self.ended = False

    @property
    def file_position(self) -> int:
        return self._content.file_position

    def read(self, size: int, *, after: bytes | bytearray = b"") -> bytearray:
        """`after`, followed by the text of about `size` more bytes of the file."""
        first, self._started = not self._started, True
        data = self._read(max(size, 4) if first else size, after)
        if first:
            self._check_start(data[:1024])
        if not self._encoding.name and not data.isascii() and (found := _NOT_ASCII.search(data, len(after))):
            # Held back, so that reads are of the same sizes when the file is read again.
            self._ahead = self._content.read(2 * _SAMPLE_BYTES)
            self._encoding.choose(self._name, data + self._ahead, found.start())
        if self._stand_ins or self._encoding.name not in (None, "utf-8", RAW):
            data[len(after) :] = self._converted(data[len(after) :])
        if first and data.startswith(codecs.BOM_UTF8):
            del data[: len(codecs.BOM_UTF8)]
        return data

    def _check_start(self, head: bytearray) -> None:
        refuse_other_formats(self._name, head)

    def _read(self, size: int, after: bytes | bytearray) -> bytearray:
        held, self._ahead = self._ahead[:size], self._ahead[size:]
        data = self._content.read(size - len(held), after=after + held if held else after)
        self.ended = len(data) < len(after) + size
        return data

    def _converted(self, data: bytes | bytearray) -> bytes | bytearray:
        name = self._encoding.name
        if name and name != RAW:
            self._decoder = self._decoder or codecs.getincrementaldecoder(name)("surrogateescape")
            try:
                data = self._decoder.decode(data, self.ended).encode(errors="surrogateescape")
            except UnicodeError as error:
                raise InputError(
                    f"{self._name} cannot be read as {name} ({getattr(error, 'reason', error)}). "
                    "Check that the file is complete, or give the 'encoding' option."
                ) from None
        for original, stand_in in self._stand_ins:
            data = data.replace(original, stand_in)
        return data


@contextmanager
def open_text(source: Source, encoding: Encoding, stand_ins: StandIns = ()) -> Iterator[Text]:
    with open_content(source) as content:
        yield Text(source.name, content, encoding, stand_ins)
