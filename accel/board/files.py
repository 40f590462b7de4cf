"""Handing out files: only from jobs and the results folder, and never as a page with the board's rights."""

import mimetypes
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from flask import Blueprint, abort, render_template, request, send_file
from werkzeug.wrappers import Response

from accel.board.context import current_store
from accel.board.paging import paged
from accel.jobs.result_links import job_holding
from accel.store.record import RESERVED_PREFIX

pages = Blueprint("files", __name__)

# A sandbox gives the document an origin of its own, and no scripts or forms.
_FILE_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_SHOWN_AS_IS = {"text/html", "image/svg+xml", "image/png", "image/jpeg", "image/gif", "image/webp"}


@pages.get("/job/<job>/file/<path:name>")
def of_job(job: str, name: str) -> Response | str:
    store = current_store()
    return _entry(store.job_path(store.record(job).id), name)


@pages.get("/result/<path:name>")
def result(name: str) -> Response | str:
    return _entry(current_store().project.results, name)


def _entry(folder: str, name: str) -> Response | str:
    path = os.path.join(folder, name)
    if name.startswith("/") or "\0" in name or ".." in name.split("/") or not _is_public(path):
        abort(404, f"There is no file {name!r} here. The board shows only what lies in jobs and in the results folder.")
    if os.path.isdir(path):
        names, pager = paged([entry for entry in sorted(os.listdir(path)) if _is_public(os.path.join(path, entry))])
        sizes = {entry: os.path.getsize(own) for entry in names if os.path.isfile(own := os.path.join(path, entry))}
        return render_template("folder.html", name=name.rstrip("/"), names=names, sizes=sizes, pager=pager)
    kind, packing = mimetypes.guess_type(name)
    if kind not in _SHOWN_AS_IS or packing:
        is_text = not packing and (kind or "").startswith(("text/", "application/json"))
        kind = "text/plain" if is_text else "application/octet-stream"
    is_download = "download" in request.args or kind == "application/octet-stream"
    response = send_file(path, kind, as_attachment=is_download, download_name=_printable(os.path.basename(name)))
    response.headers["Content-Security-Policy"] = _FILE_POLICY
    response.headers.pop("Content-Encoding", None)
    return response


def _is_public(path: str) -> bool:
    store, real = current_store(), Path(os.path.realpath(path))
    is_inside = real.is_relative_to(os.path.realpath(store.project.results)) or job_holding(store, path)
    return bool(is_inside) and not real.name.startswith(RESERVED_PREFIX) and (real.is_file() or real.is_dir())


def attachment(chunks: Iterable[bytes], filename: str, kind: str = "application/octet-stream") -> Response:
    """A download that is sent as it is made."""
    disposition = f"attachment; filename*=UTF-8''{quote(_printable(filename), safe='')}"
    return Response(chunks, mimetype=kind, headers={"Content-Disposition": disposition})


def _printable(filename: str) -> str:
    return "".join(character if character.isprintable() else "_" for character in filename)
