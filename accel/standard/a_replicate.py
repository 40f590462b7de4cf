"""Copy a file on the web, or a SQLite or PostgreSQL table, query or database. Asks the source on every build."""

from typing import Any

from accel.base.errors import UserError
from accel.dotdict import DotDict
from accel.methods.option_types import OptionEnum, OptionString
from accel.ops.replicating_databases import replicate_database
from accel.ops.replicating_files import FORMAT_OPTIONS, IMPORT_OPTIONS, refuse_unused, replicate_file
from accel.runtime.running_job import RunningJob

options: Any = {
    "url": OptionString,  # http://, https://, sqlite:/// or postgresql://
    "table": str,  # With neither this nor a query, every table.
    "query": str,
    "format": OptionEnum(FORMAT_OPTIONS, none_ok=True),  # Of a file. By default, its content decides.
    "headers": {"name": str},
    "token": str,  # Sent as a bearer token, or in the place of {token} in the url.
    "allow_doubtful": False,  # Take an answer that may be cut off, or an error message, as data.
    "timeout": 30.0,  # Seconds.
    "retries": 3,
    **IMPORT_OPTIONS,
}
datasets: Any = ("previous",)
always_run = True
url_options = ("url",)
secret_options = ("headers", "token")


def synthesis(job: RunningJob) -> DotDict:
    scheme = options.url.partition("://")[0].lower()
    if not (options.timeout or 0) > 0:
        raise UserError("'timeout' must be more than 0 seconds.")
    if scheme in ("http", "https"):
        _refuse("a file on the web", "table", "query")
        return replicate_file(job, options, datasets.previous)
    if scheme in ("sqlite", "postgresql", "postgres"):
        _refuse("a database", "format", "headers", "token", "allow_doubtful")
        refuse_unused(options, FORMAT_OPTIONS["parquet"], "a database")
        return replicate_database(job, options, datasets.previous)
    # The URL is not quoted: in one of an unknown shape, the password could be anywhere.
    raise UserError("'url' must start with http://, https://, sqlite:/// or postgresql://.")


def _refuse(source: str, *names: str) -> None:
    for name in filter(options.get, names):
        raise UserError(f"The option {name!r} does not apply to {source}.")
