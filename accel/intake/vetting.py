"""The check before a run. Rules that have passed are remembered, because checking loads DuckDB and Arrow."""

from accel.daemon.address import stamp
from accel.identity.hashing import hash_record
from accel.intake.rules import Rules, RulesError
from accel.store.store import Store
from accel.urd.database import Database
from accel.urd.notes import read_note, write_note


def require_sound(store: Store, rules: Rules) -> None:
    spelled = ascii(rules)
    database, key = Database.open(store.project.urd), hash_record("sound rules", [stamp(store.project), spelled])
    # A rule that looks values up in another dataset may stop holding without being edited.
    if "values_from" in spelled or not read_note(database, key):
        from accel.intake.checking import problems_in

        if problems := problems_in(store, rules):
            raise RulesError(problems)
        write_note(database, key, True)
