"""A file on the web: downloading it whole or not at all, and telling data from a page or a message in its place."""

import codecs
import gzip
import json
import os
import re
import shutil
import ssl
import time
import zlib
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from itertools import count
from textwrap import shorten
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import create_urllib3_context, parse_url

from accel.base.errors import InputError, Remedy, Setting, UserError
from accel.base.names import find_column
from accel.datasets.rows import Progress, no_progress
from accel.identity.credentials import has_unclear_login, hide_in_url, split_login
from accel.identity.hashing import hash_bytes
from accel.readers.files import InputFile
from accel.readers.formats import FORMATS, recognised

_BLOCK = 1 << 20
_MOST_REDIRECTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_PASSING_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})
_TOKEN_PLACE = "{token}"
_IF_WHOLE = ("If you know that it is whole, give ", Setting("allow_doubtful", True), ".")
_OWN_HEADERS = {"user-agent": "accel", "accept-encoding": "gzip"}

_START = rb"(?:\xef\xbb\xbf)?\s*"
_HTML_TAGS = rb"(?:html|head|body|title|meta|script|div|center|h1|p|pre|br)\b[ />]"
# Any other tag must be closed too, since some CSV files start with <TICKER>,<DATE>.
_PAGE = re.compile(_START + rb"<(?:!|\?xml|" + _HTML_TAGS + rb"|[a-z].*</[\w:]+>)", re.I | re.S)
# What a message has, and a column's name hardly does.
_MESSAGE = re.compile(
    r"(?i)^(error|warning|sorry)(:|$)|\b(please|sorry|unavailable|denied|exceeded|forbidden|unauthori[sz]ed)\b"
    r"|\b(not found|try again|too many|server error|invalid \w)|\w \w+ \w+[.!]$|^[45]\d\d \w"
)
_LONGEST_MESSAGE = 20
_REPORT_KEYS = {"message", "detail", "title", "type", "code", "status", "success", "documentation_url"}
# Servers say these of whatever they send, so they tell nothing.
_IDLE_CHARSETS = ("ascii", "utf-8", "iso8859-1")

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
                f"In {self.name}, the '@' may end a password or be part of the path.",
                remedy="In a password, write / as %2F, ? as %3F and # as %23. In a path, write @ as %40.",
            )
        if _TOKEN_PLACE in self.url and not self.token:
            raise UserError(f"{self.name} has a place for a token.", remedy="Give 'token'.")

    @property
    def name(self) -> str:
        return hide_in_url(self.url)


@dataclass(frozen=True)
class Download:
    content_type: str
    version: Version
    # False if only a closed connection marked its end.
    is_whole: bool


class _Passing(InputError):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, *, remedy: Remedy = (), pause: float = 0) -> None:
        super().__init__(cause, remedy=remedy)
        self.pause = pause


class _StrictContext(ssl.SSLContext):
    """A connection that ends without TLS's closing message is an error. urllib3 has no option for that."""

    def wrap_socket(self, *arguments: Any, **keywords: Any) -> ssl.SSLSocket:
        keywords["suppress_ragged_eofs"] = False
        return super().wrap_socket(*arguments, **keywords)


def download(request: Request, path: str, *, known: Version, progress: Progress = no_progress) -> Download | None:
    """Write the file to `path`. None if the server says that it is still the `known` version."""
    fetcher = _Fetcher(request, path, progress)
    for tries in count(1):
        try:
            return fetcher.fetch(known)
        except (exceptions.HTTPError, _Passing) as error:
            if tries > request.retries or isinstance(error, exceptions.SSLError | exceptions.LocationValueError):
                cause, remedy = _explained(error, request)
                tried = f" Tried {tries} times." if tries > 1 else ""
                raise InputError(f"{request.name} could not be fetched: {cause}.{tried}", remedy=remedy) from None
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
                raise _Passing("it has no stated length, and one of two downloads was cut off", remedy=_IF_WHOLE)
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
        raise InputError(
            f"{self._request.name} redirects more than {_MOST_REDIRECTS} times.", remedy="Check the address."
        )

    def _check_status(self, response: BaseHTTPResponse) -> None:
        problem = f"the server answered {response.status} {response.reason or ''}".rstrip()
        if response.status in _PASSING_STATUSES:
            pause = response.headers.get("retry-after", "")
            raise _Passing(problem, pause=int(pause) if pause.isdecimal() else 0)
        if response.status not in (200, 203):
            remedy = "the password or token" if response.status in (401, 403) else "the address"
            raise InputError(f"{self._request.name} could not be fetched: {problem}.", remedy=f"Check {remedy}.")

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
                if is_framed:
                    raise _Passing("the download was cut off") from None
                unclean = "it has no stated length, and its secure connection was cut off, not closed"
                raise _Passing(unclean, remedy=_IF_WHOLE) from None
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


