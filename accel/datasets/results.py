"""Links from the results folder to jobs' files."""

import json
import os

from accel.datasets.job import Job
from accel.error import UserError
from accel.names import suggestion
from accel.store import durable
from accel.store.record import RESERVED_PREFIX


def link_result(job: Job, filename: str, linkname: str | None, header: str | None, description: str | None) -> None:
    """Create or replace the link. A `linkname` that ends in '/' is a folder to put it in."""
    if job.store.running:
        raise UserError("link_result works only in build scripts: a reused job would not run it again.")
    source = job.filename(filename)
    if not os.path.exists(source):
        raise UserError(f"{job} has no file {filename!r}.{suggestion(filename, job.store.record(job).files)}")
    name = os.fspath(linkname or "")
    if not name or name.endswith("/"):
        name += os.path.basename(os.path.normpath(filename))
    link = os.path.join(job.store.project.results, name)
    if os.path.exists(link) and not os.path.islink(link):
        raise UserError(f"{link} exists and is not a link. Move it, or choose another linkname.")
    folder, base = os.path.split(link)
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f"{RESERVED_PREFIX}{os.urandom(6).hex()}")
    # Relative, so that the link survives moving the project.
    os.symlink(os.path.relpath(os.path.realpath(source), os.path.realpath(folder)), partial)
    durable.rename(partial, link)
    note = os.path.join(folder, f"{RESERVED_PREFIX}{base}.json")
    if header or description:
        durable.place_file(note, json.dumps({"header": header, "description": description}).encode())
    elif os.path.exists(note):
        os.unlink(note)
