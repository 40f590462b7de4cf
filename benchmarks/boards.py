"""A running `ax board`, used as a browser would use it."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from urllib.parse import urljoin, urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

from benchmarks.commands import ENVIRONMENT, BenchmarkError
from benchmarks.projects import Project

# Far more often than the pages ask, so that the time is that of the work.
_POLL_SECONDS = 0.02


class Board:
    def __init__(self, address: str) -> None:
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        self._address = address

    def page(self, path: str, expected: str = "") -> str:
        """Paths are relative to the front page, which is '' and must come first, since it signs in."""
        with self._opener.open(urljoin(self._address, path)) as response:
            text: str = response.read().decode()
        if expected not in text:
            raise BenchmarkError(f"The board's page {path} lacks {expected!r}.")
        return text

    def lines(self, path: str, expected: str = "") -> list[bytes]:
        return self.page(path, expected).encode().splitlines()

    def send(self, path: str, **fields: object) -> str:
        """Submit a form, in which a Path is a file, and wait for its work. Gives the page that this leads to."""
        fields = {name: _upload(value) if isinstance(value, Path) else value for name, value in fields.items()}
        csrf = re.findall(r'name="csrf" content="(.*?)"', self.page("lists"))[0]
        boundary, body = encode_multipart({"csrf": csrf, **fields})
        headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Origin": f"http://{urlsplit(self._address).netloc}",
        }
        with self._opener.open(Request(urljoin(self._address, path), body, headers)) as response:
            text, address = response.read().decode(), response.url
        if "/task/" not in address:
            return str(text)
        while "data-follow" not in self.page(f"{address}/progress"):
            time.sleep(_POLL_SECONDS)
        return self.page(address)


def _upload(path: Path) -> FileStorage:
    return FileStorage(BytesIO(path.read_bytes()), path.name)


@contextmanager
def running_board(project: Project) -> Iterator[Board]:
    command = [str(project.program), "board", "--port", "0"]
    with subprocess.Popen(command, cwd=project.folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Board(process.stdout.readline().split()[-1])
        finally:
            process.terminate()
