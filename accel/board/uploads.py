"""Files sent from a form. The server spools them to disk as they come, so memory does not grow with their size."""

import os
import re
import shutil
import tempfile
from dataclasses import dataclass

from flask import request

from accel.base.errors import UserError
from accel.identity.reads import UPLOAD_FOLDER

# Bytes in one request. A larger one is refused by its headers, before its body is read.
UPLOAD_LIMIT = 4 * 10**9


@dataclass(frozen=True)
class Upload:
    """The files keep their names, in a private folder. Leaving a `with` block removes it."""

    folder: str
    paths: list[str]

    def __enter__(self) -> list[str]:
        return self.paths

    def __exit__(self, *details: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def without_folders(text: str) -> str:
    """An upload's folder means nothing to the one who sent it."""
    return re.sub(re.escape(os.path.join(tempfile.gettempdir(), UPLOAD_FOLDER)) + r"\w+/", "", text)


def receive(field: str = "files") -> Upload:
    """The result outlives the request, so a background task can be the one to enter it."""
    sent = [file for file in request.files.getlist(field) if file.filename]
    names = [os.path.basename(file.filename or "") for file in sent]
    if not sent:
        raise UserError("Choose a file first.")
    for name in names:
        if name in ("", ".", "..") or "\0" in name:
            raise UserError(f"A file cannot be called {name!r}. Rename it.")
        if names.count(name) > 1:
            raise UserError(f"Two of the files are called {name!r}. Rename one, or send them one at a time.")
    folder = tempfile.mkdtemp(prefix=UPLOAD_FOLDER)
    upload = Upload(folder, [os.path.join(folder, name) for name in names])
    try:
        for file, path in zip(sent, upload.paths, strict=True):
            file.save(path, 1 << 20)
    except OSError:
        shutil.rmtree(folder)
        raise
    return upload
