from collections.abc import Iterable

import click

from accel.base.wording import counted, local_time
from accel.cli.text import aligned
from accel.datasets.dataset import Dataset, chain_rows
from accel.store.store import Store
from accel.urd import tables
from accel.urd.database import Database
from accel.urd.tables import Version


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List the tables, each with its version, dataset and size.

    Other commands take @NAME for a table's dataset, and @NAME@VERSION for an earlier one.
    """
    if context.invoked_subcommand is None:
        store = Store.current()
        with Database.open(store.project).reading() as transaction:
            newest = [tables.require(transaction, name) for name in tables.latest_numbers(transaction)]
        _show(store, (version for version in newest if version.dataset), named=True)


@command.command()
@click.argument("table", metavar="NAME")
def log(table: str) -> None:
    """Show a table's versions, oldest first."""
    store, name = Store.current(), tables.check_name(table)
    with Database.open(store.project).reading() as transaction:
        tables.require(transaction, name)
        versions = list(tables.history(transaction, name))
    _show(store, versions, named=False)


@command.command()
@click.argument("table", metavar="NAME")
@click.argument("version", type=int)
def revert(table: str, version: int) -> None:
    """Give a table a new version with the content of an earlier one."""
    name = tables.check_name(table)
    if added := tables.revert(Store.current(), name, version, tables.by_this_user()):
        print(f"{name} is now at version {added.number}, with the content of version {version}.")
    else:
        print(f"{name} already has the content of version {version}.")


def _show(store: Store, versions: Iterable[Version], *, named: bool) -> None:
    sizes: dict[str, int] = {}
    rows = []
    for version in versions:
        when = local_time(version.time)
        facts = [(version.dataset or "dropped").removesuffix("/default"), _size(store, version, sizes), when]
        if named:
            rows.append([version.table, f"version {version.number}", *facts])
        else:
            rows.append([str(version.number), *facts, ", ".join(version.notes.values())])
    for line in aligned(rows):
        print(line)


def _size(store: Store, version: Version, sizes: dict[str, int]) -> str:
    if not version.dataset:
        return ""
    rows = chain_rows(Dataset(version.dataset, store=store), sizes)
    return "missing" if rows is None else counted(rows, "row")