def _strict_context() -> ssl.SSLContext:
    context, usual = _StrictContext(ssl.PROTOCOL_TLS_CLIENT), create_urllib3_context()
    context.minimum_version, context.verify_flags = usual.minimum_version, usual.verify_flags
    context.hostname_checks_common_name = usual.hostname_checks_common_name
    context.options = usual.options & ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    context.load_default_certs()
    return context


def _pool_for(url: str, *, strict: bool) -> urllib3.PoolManager:
    target = parse_url(url)
    context = _strict_context() if target.scheme == "https" and strict else None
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


def _explained(error: Exception, request: Request) -> tuple[str, str | Remedy]:
    """The cause and the remedy."""
    if isinstance(error, _Passing):
        return error.cause, error.remedy
    if isinstance(error, exceptions.NewConnectionError):
        return f"there is no connection ({error.__cause__ or error})", ""
    if isinstance(error, exceptions.SSLError):
        if isinstance(reason := error.args[0], ssl.SSLCertVerificationError):
            return (
                f"its certificate is not trusted ({reason.verify_message.rstrip('.')})",
                "To trust an authority of your own, set SSL_CERT_FILE to the file with its certificate.",
            )
        return f"there is no secure connection ({reason})", "Check that the server speaks HTTPS on that port."
    if isinstance(error, exceptions.TimeoutError):
        return f"the server was silent for {request.timeout:g} seconds", ""
    if isinstance(error, exceptions.ProtocolError):
        return "the download was cut off", ""
    if isinstance(error, exceptions.LocationValueError):
        return "the address is malformed", ""
    return str(error), ""


def format_of(source: InputFile, fetched: Download, options: Mapping[str, Any]) -> str:
    head, given, name = source.head(1 << 12), options["format"], source.name.partition("?")[0]
    if _PAGE.match(head) or ("html" in fetched.content_type and not given):
        remedy = "Check the address and the login." + " If it is data, give 'format'." * (not _PAGE.match(head))
        raise InputError(f"{source.name} gave a web page or XML, not a table.", remedy=remedy)
    if not head:
        raise InputError(f"{source.name} gave an empty file.")
    found = recognised(head, name)
    if found is FORMATS["json"] and given != "json":
        as_json: Remedy = ["If it is data, give ", Setting("format", "json"), "."]
        if given == "csv" or re.search(r"(?i)\.[ct]sv(\.\w+)?$", name):
            raise InputError(f"{source.name} gave JSON, not CSV: perhaps an error report.", remedy=as_json)
        if not given and _is_error_report(head):
            raise InputError(f"{source.name} gave an error report in JSON.", remedy=as_json)
    if given:
        return str(given)
    if found and found.importer and found.name != "csv":
        return found.name
    return "fixed" if options["widths"] or options["positions"] else "csv"


def _is_error_report(head: bytes) -> bool:
    """The whole file is one object that names an error, or has nothing but a message."""
    try:
        report = json.loads(head)
    except (ValueError, RecursionError):
        return False
    if not isinstance(report, dict):
        return False
    is_remark = bool(report.keys() & {"message", "detail"}) and report.keys() <= _REPORT_KEYS
    return is_remark or bool(report.get("error") or report.get("errors"))


def stated_charset(fetched: Download) -> str | None:
    """None unless it tells anything."""
    stated = re.search(r'charset="?([\w.:-]+)', fetched.content_type)
    try:
        name = stated and codecs.lookup(stated[1]).name
    except LookupError:
        return None
    return None if name in _IDLE_CHARSETS else name


def doubt_about(columns: Sequence[str], rows: int, known: Sequence[str], *, is_whole: bool, kind: str) -> str | None:
    """Almost any text can be read as a table. `known` are the columns that the feed had before."""
    header = shorten(", ".join(columns), 200)
    if not (rows or is_whole):
        return f"only the line {header!r}, with no stated length: perhaps it was cut off"
    if any(find_column(column, known) for column in columns):
        return None
    if known:
        return f"{header!r}, which has none of its earlier columns, such as {known[0]!r}: perhaps an error message"
    is_short = kind in ("csv", "fixed") and (not rows or (len(columns) == 1 and rows < _LONGEST_MESSAGE))
    if is_short and (any(map(_MESSAGE.search, columns)) or (len(columns), rows) == (1, 0)):
        return f"{header!r}, which looks like an error message, not a table"
    return None
