"""What all parts of the rules have in common when they are edited: entries, each with the same inputs."""

import tomllib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar, Literal

import tomlkit

from accel.base.errors import UserError
from accel.intake.editing.drafts import Draft
from accel.intake.rules import Place, Problem, RulesError

Texts = Mapping[str, str]

_ESCAPES = {"\t": r"\t", "\r": r"\r", "\n": r"\n"}


class RejectedError(UserError):
    """`causes` go by input. The key '' has those that belong to no single one."""

    def __init__(self, causes: Texts) -> None:
        super().__init__("\n".join(causes.values()))
        self.causes = causes


@dataclass(frozen=True)
class Input:
    """One value as text. Blank means left out, and `default` is what then holds.

    `choices` are all that is allowed, and `suggestions` some of it. `formats` are the load formats that have it.
    """

    key: str
    label: str
    kind: Literal["text", "sql", "characters", "date", "flag", "names", "value"] = "text"
    hint: str = ""
    default: str = ""
    required: bool = False
    choices: Sequence[str] = ()
    suggestions: Sequence[str] = ()
    formats: Sequence[str] = ()

    def shown(self, value: Any) -> str:
        if value is None:
            return self.default
        if isinstance(value, bool) and self.kind == "flag":
            return "yes" if value else "no"
        if isinstance(value, str | date):
            return str(value).translate(str.maketrans(_ESCAPES) if self.kind == "characters" else {})
        if (
            self.kind == "names"
            and isinstance(value, list)
            and value
            and self._names(", ".join(map(str, value))) == value
        ):
            return ", ".join(value)
        # Only within an array does tomlkit write a table on one line.
        (array := tomlkit.array()).append(value)
        return array.as_string()[1:-1]

    def read(self, text: str) -> Any:
        if not (text := text if self.kind == "characters" else text.strip()):
            if self.required:
                raise RejectedError({self.key: "Fill this in."})
            return None
        try:
            return self._read(text)
        except ValueError:
            wanted = "a date such as 2020-01-01" if self.kind == "date" else "a TOML value"
            raise RejectedError({self.key: f"It must be {wanted}. {self.hint}".strip()}) from None

    def _read(self, text: str) -> Any:
        if self.kind == "characters":
            for character, escape in _ESCAPES.items():
                text = text.replace(escape, character)
            return {"true": True, "false": False}.get(text, text)
        if self.kind == "value" or (self.kind == "names" and text.startswith("[")):
            (value,) = tomllib.loads(f"value = {text}").values()
            return value
        if self.kind == "names":
            return self._names(text)
        if self.kind == "flag":
            return text == "yes"
        return date.fromisoformat(text) if self.kind == "date" else text

    @staticmethod
    def _names(text: str) -> list[str]:
        return [name.strip() for name in text.split(",") if name.strip()]


def flag(key: str, label: str, default: str = "") -> Input:
    return Input(key, label, "flag", default=default, choices=["yes", "no"] if default else ["", "yes", "no"])


ACTIVE = flag("active", "Active", "yes")
COMMENT = Input("comment", "Comment")


class Sheet(ABC):
    """A list of entries, or without `columns` one entry, called ''. Make a new one for each edit."""

    noun: str
    # The labels of what a list shows of each entry, by key.
    columns: ClassVar[Texts] = {}
    inputs: Sequence[Input]
    # The input that takes the blame for a fault of the entry as a whole.
    main_input = ""
    # The input behind each key of the file that has none of its own name.
    written_by: ClassVar[Texts] = {}

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.places: dict[str, Place] = {}
        self.entries: dict[str, dict[str, str]] = {}

    def save(self, entry: str | None, typed: Texts) -> None:
        """None adds an entry. What is not typed, or typed as it was shown, stays exactly as it is written."""
        shown = {} if entry is None else self.entries[self._existing(entry)]
        unknown = typed.keys() - shown.keys() - {field.key for field in self.inputs}
        changes, causes = {}, {key: "It is no longer there." for key in sorted(unknown) if typed[key].strip()}
        for field in self._inputs_for(typed):
            text = typed.get(field.key, shown.get(field.key, field.default)).replace("\r\n", "\n")
            if text != shown.get(field.key, field.default) or (field.required and entry is None):
                try:
                    changes[field.key] = field.read(text)
                except RejectedError as error:
                    causes |= error.causes
        if causes:
            raise RejectedError(causes)
        self._commit(self._write(entry, changes))

    def delete(self, entry: str) -> None:
        self._remove(self._existing(entry))
        try:
            self.draft.save()
        except RulesError as error:
            raise UserError(f"Other rules need this {self.noun}. Without it:\n{error}") from None

    @abstractmethod
    def _write(self, entry: str | None, changes: dict[str, Any]) -> Place:
        """Gives the entry's place afterwards."""

    def _remove(self, entry: str) -> None:
        self.draft.delete(self.places[entry])

    def _inputs_for(self, typed: Texts) -> Sequence[Input]:
        return self.inputs

    def _list(self, entry: str, place: Place, values: Mapping[str, Any], **more: str) -> None:
        self.places[entry] = place
        self.entries[entry] = {field.key: field.shown(values.get(field.key)) for field in self.inputs} | more

    def _existing(self, entry: str) -> str:
        if entry not in self.places:
            raise UserError(f"That {self.noun} is no longer there.")
        self.draft.require_unchanged(self.places[entry].file)
        return entry

    def _named(self, entry: str | None, name: str | None, parent: Place) -> Place:
        """The entry's place under its new name, if it has one. A new entry goes in `parent`."""
        if entry is not None and name in (None, entry):
            return self.places[entry]
        if name in self.entries or self.draft.get(parent / str(name)) is not None:
            raise RejectedError({"name": f"There is already a {self.noun} called {name!r}."})
        if entry is None:
            return parent / str(name)
        self.draft.rename(old := self.places[entry], str(name))
        return Place(old.file, (*old.key[:-1], str(name)))

    def _merge(self, place: Place, changes: Mapping[str, Any]) -> Place:
        merged = {**self.draft.get(place, {}), **changes}
        self.draft.put(place, {key: value for key, value in merged.items() if value is not None})
        return place

    def _commit(self, place: Place) -> None:
        try:
            self.draft.save()
        except RulesError as error:
            causes: dict[str, list[str]] = {}
            for problem in error.problems:
                key = self._input_at(problem, place)
                causes.setdefault(key or "", []).append(str(problem) if key is None else problem.cause)
            raise RejectedError({key: "\n".join(lines) for key, lines in causes.items()}) from None

    def _input_at(self, problem: Problem, place: Place) -> str | None:
        if Place(problem.place.file, problem.place.key[: len(place.key)]) != place:
            return None
        steps, keys = list(map(str, problem.place.key[len(place.key) :])), [field.key for field in self.inputs]
        if not steps:
            return self.main_input
        return next((key for key in (".".join(steps), steps[0]) if key in keys), self.written_by.get(steps[0]))


class Files(Sheet):
    """A whole file as text, for what no other sheet can read."""

    noun = "file"
    inputs = (Input("text", "Text", "sql"),)

    def __init__(self, draft: Draft, file: str) -> None:
        super().__init__(draft)
        if file not in draft.versions:
            raise UserError(f"There is no rule file {file!r}.")
        self._list("", Place(file), {"text": draft.text(file)})

    def _write(self, entry: str | None, changes: dict[str, Any]) -> Place:
        if "text" in changes:
            self.draft.replace(self.places[""].file, f"{changes['text'] or ''}\n")
        return self.places[""]
