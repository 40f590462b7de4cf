"""Editing models, their tables and their fields. A new name is carried into the norms that use the old one."""

from collections.abc import Iterator
from typing import Any, ClassVar

from accel.base.errors import UserError
from accel.intake.editing.drafts import Draft
from accel.intake.editing.sheets import COMMENT, Input, RejectedError, Sheet, Texts
from accel.intake.reading import check_name
from accel.intake.rules import FOLDER, Model, Place, RulesError

_NEW_MODELS = Place(f"{FOLDER}/models.toml", ("models",))
_NAME = Input("name", "Name", required=True, hint="Lower-case letters, digits and _")
_TYPES = ("text", "int", "bigint", "float", "numeric(12,2)", "boolean", "date", "time", "timestamp")


class Models(Sheet):
    noun = "model"
    columns: ClassVar[Texts] = {"name": "Model", "tables": "Tables", "norms": "Norms"}
    inputs = (_NAME,)
    main_input = "name"

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        for name, model in draft.rules.models.items():
            norms = ", ".join(norm.name for norm in draft.rules.norms_of(name))
            self._list(name, model.place, {"name": name}, tables=", ".join(model.tables), norms=norms)

    def _write(self, entry: str | None, changes: dict[str, Any]) -> Place:
        place = self._merge(self._named(entry, changes.get("name"), _NEW_MODELS), {})
        if entry is not None and changes:
            for norm in self.draft.rules.norms_of(entry):
                self.draft.put(norm.place / "model", changes["name"])
            # ARC's way to write a key has the model's name in it.
            model = self.draft.rules.models[entry]
            _forget(self.draft, model, {f"id_{table}" for table in model.tables})
        return place

    def _remove(self, entry: str) -> None:
        if norms := self.entries[entry]["norms"]:
            raise UserError(f"These norms fill {entry}: {norms}. Delete them first, or give them another model.")
        super()._remove(entry)


class Tables(Sheet):
    noun = "table"
    columns: ClassVar[Texts] = {"name": "Table", "refers_to": "Refers to"}
    inputs = (_NAME,)
    main_input = "name"

    def __init__(self, draft: Draft, model: Model) -> None:
        super().__init__(draft)
        self._model = model
        for name, table in model.tables.items():
            self._list(name, table.place, {"name": name}, refers_to=", ".join(table.refers_to))

    def _write(self, entry: str | None, changes: dict[str, Any]) -> Place:
        place = self._merge(self._named(entry, name := changes.get("name"), self._model.place), {})
        if entry is not None and name:
            for table in self.draft.get(self._model.place):
                self.draft.rename(self._model.place / table / f"id_{entry}", f"id_{name}")
            for mapping in _mappings(self.draft, self._model):
                if isinstance(self.draft.get(mapping / entry), dict):
                    self.draft.rename(mapping / entry, name)
            _forget(self.draft, self._model, {f"id_{entry}"})
        return place

    def _remove(self, entry: str) -> None:
        if users := [table.name for table in self._model.tables.values() if entry in table.refers_to]:
            raise UserError(f"{users[0]} refers to {entry}. Delete its field id_{entry} first.")
        super()._remove(entry)
        others = {name for table in self._model.tables.values() if table.name != entry for name in table.columns}
        _forget(self.draft, self._model, self._model.tables[entry].columns.keys() - others)


class Fields(Sheet):
    """An entry is called TABLE.FIELD."""

    noun = "field"
    columns: ClassVar[Texts] = {"name": "Field", "table": "Table", "type": "Type", "comment": "Comment"}
    main_input = "type"

    def __init__(self, draft: Draft, model: Model) -> None:
        super().__init__(draft)
        self._model = model
        self.inputs = (
            _NAME,
            Input("table", "Table", required=True, choices=list(model.tables)),
            Input("type", "Type", required=True, suggestions=_TYPES, hint="text, bigint, float, date…"),
            COMMENT,
        )
        for table in model.tables.values():
            for field in table.fields.values():
                values = vars(field) | {"table": table.name}
                self._list(f"{table.name}.{field.name}", field.place, values)

    def _write(self, entry: str | None, changes: dict[str, Any]) -> Place:
        before = {} if entry is None else self.entries[entry]
        after = before | changes
        if after["table"] not in self._model.tables:
            raise RejectedError({"table": "Choose one of the model's tables."})
        place = self._model.place / after["table"] / after["name"]
        if place != self.places.get(entry or ""):
            self._require_free(place)
        if entry is not None and "table" in changes:
            self.draft.put(self.places[entry], None)
        elif entry is not None:
            self.draft.rename(self.places[entry], after["name"])
        if entry is not None and "name" in changes:
            self._carry_mapping(before["table"], before["name"], after["name"])
        comment = {"comment": after["comment"]} if after.get("comment") else {}
        is_long = comment or isinstance(self.draft.get(place), dict)
        self.draft.put(place, {"type": after["type"], **comment} if is_long else after["type"])
        return place

    def _remove(self, entry: str) -> None:
        super()._remove(entry)
        table, name = self.entries[entry]["table"], self.entries[entry]["name"]
        if not self._is_elsewhere(table, name):
            _forget(self.draft, self._model, {name})

    def _require_free(self, place: Place) -> None:
        try:
            check_name(place, str(place.key[-1]))
        except RulesError as error:
            raise RejectedError({"name": error.problems[0].cause}) from None
        if self.draft.get(place) is not None:
            raise RejectedError({"name": f"{place.key[-2]} already has a field called {place.key[-1]!r}."})

    def _is_elsewhere(self, table: str, name: str) -> bool:
        return any(name in other.columns for other in self._model.tables.values() if other.name != table)

    def _carry_mapping(self, table: str, old: str, new: str) -> None:
        for mapping in _mappings(self.draft, self._model):
            if isinstance(self.draft.get(mapping / table), dict):
                self.draft.rename(mapping / table / old, new)
            if not isinstance(shared := self.draft.get(mapping / old), str):
                continue
            if not self._is_elsewhere(table, old) and not self._is_elsewhere(table, new):
                self.draft.rename(mapping / old, new)
                continue
            # Another table has one of the names, and keeps its own expression.
            if self.draft.get(mapping / table / new) is None:
                self.draft.put(mapping / table / new, shared)
            if not self._is_elsewhere(table, old):
                self.draft.put(mapping / old, None)


def _mappings(draft: Draft, model: Model) -> Iterator[Place]:
    return (ruleset.place / "map" for norm in draft.rules.norms_of(model.name) for ruleset in norm.rulesets)


def _forget(draft: Draft, model: Model, fields: set[str]) -> None:
    """Takes out what a blank mapping says of these fields. An expression that somebody wrote stays, and objects."""
    for mapping in _mappings(draft, model):
        for name in fields:
            sql = draft.get(mapping / name)
            is_key = any(name in table.automatic for table in model.tables.values())
            if isinstance(sql, str) and (is_key or not sql.strip()):
                draft.put(mapping / name, None)
