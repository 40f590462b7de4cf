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
from functools import partial
from itertools import count
from urllib.parse import quote, unquote_to_bytes, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import create_urllib3_context, parse_url

from accel.base.errors import InputError, UserError
from accel.identity.credentials import has_unclear_login, hide_in_url, split_login
from accel.identity.hashing import hash_bytes
from accel.readers.batches import Progress, no_progress

_BLOCK = 1 << 20
_MOST_REDIRECTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_PASSING_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})
_TOKEN_PLACE = "{token}"
_IF_WHOLE = "If you know that it is whole, give allow_doubtful=True"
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
    allow_doubtful: bool = False

    def __post_init__(self) -> None:
        if has_unclear_login(self.url):
            raise UserError(
                f"In {self.name}, the '@' may end a password or be part of the path. "
                "In a password, write / as %2F, ? as %3F and # as %23. In a path, write @ as %40."
            )
        if _TOKEN_PLACE in self.url and not self.token:
            raise UserError(f"{self.name} has a place for a token. Give 'token'.")

    @property
    def name(self) -> str:
        return hide_in_url(self.url)


@dataclass(frozen=True)
class Download:
    content_type: str
    version: Version
    # False if only a closed connection marked its end.
    is_whole: bool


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
        token = (request.token or "").strip()
        self._url = scheme + rest.replace(_TOKEN_PLACE, quote(token, safe=":"))
        self._headers = _given_headers(request.headers, login, "" if _TOKEN_PLACE in rest else token)

    def fetch(self, known: Version) -> Download | None:
        with self._response("GET", known) as (response, place):
            if response.status == 304 and known.get("place") == place:
                return None if "etag" in known or self._still_dated(known) else self.fetch({})
            is_whole = self._save(response, self._path)
        if not (is_whole or self._request.allow_doubtful):
            # Only a closed connection ended it. A cut would hardly fall in the same place twice.
            os.rename(self._path, first := f"{self._path}.first")
            with self._response("GET", {}) as (response, place):
                is_whole = self._save(response, self._path)
            if not is_whole and _either_is_cut(first, self._path):
                raise _Passing(f"it has no stated length, and one of two downloads was cut off. {_IF_WHOLE}")
            os.unlink(first)
        return Download(response.headers.get("content-type", "").lower(), _version(response, place), is_whole)

    def _still_dated(self, known: Version) -> bool:
        """'Not modified since' is also the answer for a file that an older one has replaced."""
        with self._response("HEAD", {}) as (response, _):
            names = [name for name in ("last-modified", "content-length") if name in response.headers and name in known]
            return response.status != 200 or all(response.headers[name] == known[name] for name in names)

    @contextmanager
    def _response(self, method: str, known: Version) -> Iterator[tuple[BaseHTTPResponse, str]]:
        """The answer after any redirects, and a name for the place that gave it."""
        url, given = self._url, self._headers
        for redirects in range(_MOST_REDIRECTS + 1):
            # A hidden part may name the file, as in ?key=a.csv. The caller keeps apart only the first address.
            place = "" if redirects and hide_in_url(url) != url else hash_bytes(hide_in_url(url).encode())
            headers = _OWN_HEADERS | given | (_conditions(known) if known.get("place") == place else {})
            with _pool_for(url, strict=not self._request.allow_doubtful) as pool:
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

    def _save(self, response: BaseHTTPResponse, path: str) -> bool:
        """Whether the answer itself shows that it is whole."""
        self._check_status(response)
        coding = response.headers.get("content-encoding", "identity").strip().lower()
        if coding not in ("identity", "", "gzip", "x-gzip"):
            raise InputError(f"{self._request.name} came in the encoding {coding!r}. Only gzip is read.")
        is_packed, total = coding.endswith("gzip"), response.length_remaining
        is_framed = total is not None or "chunked" in response.headers.get("transfer-encoding", "").lower()
        with open(f"{path}.gz" if is_packed else path, "wb") as file:
            try:
                for block in response.stream(_BLOCK, decode_content=False):
                    file.write(block)
                    self._progress(file.tell(), total or 0, "bytes")
            except exceptions.SSLError:
                unclean = f"it has no stated length, and its secure connection was cut off, not closed. {_IF_WHOLE}"
                raise _Passing("the download was cut off" if is_framed else unclean) from None
        if is_packed:
            _unpack(file.name, path)
        return is_packed or is_framed


def _either_is_cut(first: str, second: str) -> bool:
    """A live feed may differ between two downloads. Then neither is the start of the other, and both end alike."""
    size, other_size = sorted(map(os.path.getsize, (first, second)))
    if size == other_size:
        return False
    with open(first, "rb") as one, open(second, "rb") as other:
        lengths = (min(_BLOCK, size - start) for start in range(0, size, _BLOCK))
        if all(one.read(length) == other.read(length) for length in lengths):
            return True
        for file in one, other:
            file.seek(-1, os.SEEK_END)
        return one.read() + other.read() not in (b"\n\n", b"]]", b"}}")


def _unpack(packed: str, path: str) -> None:
    """urllib3 could, but it does not notice a stream that ends early."""
    try:
        with gzip.open(packed) as source, open(path, "wb") as target:
            shutil.copyfileobj(source, target, _BLOCK)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise _Passing("the compressed download was cut off or damaged") from None
    os.unlink(packed)


def _given_headers(given: Mapping[str, str], login: str, token: str) -> dict[str, str]:
    headers = {name.lower(): value.strip() for name, value in given.items() if value is not None}
    if bool(login) + bool(token) + ("authorization" in headers) > 1:
        raise UserError("Give only one of a user in the URL, 'token' and an Authorization header.")
    if login:
        user, _, password = login.partition(":")
        headers["authorization"] = f"Basic {b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
    elif token:
        headers["authorization"] = f"Bearer {token}"
    for name, value in headers.items():
        if not (name and (name + value).isascii() and (name + value).isprintable()) or {" ", ":"} & set(name):
            raise UserError(f"The header {name.partition(':')[0]!r} has a line break or another unfit character.")
    return headers


def _pool_for(url: str, *, strict: bool) -> urllib3.PoolManager:
    """With `strict`, a secure connection that ends without TLS's closing message is an error."""
    target, context = parse_url(url), None
    if target.scheme == "https" and strict:
        context = create_urllib3_context()
        context.load_default_certs()
        context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        context.wrap_socket = partial(context.wrap_socket, suppress_ragged_eofs=False)  # type: ignore[method-assign]
    proxy = getproxies().get(target.scheme or "")
    if not proxy or proxy_bypass(target.netloc or ""):
        return urllib3.PoolManager(ssl_context=context)
    scheme, login, rest = split_login(proxy)
    headers = {f"proxy-{name}": value for name, value in _given_headers({}, login, "").items()}
    return urllib3.ProxyManager((scheme or "http://") + rest, proxy_headers=headers, ssl_context=context)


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
    return {"place": place, **version} if place and version.keys() & {"etag", "last-modified"} else {}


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
