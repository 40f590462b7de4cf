"""A text file's bytes as UTF-8.

Bytes that the encoding does not allow are passed on as they are, so that the reader can name their line.
"""

import codecs
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from charset_normalizer import from_bytes

from accel.base.errors import InputError, Setting
from accel.readers.files import Content, InputFile
from accel.readers.headings import BadOption

RAW = "bytes"
MOST_RECORD_BYTES = 32 << 20
DEFAULT_ENCODINGS = ("utf_8", "utf_16", "cp1252")

# Each character to replace, and what stands in for it.
StandIns = Sequence[tuple[bytes, bytes]]

_SAMPLE_BYTES = 2560
_LINES_BYTES = 1 << 16
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
# Steps of four bytes up to a separator or a space split no character, in any encoding. The rest splits none in UTF-8.
_WHOLE_CHARACTERS = re.compile(rb"(?:.{4}){0,600}?.{3}[\0-,]|[\x80-\xbf]{0,3}", re.DOTALL)
# By the library's measures, a column of prices in pounds is below this, and Russian read as cp1252 is above.
_MOST_MESS = 0.8


class Encoding:
    """One file's encoding: the one given, or else the one chosen when reading first needs it.

    ASCII needs none. So the choice is made from the first bytes that are not ASCII, however late they come, and
    without a pass over the file to look for them. A file that fits none is refused, unless there is a `fallback`.
    """

    def __init__(self, given: str | None, candidates: Sequence[str] = DEFAULT_ENCODINGS, *, fallback: str = "") -> None:
        self._fallback = fallback
        self.name = given and (RAW if given == RAW else codec_name(given))
        self._candidates = [codec_name(candidate) for candidate in candidates]
        self._example = ""

    def __str__(self) -> str:
        return f"{self.name}, as in {self._example!r}" if self._example else self.name or "ascii"

    def choose(self, source: str, data: bytearray, first: int) -> None:
        start = max(first - 100, 0)
        end = _WHOLE_CHARACTERS.match(data, start + _SAMPLE_BYTES)
        sample = bytes(data[start : end and end.end()])
        # With a threshold, the library would drop valid UTF-8 that does not look like prose.
        matches = from_bytes(
            sample,
            cp_isolation=self._candidates,
            threshold=math.inf,
            steps=1,
            chunk_size=len(sample),
            preemptive_behaviour=False,
        )
        certain = [match for match in matches if match.bom or match.encoding == "utf_8"]
        fitting = certain or [match for match in matches if match.chaos - match.coherence < _MOST_MESS]
        if not fitting and self._fallback:
            self.name = codec_name(self._fallback)
            return
        if not fitting:
            raise InputError(
                f"{source} fits none of the project's encodings ({', '.join(self._candidates)}).",
                remedy=[
                    "Give the 'encoding' option, such as ",
                    Setting("encoding", "cp1252"),
                    " for Western text or 'cp1251' for Cyrillic, or add to 'encodings' in accel.toml.",
                ],
            )
        mess = {codec_name(name): match.chaos for match in fitting for name in match.could_be_from_charset}
        self.name = min(self._candidates, key=lambda name: mess.get(name, math.inf))
        word = re.search(r"\w{0,12}[^\0-\x7f]\w{0,12}", sample.decode(self.name).removeprefix("\ufeff"))
        self._example = word[0] if word else ""


def codec_name(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except (LookupError, ValueError):
        raise BadOption(
            "encoding", f"There is no encoding {name!r}.", "Give one such as 'utf-8', 'cp1252' or 'cp1250'."
        ) from None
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
        if not self._encoding.name and not data.isascii() and (found := _NOT_ASCII.search(data, len(after))):
            # Held back, so that reads are of the same sizes when the file is read again.
            self._ahead = self._content.read(2 * _SAMPLE_BYTES)
            self._encoding.choose(self._name, data + self._ahead, found.start())
        if self._stand_ins or self._encoding.name not in (None, "utf-8", RAW):
            data[len(after) :] = self._converted(data[len(after) :])
        if first and data.startswith(codecs.BOM_UTF8):
            del data[: len(codecs.BOM_UTF8)]
        return data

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
                    f"{self._name} cannot be read as {name} ({getattr(error, 'reason', error)}).",
                    remedy="Check that the file is complete, or give the 'encoding' option.",
                ) from None
        for original, stand_in in self._stand_ins:
            data = data.replace(original, stand_in)
        return data


@contextmanager
def open_text(source: InputFile, encoding: Encoding, stand_ins: StandIns = ()) -> Iterator[Text]:
    with source.content() as content:
        yield Text(source.name, content, encoding, stand_ins)


def text_lines(source: InputFile, encoding: Encoding) -> Iterator[bytearray]:
    """For readers that go line by line. Without their ends, which may be LF, CRLF or CR."""
    rest = bytearray()
    with open_text(source, encoding) as text:
        while not text.ended:
            if len(rest) > MOST_RECORD_BYTES:
                raise InputError(f"{source.name} has a line of more than {MOST_RECORD_BYTES >> 20} MiB, the limit.")
            lines = text.read(max(_LINES_BYTES, len(rest)), after=rest).splitlines(keepends=True)
            rest = lines.pop() if lines and not text.ended else bytearray()
            yield from (line.rstrip(b"\r\n") for line in lines)
