"""What each stage's job is told of a ruleset: only what that stage depends on."""

from collections.abc import Mapping
from typing import Any

from accel.identity.hashing import Digest, hash_record
from accel.identity.values import encode
from accel.intake.rules import Model, Ruleset, Table
from accel.intake.shapes import NESTED_FORMATS
from accel.intake.steps.references import by_content, without_braces
from accel.jobs.specs import resolve_dataset
from accel.store.store import Store


def stage_rules(store: Store, model: Model, ruleset: Ruleset) -> dict[str, Any]:
    """By stage. Empty where it has none."""
    computed = [[name, without_braces(sql.text)] for name, sql in ruleset.restructure.items()]
    tables = [
        {
            "name": table.name,
            "types": list(table.columns.items()),
            "expressions": expressions,
            "is_referred_to": any(table.name in other.refers_to for other in model.tables.values()),
        }
        for table, expressions in mapped_tables(model, ruleset)
    ]
    return {
        "load": ruleset.load,
        "restructure": computed,
        "control": [with_lookup(store, rule) for rule in ruleset.control],
        "filter": ruleset.filter and ruleset.filter.text,
        "map": tables
        and {"tables": tables, "computed": computed if ruleset.load["format"] in NESTED_FORMATS else None},
    }


def rules_digest(rules: Any) -> Digest:
    return hash_record("rules", [encode(by_content(rules))])


def mapped_tables(model: Model, ruleset: Ruleset) -> list[tuple[Table, dict[str, str]]]:
    """The tables that get rows, in order, each with the SQL of its fields and foreign keys."""
    found: dict[str, tuple[Table, dict[str, str]]] = {}
    for table in model.in_order():
        written = {name: sql.text for name, sql in ruleset.map.get(table.name, {}).items()}
        own = {name: text for name, text in written.items() if name not in table.automatic}
        keys = {f"id_{name}": table.automatic[f"id_{name}"] for name in table.refers_to if name in found}
        only_links = table.columns.keys() == table.automatic.keys()
        if own or (keys and only_links):
            found[table.name] = table, {n: without_braces(t, model.name, model.tables) for n, t in (own | keys).items()}
    return list(found.values())


def with_lookup(store: Store, rule: Mapping[str, Any]) -> dict[str, Any]:
    """`values_from` names a dataset by its spec, such as '@countries'."""
    spec = rule.get("values_from")
    return {**rule, "values_from": resolve_dataset(store, spec)} if isinstance(spec, str) else dict(rule)
