"""What a method can write in `options` besides plain defaults and types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class RequiredOption:
    """An option that must be given, typed as `spec`."""

    spec: Any
    none_ok: bool = False


@dataclass(frozen=True)
class OptionDefault:
    """An option typed as `spec`, with a default of its own."""

    spec: Any
    default: Any = None


class Snapshot(NamedTuple):
    """As a method's `snapshot`: it takes its other inputs into the dataset `state`, which is its own earlier result.

    The option `time` then defaults to the build's start, provided that the option `timed_with` is set.
    """

    time: str
    state: str
    timed_with: str


class OptionEnum:
    """One of the listed words; 'x*' allows any ending. `OptionEnum('a b').a` makes 'a' the default."""

    # Copying and unpickling look up attributes before there are any words.
    _words: Sequence[str] = ()

    def __init__(self, words: str | Iterable[str], none_ok: bool = False) -> None:
        self._words = words.replace(",", " ").split() if isinstance(words, str) else list(words)
        self._none_ok = none_ok

    def __getitem__(self, word: str) -> OptionDefault:
        if not is_listed(word, self._words):
            raise AttributeError(f"{word!r} is not one of: {', '.join(self._words)}.")
        return OptionDefault(self, word)

    __getattr__ = __getitem__


class _OptionString:
    """Text that must be given and cannot be empty. `OptionString('example')` means the same."""

    def __call__(self, example: str) -> "_OptionString":
        return self


OptionString = _OptionString()

# For standard methods: a file, a folder, a pattern, or a list of them. The files are found when the call is planned,
# and count in its key. Unless it names one file, the job gets their `sizes` and their `places`, which are keys
# of its `named_files`, joined by NUL. What is not a plain file has no size.
OptionFiles = RequiredOption(None)


def is_listed(word: str, words: Iterable[str]) -> bool:
    return any(word == known or (known.endswith("*") and word.startswith(known[:-1])) for known in words)
