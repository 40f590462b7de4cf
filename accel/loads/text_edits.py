"""The operations of edit-text. Each means what it does in Python.

Arrow's kernels serve where they agree with it, since on text that seldom repeats they are ten times as quick.
"""

import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import UserError
from accel.convert.texts import rewritten
from accel.dotdict import DotDict

TextEdit = Callable[[pa.Array], pa.Array]

# Accents that are stored apart from their letter belong to the word too.
_LETTER = r"[\w\u0300-\u036f]"
_WORD = re.compile(rf"{_LETTER}+(?:['\u2019]{_LETTER}+)*")
_FOR_REPLACE = ("old", "new", "ignore_case", "whole_word", "regex")


def text_edit(options: DotDict) -> TextEdit:
    """Nulls stay null."""
    if options.operation == "replace":
        return _replacer(options)
    if stray := next((name for name in _FOR_REPLACE if options[name]), None):
        raise UserError(f"{stray}= works only with operation=replace. Leave it out, or pick rows with where=.")
    edits: dict[str, TextEdit] = {
        "trim": pc.utf8_trim_whitespace,
        "upper": partial(_recased, pc.ascii_upper, str.upper),
        "lower": partial(_recased, pc.ascii_lower, str.lower),
        "capitalize": lambda texts: _in_python(texts, partial(_WORD.sub, lambda word: word[0].capitalize())),
    }
    return edits[options.operation]


def _recased(kernel: TextEdit, recase: Callable[[str], str], texts: pa.Array) -> pa.Array:
    """Arrow maps one letter at a time, and so gets ß and the final sigma wrong."""
    return rewritten(kernel(texts), recase, where=pc.invert(pc.string_is_ascii(texts)).fill_null(False))


def _in_python(texts: pa.Array, rewrite: Callable[[str], str]) -> pa.Array:
    return rewritten(texts, rewrite, where=texts.is_valid())


def _replacer(options: DotDict) -> TextEdit:
    old, new = options.old, options.new
    if not old or new is None:
        raise UserError("Give old=TEXT and new=TEXT, where only new may be empty; or choose another operation.")
    if not (options.regex or options.ignore_case or options.whole_word):
        return partial(pc.replace_substring, pattern=old, replacement=new)
    source, template = (old, new) if options.regex else (re.escape(old), new.replace("\\", r"\\"))
    try:
        pattern = re.compile(
            rf"(?<!{_LETTER})(?:{source})(?!{_LETTER})" if options.whole_word else source,
            re.IGNORECASE if options.ignore_case else 0,
        )
        pattern.sub(template, "")
    except (re.error, IndexError) as error:
        raise UserError(f"{old!r} cannot be replaced with {new!r} as a regular expression: {error}.") from None
    replace = partial(pattern.sub, template)
    if options.regex or not old.isascii():
        return lambda texts: _in_python(texts, replace)

    def edit(texts: pa.Array) -> pa.Array:
        found = pc.match_substring(texts, old, ignore_case=options.ignore_case)
        return rewritten(texts, replace, where=pc.or_(found, pc.invert(pc.string_is_ascii(texts))).fill_null(False))

    return edit
