"""Asking chardet what encoding some text is in."""

import mmap
import os
from collections.abc import Sequence
from functools import cache

# What a file may be in instead of the project's encodings. Among all that chardet knows, rare ones win by chance.
# So does the Greek cp1253, on prices in euros. Greek text is still refused, as like Cyrillic.
_RIVALS = ["cp1250", "cp1251", "cp1252", "cp1254", "cp1255", "cp1256", "cp1257"]
_RIVALS += ["cp932", "gb18030", "cp850", "mac-roman"]
# On a few words, a wrong guess is often a little ahead of the right one.
_NEARLY_AS_LIKELY = 0.6

# Loading chardet takes as long as several small imports, so only a project that needs it pays, and only once: this
# byte is shared with the process that forks the jobs, which then loads it for those to come.
_was_needed = mmap.mmap(-1, 1)


def likely_encodings(sample: bytes, candidates: Sequence[str]) -> list[str]:
    """The likeliest first. They need not be among `candidates`."""
    from chardet import detect_all
    from chardet.registry import lookup_encoding

    _was_needed[0] = True
    known = [*filter(lookup_encoding, candidates), *_RIVALS]
    found = detect_all(
        sample, ignore_threshold=True, include_encodings=known, compat_names=False, no_match_encoding=None
    )
    least = _NEARLY_AS_LIKELY * found[0]["confidence"]
    return [guess["encoding"] for guess in found if guess["encoding"] and guess["confidence"] >= least]


@cache
def _load_models() -> None:
    likely_encodings(b"caf\xe9 au lait", [])


os.register_at_fork(before=lambda: _was_needed[0] and _load_models())
