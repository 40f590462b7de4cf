"""Downloading a file whole or not at all, and only if it has changed."""

import gzip
import os
import shutil
import ssl
import time
import zlib
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from itertools import count
from urllib.parse import unquote_to_bytes, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import parse_url

from accel.error import InputError, UserError
from accel.formats.batches import Progress, no_progress
from accel.identity.credentials import hide_in_url, split_login
from accel.identity.hashing import hash_bytes

_BLOCK = 1 << 20
_MOST_REDIRECTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_PASSING_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})
_OWN_HEADERS = {"user-agent": "accel", "accept-encoding": "gzip"}

# What tells one state of a file from the next: the place that served it, and some of its headers.
Version = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Request:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    token: str | None = field(default=None, repr=False)
    timeout: float = 30
    retries: int = 3

    @property
    def name(self) -> str:
        return hide_in_url(self.url)


@dataclass(frozen=True)
class Download:
    path: str
    content_type: str
    version: Version


class _Passing(Exception):
    """A failure that another try may not meet."""

    def __init__(self, problem: str, pause: float = 0) -> None:
        super().__init__(problem)
        self.pause = pause


def download(request: Request, path: str, *, known: Version, progress: Progress = no_progress) -> Download | None:
    """Write the file to `path`. None if the server says that it is still the `known` version."""
    fetcher = _Fetcher(request, path, progress)
    for tries in count(1):
        try:
            return fetcher.fetch(known)
        except (exceptions.HTTPError, _Passing) as error:
            if tries > request.retries or isinstance(error, exceptions.SSLError | exceptions.LocationValueError):
                tried = f" Tried {tries} times." if tries > 1 else ""
                raise InputError(f"{request.name} could not be fetched: {_cause(error, request)}.{tried}") from None
            time.sleep(min(_LONGEST_PAUSE, max(getattr(error, "pause", 0), _FIRST_PAUSE * 2 ** min(tries - 1, 10))))
    raise AssertionError


class _Fetcher:
    def __init__(self, request: Request, path: str, progress: Progress) -> None:
        self._request, self._path, self._progress = request, path, progress
        scheme, login, rest = split_login(request.url)
        self._url = scheme + rest
        self._headers = _given_headers(request, login)

    def fetch(self, known: Version) -> Download | None:
        with self._response("GET", known) as (response, place):
            if response.status == 304 and known.get("place") == place:
                return None if "etag" in known or self._still_dated(known) else self.fetch({})
            self._check_status(response)
            size, is_delimited = self._save(response)
        if not is_delimited:
            # Only a closed connection ended it, in the middle of a line. A cut would hardly fall there twice.
            with self._response("GET", {}) as (response, place):
                self._check_status(response)
                size_again, is_delimited = self._save(response)
            if not is_delimited and size_again != size:
                raise _Passing("the download was cut off")
        return Download(self._path, response.headers.get("content-type", "").lower(), _version(response, place))

    def _still_dated(self, known: Version) -> bool:
        """'Not modified since' is also the answer for a file that an older one has replaced."""
        with self._response("HEAD", {}) as (response, _):
            names = [name for name in ("last-modified", "content-length") if name in response.headers and name in known]
            return response.status != 200 or all(response.headers[name] == known[name] for name in names)

    @contextmanager
    def _response(self, method: str, known: Version) -> Iterator[tuple[BaseHTTPResponse, str]]:
        """The answer after any redirects, and a name for the place that gave it."""
        url, given = self._url, self._headers
        for _ in range(_MOST_REDIRECTS + 1):
            place = hash_bytes(hide_in_url(url).encode())
            headers = _OWN_HEADERS | given | (_conditions(known) if known.get("place") == place else {})
            with _pool_for(url) as pool:
                response = pool.request(
                    method,
                    url,
                    headers=headers,
                    timeout=self._request.timeout,
                    retries=False,
                    redirect=False,
                    preload_content=False,
                    decode_content=False,
                )
                with response:
                    if not (location := response.get_redirect_location()):
                        yield response, place
                        return
            try:
                before, url = parse_url(url), urljoin(url, location)
            except ValueError:
                raise InputError(f"{self._request.name} redirects to a malformed address.") from None
            after = parse_url(url)
            if after.scheme not in ("https", before.scheme):
                raise InputError(f"{self._request.name} redirects from {before.scheme} to {after.scheme}: not safe.")
            # Without ports of their own, http and https on one host count as the same server.
            if (after.host, after.port) != (before.host, before.port):
                given = {name: value for name, value in given.items() if name.startswith("accept")}
        raise InputError(f"{self._request.name} redirects more than {_MOST_REDIRECTS} times. Check the address.")

    def _check_status(self, response: BaseHTTPResponse) -> None:
        problem = f"the server answered {response.status} {response.reason or ''}".rstrip()
        if response.status in _PASSING_STATUSES:
            pause = response.headers.get("retry-after", "")
            raise _Passing(problem, int(pause) if pause.isdecimal() else 0)
        if response.status not in (200, 203):
            remedy = "the password or token" if response.status in (401, 403) else "the address"
            raise InputError(f"{self._request.name} could not be fetched: {problem}. Check {remedy}.")

    def _save(self, response: BaseHTTPResponse) -> tuple[int, bool]:
        """The number of bytes, and whether anything shows that they are all."""
        coding = response.headers.get("content-encoding", "identity").strip().lower()
        if coding not in ("identity", "", "gzip", "x-gzip"):
            raise InputError(f"{self._request.name} came in the encoding {coding!r}. Only gzip is read.")
        is_packed, total, last = coding.endswith("gzip"), response.length_remaining, b""
        with open(f"{self._path}.gz" if is_packed else self._path, "wb") as file:
            for last in response.stream(_BLOCK, decode_content=False):
                file.write(last)
                self._progress(file.tell(), total or 0, "bytes")
            size = file.tell()
        if is_packed:
            _unpack(file.name, self._path)
        is_chunked = "chunked" in response.headers.get("transfer-encoding", "").lower()
        return size, is_packed or is_chunked or total is not None or last.endswith(b"\n")


