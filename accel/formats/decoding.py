"""A text file's bytes as UTF-8.

Bytes that the encoding does not allow are passed on as they are, so that the reader can name their line.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from accel.error import InputError, UserError
from accel.formats.compression import Content, Source, open_content
from accel.formats.encoding_guesses import likely_encodings
from accel.formats.signatures import refuse_other_formats

RAW = "bytes"
DEFAULT_ENCODINGS = ("utf_8", "utf_16", "cp1252")

# Each character to replace, and what stands in for it.
StandIns = Sequence[tuple[bytes, bytes]]

_WINDOW_BYTES = 1 << 16
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
# Long runs of ASCII would drown the few letters that tell encodings apart.
_AROUND_NOT_ASCII = re.compile(rb"[^\r\n\x80-\xff]{0,30}+(?:[\x80-\xff]++[^\r\n\x80-\xff]{0,30}+)+")
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


class Encoding:
    """One file's encoding: the one given, or else the one chosen when reading first needs it.

    ASCII needs none. So the choice is made from the first bytes that are not ASCII, however late they come, and
    without a pass over the file to look for them.
    """

    def __init__(self, given: str | None, candidates: Sequence[str] = DEFAULT_ENCODINGS) -> None:
        self.name = given and (RAW if given == RAW else codec_name(given))
        self._candidates = candidates
        self._example = ""

    def __str__(self) -> str:
        return f"{self.name}, as in {self._example!r}" if self._example else self.name or "ascii"

    def choose(self, source: str, data: bytearray, first: int) -> None:
        """The first of the project's encodings that gives a likely text. `data[first]` is not ASCII."""
        candidates = list(map(codec_name, self._candidates))
        sample = bytes(data[max(first - 32, 0) : first + _WINDOW_BYTES])
        if evident := _evident_encoding(sample):
            guesses = [evident]
        else:
            sample = b"\n".join([*_AROUND_NOT_ASCII.findall(sample), b""])
            guesses = likely_encodings(sample, candidates)

        def read_as(name: str) -> str:
            return sample.decode(name, "replace").removeprefix("\ufeff")

        texts = list(map(read_as, guesses))
        self.name = next((name for name in candidates if read_as(name) in texts), None)
        if not self.name:
            guess = f" It looks like {guesses[0]}, as in {_word_in(texts[0])!r}." if guesses else ""
            raise InputError(
                f"{source} fits none of the project's encodings ({', '.join(candidates)}).{guess} "
                f"Give the 'encoding' option, such as encoding={[*guesses, 'cp1252'][0]!r}, "
                "or add to 'encodings' in accel.toml."
            )
        self._example = _word_in(read_as(self.name))


def _evident_encoding(data: bytes) -> str | None:
    """By its byte-order mark, or by being UTF-8 but for stray bytes, which the reader will refuse by their line."""
    if marked := [name for mark, name in _MARKS.items() if data.startswith(mark)]:
        return marked[0]
    text = data.decode(errors="ignore")
    stray_bytes, characters = len(data) - len(text.encode()), len(text) - len(text.encode("ascii", "ignore"))
    return "utf-8" if characters >= stray_bytes else None


def _word_in(text: str) -> str:
    word = re.search(r"\w{0,12}[^\0-\x7f]\w{0,12}", text[:200])
    return word[0] if word else ""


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
            self._ahead = self._content.read(_WINDOW_BYTES)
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
