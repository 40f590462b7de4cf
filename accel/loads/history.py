"""What a table is made of: the version that loads started from, and the loads in effect since, in order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from accel.datasets.dataset import Dataset
from accel.store.store import Store
from accel.urd import loads, tables
from accel.urd.database import Database, Transaction
from accel.urd.loads import COMPLETED, REVERSED, Landing, Load
from accel.urd.tables import Change, Version


@dataclass(frozen=True)
class Head:
    """A table as it was seen. A load that changes no row adds no version, so the landings are counted too."""

    table: str
    version: Version | None
    landings: int

    @classmethod
    def of(cls, transaction: Transaction, table: str) -> "Head":
        return cls(table, tables.find(transaction, table), loads.landing_count(transaction, table))

    @property
    def number(self) -> int:
        return self.version.number if self.version else 0


def dataset_of(store: Store, version: Version | None) -> Dataset | None:
    return Dataset(version.dataset, store=store) if version and version.dataset else None


def land(
    transaction: Transaction,
    store: Store,
    head: Head,
    result: Dataset | None,
    *,
    load: int,
    is_reversal: bool,
    notes: Mapping[str, str],
) -> int | None:
    """Make `result` the table, and return its version. None, with nothing written, if `head` is out of date."""
    if Head.of(transaction, head.table) != head:
        return None
    change = Change(table=head.table, dataset=result and result.full_id, expected=head.number, notes=notes)
    added = tables.apply(transaction, store, change)
    landing = Landing(
        table=head.table,
        number=head.landings + 1,
        load=load,
        is_reversal=is_reversal,
        version=added.number if added else head.number,
        added_version=bool(added),
    )
    loads.put_landing(transaction, landing)
    return landing.version


@dataclass(frozen=True, eq=False)
class State:
    """What `load` made of the state `before`. With no load, a start: nothing, or what something else published.

    `version` holds its rows, where 0 is the time before the table. It is None if they were never published.
    """

    before: "State | None"
    load: int | None
    version: int | None

    def split_at(self, load: int) -> "tuple[State, list[int]] | None":
        """The state before that load, and the loads after it. None if it is not in effect."""
        state, later = self, list[int]()
        while state.before and state.load is not None:
            if state.load == load:
                return state.before, later[::-1]
            later.append(state.load)
            state = state.before
        return None

    def loads(self) -> Iterator[int]:
        state = self
        while state.before and state.load is not None:
            yield state.load
            state = state.before

    def published(self) -> tuple[int, list[int]]:
        """The nearest version, and the loads that lead from it to this state."""
        state, since = self, []
        while state.version is None:
            assert state.before and state.load
            since.append(state.load)
            state = state.before
        return state.version, since[::-1]

    @property
    def start(self) -> int:
        state = self
        while state.before:
            state = state.before
        return state.version or 0


def current_state(transaction: Transaction, table: str) -> State:
    landed = defaultdict(list)
    for landing in loads.landings(transaction, table):
        landed[landing.version].append(landing)
    state = State(None, None, 0)
    # For each version, the last state that it stood for.
    states: dict[int, State] = {}
    for version in tables.history(transaction, table):
        if not any(landing.added_version for landing in landed[version.number]):
            number = tables.reverted_to(version)
            if number in states and tables.require(transaction, table, number).digest == version.digest:
                state = replace(states[number], version=version.number)
            else:
                state = State(None, None, version.number)
        for landing in landed[version.number]:
            state = _after(state, landing)
        states[version.number] = state
    return state


def in_effect(store: Store, found: Iterable[Load]) -> dict[int, bool]:
    """By id, whether each load is part of its table as it is now. A revert changes that, and leaves the status.

    Left out are loads that never changed a table, and those that a script may or may not have built on since.
    """
    landed = [load for load in found if load.etl_type != "export" and load.status in (COMPLETED, REVERSED)]
    verdicts = {}
    with Database.open(store.project.urd).reading() as transaction:
        for table in {load.table for load in landed}:
            state = current_state(transaction, table)
            effective, start = set(state.loads()), tables.find(transaction, table, state.start)
            unknown_before = start.number if start and start.dataset else 0
            for load in landed:
                is_known = load.id in effective or load.status == REVERSED or (load.version or 0) >= unknown_before
                if load.table == table and is_known:
                    verdicts[load.id] = load.id in effective
    return verdicts


def standing(load: Load, is_in_effect: bool | None) -> str:
    """The status, with what has become of it."""
    if load.status == COMPLETED and is_in_effect is False:
        return f"{COMPLETED}, not in effect"
    return f"{REVERSED}, in effect again" if load.status == REVERSED and is_in_effect else load.status


def _after(state: State, landing: Landing) -> State:
    if not landing.is_reversal:
        return State(state, landing.load, landing.version)
    split = state.split_at(landing.load)
    assert split
    state, later = split
    for load in later:
        state = State(state, load, None)
    return replace(state, version=landing.version) if later else state
