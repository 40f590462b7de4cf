"""Changing one thing in a TOML text, and leaving its comments and layout as they are.

Each result is read back, and must mean exactly what was asked for.
"""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.exceptions import InvalidStringError, TOMLKitError
from tomlkit.items import AoT, Array, InlineTable, SingleKey, Table

from accel.base.errors import UserError

Key = Sequence[str | int]

_GAP_AND_HEADER = re.compile(r"(?m)(?<=\S)([ \t]*)\n((?:[ \t]*(?:#.*)?\n)+)([ \t]*\[.*\][ \t]*(?:#.*)?)$")
_MARK = " #\ue000"
_MARKED_HEADER = re.compile(rf"(?m)(?:^\n)*^(.*){_MARK}(\d+)$")
_LEADING_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")


def with_value(text: str, key: Key, value: Any) -> str:
    """None removes the key. Missing tables are made, and the index after a list's last appends to it."""
    old = tomllib.loads(text)
    if (new := _put(old, key, value)) == old:
        return text
    return _edited(text, new, [partial(_update, old=old, new=new, plain=plain) for plain in (False, True)])


def with_name(text: str, key: Key, name: str) -> str:
    """Renames a key where it stands."""
    old = tomllib.loads(text)
    new = _put(_put(old, key, None), [*key[:-1], name], reduce(getitem, key, old))  # type: ignore[arg-type]
    return _edited(text, new, [partial(_rename, key=key, name=name)])


def _edited(text: str, wanted: dict[str, Any], ways: Sequence[Callable[[Any], None]]) -> str:
    bare, gaps = _without_gaps(text if text.endswith("\n") or not text else f"{text}\n")
    for change in ways:
        with suppress(TOMLKitError, ValueError):
            change(document := tomlkit.parse(bare))
            if tomllib.loads(edited := _with_gaps(document.as_string(), gaps)) == wanted:
                return edited
    raise UserError("This edit would disturb how the file is laid out. Edit the file as text.")


def _without_gaps(text: str) -> tuple[str, list[str]]:
    """tomlkit counts the comments above a header to the table before, and would move or delete them with that one."""
    gaps: list[str] = []

    def lift(found: re.Match[str]) -> str:
        gaps.append(found[2])
        return f"{found[1]}\n{found[3]}{_MARK}{len(gaps) - 1}"

    start = (found := _LEADING_COMMENTS.match(text)) and found.end()
    return text[:start] + _GAP_AND_HEADER.sub(lift, text[start:]), gaps


def _with_gaps(text: str, gaps: list[str]) -> str:
    """Of the comments above a deleted table, only those that touch its header go with it."""
    kept, loose = {int(number) for _, number in _MARKED_HEADER.findall(text)}, ""
    restored = {}
    for number, gap in enumerate(gaps):
        if number in kept:
            restored[number], loose = loose + gap, ""
        elif "#" in (apart := gap.rpartition("\n\n")[0]):
            loose += f"{apart}\n"
    return _MARKED_HEADER.sub(lambda found: restored[int(found[2])] + found[1], text) + loose


def _put(data: Any, key: Key, value: Any) -> Any:
    if not key:
        return value
    if isinstance(step := key[0], int):
        inner = _put(next(iter((data := data or [])[step:]), None), key[1:], value)
        return [*data[:step], *([] if inner is None else [inner]), *data[step + 1 :]] or None
    if data is None and value is None:
        return None
    changed = {**(data or {}), step: _put((data or {}).get(step), key[1:], value)}
    return {name: item for name, item in changed.items() if item is not None}


def _update(node: Any, old: Any, new: Any, *, plain: bool, path: Key = ()) -> None:
    """With `plain`, all that is new is written inline, which TOML allows anywhere."""
    plain = plain or isinstance(node, InlineTable | Array)
    if isinstance(new, list):
        if len(new) < len(old):
            del node[next((index for index, item in enumerate(new) if item != old[index]), len(new))]
            return
        for item in new[len(old) :]:
            node.append(_item(item, (*path, 0), plain=isinstance(node, Array)))
        old, new = dict(enumerate(old)), dict(enumerate(new[: len(old)]))
    for name in old.keys() - new.keys():
        del node[name]
    for name, value in new.items():
        if (before := old.get(name)) == value:
            continue
        if (isinstance(before, dict) and isinstance(value, dict) and value) or (_is_rows(before) and _is_rows(value)):
            _update(node[name], before, value, plain=plain, path=(*path, name))
        else:
            node[name] = _item(value, (*path, name), plain=plain)


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _item(value: Any, path: Key, *, plain: bool) -> Any:
    if isinstance(value, dict):
        is_small = (path[0], len(path)) == ("models", 4) or path[4:5] == ("load",)
        table = tomlkit.inline_table() if plain or is_small else tomlkit.table(None if value else False)
        for name, inner in value.items():
            table[name] = _item(inner, (*path, name), plain=plain or is_small)
        return table
    if isinstance(value, list):
        items: Any = tomlkit.aot() if _is_rows(value) and not plain else tomlkit.array()
        for inner in value:
            items.append(_item(inner, (*path, 0), plain=isinstance(items, Array)))
        return items
    if isinstance(value, str) and not plain and not value.startswith("\n"):
        with suppress(InvalidStringError):
            literal = "\\" in value
            return tomlkit.string(value, literal=literal, multiline="\n" in value or (literal and "'" in value))
    return tomlkit.item(value)


def _rename(document: Any, key: Key, name: str) -> None:
    parents = [document]
    for step in key[:-1]:
        if isinstance(step, int):
            parents = [[item for rows in parents for item in rows][step]]
        else:
            parents = [item for _, _, item in _entries(parents, step)]
    for body, index, item in _entries(parents, str(key[-1])):
        renamed = SingleKey(name, sep=body[index][0].sep)
        renamed._dotted = body[index][0].is_dotted()
        if not isinstance(item, Table | AoT):
            renamed.sep = " = "
        else:
            item.invalidate_display_name()
        body[index] = renamed, item


def _entries(parents: Sequence[Any], name: str) -> Iterator[tuple[Any, int, Any]]:
    """A table that is written in several stretches has an entry for each."""
    for parent in parents:
        body = (parent.value if isinstance(parent, Table | InlineTable) else parent).body
        yield from ((body, index, item) for index, (key, item) in enumerate(body) if key and key.key == name)
