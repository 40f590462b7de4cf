"""Editing norms, and their calendars and rulesets."""

from typing import Any, ClassVar

from accel.intake.editing.drafts import Draft
from accel.intake.editing.sheets import ACTIVE, COMMENT, Input, Sheet, Texts
from accel.intake.rules import FOLDER, Norm, Place

_NEW_NORMS = Place(f"{FOLDER}/norms.toml", ("norms",))


class Norms(Sheet):
    noun = "norm"
    columns: ClassVar[Texts] = {
        "name": "Norm",
        "model": "Model",
        "periodicity": "Periodicity",
        "active": "Active",
        "match": "Match",
    }

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        lines = "It reads alias_table(id_source, id_ligne, ligne)."
        self.inputs = (
            Input("name", "Name", required=True),
            Input("model", "Model", required=True, choices=list(draft.rules.models)),
            Input("periodicity", "Periodicity", default="A", suggestions=("A", "M")),
            ACTIVE,
            Input("match", "Match", "sql", f"A query that gives a row for this norm's files. {lines}", required=True),
            Input("validity", "Validity", "sql", "A query for the file's date: SELECT '2020-06-01'", required=True),
            COMMENT,
        )
        for name, norm in draft.rules.norms.items():
            self._list(name, norm.place, draft.get(norm.place, {}) | {"name": name})

    def _write(self, entry: str | None, changes: dict[str, Any]) -> Place:
        return self._merge(self._named(entry, changes.pop("name", None), _NEW_NORMS), changes)


class Rulesets(Sheet):
    """An entry is called by its index. Each ruleset has its own calendar."""

    noun = "ruleset"
    columns: ClassVar[Texts] = {
        "title": "Ruleset",
        "valid_from": "Valid from",
        "valid_to": "Valid to",
        "sandboxes": "Sandboxes",
        "active": "Active",
        "comment": "Comment",
    }
    inputs = (
        Input("version", "Version", hint="A label, such as v001"),
        Input("valid_from", "Valid from", "date", "YYYY-MM-DD; blank for no limit"),
        Input("valid_to", "Valid to", "date", "This day is included"),
        Input("sandboxes", "Sandboxes", "names", "With commas; blank for all"),
        ACTIVE,
        COMMENT,
    )

    def __init__(self, draft: Draft, norm: Norm) -> None:
        super().__init__(draft)
        self._rulesets = norm.place / "rulesets"
        for ruleset in norm.rulesets:
            self._list(str(ruleset.place.key[-1]), ruleset.place, draft.get(ruleset.place, {}), title=ruleset.title)

    def _write(self, entry: str | None, changes: dict[str, Any]) -> Place:
        end = self._rulesets / len(self.draft.get(self._rulesets, ()))
        return self._merge(end if entry is None else self.places[entry], changes)