def _unpack(packed: str, path: str) -> None:
    """urllib3 could, but it does not notice a stream that ends early."""
    try:
        with gzip.open(packed) as source, open(path, "wb") as target:
            shutil.copyfileobj(source, target, _BLOCK)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise _Passing("the compressed download was cut off or damaged") from None
    os.unlink(packed)


def _given_headers(request: Request, login: str) -> dict[str, str]:
    headers = {name.lower(): value.strip() for name, value in request.headers.items() if value is not None}
    if bool(login) + bool(request.token) + ("authorization" in headers) > 1:
        raise UserError("Give only one of a user in the URL, 'token' and an Authorization header.")
    if login:
        user, _, password = login.partition(":")
        headers["authorization"] = f"Basic {b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
    elif request.token:
        headers["authorization"] = f"Bearer {request.token.strip()}"
    for name, value in headers.items():
        if not (name and (name + value).isascii() and (name + value).isprintable()) or {" ", ":"} & set(name):
            raise UserError(f"The header {name.partition(':')[0]!r} has a line break or another unfit character.")
    return headers


def _pool_for(url: str) -> urllib3.PoolManager:
    target = parse_url(url)
    proxy = getproxies().get(target.scheme or "")
    if not proxy or proxy_bypass(target.netloc or ""):
        return urllib3.PoolManager()
    scheme, login, rest = split_login(proxy)
    headers = _given_headers(Request(url=proxy), login)
    return urllib3.ProxyManager(
        (scheme or "http://") + rest, proxy_headers={f"proxy-{name}": value for name, value in headers.items()}
    )


def _conditions(known: Version) -> dict[str, str]:
    if "etag" in known:
        return {"if-none-match": known["etag"]}
    return {"if-modified-since": known["last-modified"]}


def _version(response: BaseHTTPResponse, place: str) -> Version:
    """Empty if the server gives nothing that is sure to change with the file."""
    headers = response.headers
    version = {name: headers[name] for name in ("etag", "last-modified", "content-length") if headers.get(name)}
    modified, now = _seconds(headers.get("last-modified")), _seconds(headers.get("date"))
    if modified is None or now is None or now - modified < 2:
        # The file can change again within the same second. Some servers make their ETag of that second, too.
        version.pop("last-modified", None)
        if modified and f"{modified:x}" in version.get("etag", ""):
            del version["etag"]
    return {"place": place, **version} if version.keys() & {"etag", "last-modified"} else {}


def _seconds(date: str | None) -> int | None:
    try:
        return int(parsedate_to_datetime(date or "").timestamp())
    except ValueError:
        return None


def _cause(error: Exception, request: Request) -> str:
    if isinstance(error, exceptions.NewConnectionError):
        return f"there is no connection ({error.__cause__ or error})"
    if isinstance(error, exceptions.SSLError):
        if isinstance(reason := error.args[0], ssl.SSLCertVerificationError):
            return (
                f"its certificate is not trusted ({reason.verify_message.rstrip('.')}). "
                "To trust an authority of your own, set SSL_CERT_FILE to the file with its certificate"
            )
        return f"there is no secure connection ({reason}). Check that the server speaks HTTPS on that port"
    if isinstance(error, exceptions.TimeoutError):
        return f"the server was silent for {request.timeout:g} seconds"
    if isinstance(error, exceptions.ProtocolError):
        return "the download was cut off"
    if isinstance(error, exceptions.LocationValueError):
        return "the address is malformed"
    return str(error)
