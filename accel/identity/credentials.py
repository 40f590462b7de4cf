"""Keeping passwords and tokens out of everything that is stored or shown."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import TypeVar

from accel.identity.hashing import hash_bytes
from accel.identity.values import Encoded, Reference, leaves

HIDDEN = "***"
Label = TypeVar("Label", str, str | None)

# Each of these matches the end of a name, so `access_token` is a secret and `tokenizer` is not.
_SECRET_NAME = r"(?i:token|passw(?:or)?d|passphrase|secret|api[-_]?key|authorization)"
_SECRET_PARAMETER = (
    rf"(?i)[\w.-]*(?:{_SECRET_NAME}|signature|credentials?|jwt|pwd|sess(?:ion)?[-_]?id"
    r"|(?:access|account|app|auth|client|consumer|license|private|secret|service|subscription|user)[-_]?key(?:[-_]?id)?)"
    r"|(?:[\w.-]*[-_.])?(?:pass|o?auth|session)|key|sig|code|app_?id"
)
_PARAMETER = r"(?:^|[?&;#\s])([\w.-]+)=(?=([^&]+))"
# As in /token/VALUE/, but not /key/prices.csv.
_SECRET_SEGMENT = r"(?i)(/(?:[\w-]*[-_])?(?:token|(?:api)?key|secret|password)[/=])([^/.]{4,})(?=/|$)"
_PATH_WORD = r"(?a)[\w-]{12,}"
# Shorter texts occur inside words by chance, so they are hidden only where they stand alone.
_SHORTEST = 4

# The secrets that this process has been handed: a build script's or a job's, never the daemon's.
_known: set[str] = set()


def split_login(url: str) -> tuple[str, str, str]:
    """'scheme://', the user and password, and all after the '@'. People leave such marks as / and # unescaped."""
    scheme, rest = _split_scheme(url)
    authority = _authority(rest)
    if not all(re.fullmatch(r"(\[.*]|[^:]*)(:\d+)?", host) for host in authority.rpartition("@")[2].split(",")):
        reach = rest
    elif not authority or (_is_web(scheme) and not has_unclear_login(url)):
        reach = authority
    else:
        reach = _before_parameters(rest)
    login = reach.rpartition("@")[0]
    return scheme, login, rest[len(login) + 1 :] if login else rest


def has_unclear_login(url: str) -> bool:
    """Whether an '@' in the path may end a password: bob:12/x@host has the shape of host:8000/a@2x.csv."""
    rest = _split_scheme(url)[1]
    authority = _authority(rest)
    # The start of what can only be a host.
    host = r".*@[^@]*\.|(.*@)?(\[.*]|localhost|\d+\.\d+\.\d+\.\d+)(:\d+)?$"
    has_colon = re.search(r":\d+$|:.*@", authority)
    return bool(has_colon and not re.match(host, authority) and "@" in _before_parameters(rest)[len(authority) :])


def _hide_login(url: str) -> str:
    scheme, login, rest = split_login(url)
    user, colon, _ = login.partition(":")
    # On the web, the user name is often the token.
    shown = HIDDEN if _is_web(scheme) else f"{user}:{HIDDEN}" if colon else user
    return scheme + f"{shown}@" * bool(login) + rest


def hide_in_url(url: str) -> str:
    """The login, and whatever looks like a secret in the path and the parameters."""
    start, path, parameters = _around_path(_hide_login(url))
    path = re.sub(_PATH_WORD, _hide_if_random, re.sub(_SECRET_SEGMENT, rf"\1{HIDDEN}", path))
    url = start + path + parameters
    for begin, end in reversed(_secret_parameters(url)):
        url = url[:begin] + HIDDEN + url[end:]
    return url


def _secret_parameters(url: str) -> list[tuple[int, int]]:
    """Where their values lie. Some keys are for sorting, so one of an unknown kind is judged by its value."""
    spans: list[tuple[int, int]] = []
    for found in re.finditer(_PARAMETER, url):
        name, value = found.groups()
        is_secret = re.fullmatch(_SECRET_PARAMETER, name) or (name.lower().endswith("key") and _looks_random(value))
        if is_secret and not (spans and found.start() < spans[-1][1]):
            spans.append(found.span(2))
    return spans


def secrets_in_url(url: str) -> list[str]:
    scheme, login, rest = split_login(url)
    password = login.partition(":")[2] or (login.rstrip(":") if _is_web(scheme) else "")
    path = _around_path(scheme + rest)[1]
    named = [rest[begin:end] for begin, end in _secret_parameters(rest)]
    named += [value for _, value in re.findall(_SECRET_SEGMENT, path)]
    return [*filter(None, [password]), *named, *filter(_looks_random, re.findall(_PATH_WORD, path))]


def secrets_in_value(value: Encoded) -> Iterator[str]:
    """Every value, as text, in an option that is secret as a whole. A dict's keys are not secret."""
    if isinstance(value, dict) and value.keys() & {"dict", "ordered"}:
        value = [item for pairs in value.values() for _, item in pairs]
    for leaf in leaves(value):
        if not (leaf is None or isinstance(leaf, bool | Reference)) and (text := str(leaf)):
            yield from (text, re.sub(r"(?i)^(?:bearer|basic|token) ", "", text))


def hide_value(value: Encoded) -> Encoded:
    if isinstance(value, dict) and value.keys() & {"dict", "ordered"}:
        return {tag: [[key, HIDDEN] for key, _ in pairs] for tag, pairs in value.items()}
    return None if value is None else HIDDEN


def hide_within(value: Encoded, secrets: Collection[str]) -> Encoded:
    """An option's value, with these secrets hidden wherever it has them."""
    if isinstance(value, list):
        return [hide_within(item, secrets) for item in value]
    if isinstance(value, dict) and value.keys() & {"dict", "ordered", "set", "path"}:
        return {tag: hide_within(body, secrets) for tag, body in value.items()}
    if isinstance(value, str):
        return _without(secrets, value)
    return HIDDEN if any(text in secrets for text in secrets_in_value(value)) else value


def learn(secrets: Iterable[str]) -> None:
    """From now on, `hide_in_text` hides these."""
    _known.update(secrets)


def knows_secrets() -> bool:
    return bool(_known)


def hide_in_text(text: str, secrets: Collection[str] = _known) -> str:
    """For messages, which may quote a URL, a line of source or a secret on its own."""
    if "://" in text:
        text = re.sub(r"""\b\w{1,20}://[^\s'"]*[^\s'".,:)]""", lambda url: hide_in_url(url[0]), text)
    return _without(secrets, text)


def hide_known(label: Label) -> Label:
    """For a caption or a name, in which nothing is hidden on a guess."""
    return label and _without(_known, label)


def has_secret(text: str, secrets: Collection[str]) -> bool:
    return _without(secrets, text) != text


def _without(secrets: Collection[str], text: str) -> str:
    return _pattern(frozenset(secrets)).sub(HIDDEN, text) if secrets else text


@lru_cache(maxsize=16)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    forms = sorted({form for secret in secrets for form in _spellings(secret)}, key=len, reverse=True)
    alone = r"(?<![^\W_]){}(?![^\W_])"
    choices = (re.escape(form) if len(form) >= _SHORTEST else alone.format(re.escape(form)) for form in forms)
    return re.compile("|".join(choices) or "(?!)")


def hide_in_source(text: str) -> str:
    """Also hides what quoted code gives to names such as `token`: the line may have failed before any call."""

    def without_values(headers: re.Match[str]) -> str:
        return re.sub(r"""(:\s*\w?)(['"]).*?\2""", rf"\1\2{HIDDEN}\2", headers[0])

    text = re.sub(rf"""({_SECRET_NAME}['"]?\s*[=:]\s*\w?)(['"]).*?\2""", rf"\1\2{HIDDEN}\2", text)
    text = re.sub(rf"""({_SECRET_NAME}(?:=|['"]:\s*))\d+""", rf"\1{HIDDEN}", text)
    return hide_in_text(re.sub(r"""\bheaders['"]?\s*[=:]\s*\{[^}\n]*""", without_values, text))


def _spellings(secret: str) -> set[str]:
    """As it is, and as an address, a shell, Python or JSON writes it. Output is searched by the line."""
    from urllib.parse import quote, quote_plus, unquote

    plain = unquote(secret)
    raw = plain.encode(errors="replace")
    in_address = quote(raw), quote(raw, safe=""), quote_plus(raw)
    in_code = repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1], secret.replace("'", "'\"'\"'")
    return {form.strip() for form in (secret, plain, *in_address, *in_code, *secret.splitlines())} - {""}


def _hide_if_random(word: re.Match[str]) -> str:
    """It may as well be a file's id, so a short digest keeps two addresses apart."""
    return HIDDEN + hash_bytes(word[0].encode())[:8] if _looks_random(word[0]) else word[0]


def _looks_random(word: str) -> bool:
    """Names are made of words and numbers. A key changes between digits, capitals and small letters all the time."""
    if re.fullmatch(r"([A-Z][a-z]+[-_]?)+\d*|[a-z_-]*\d{8}T\d+Z?", word):
        return False
    runs = re.findall(r"[A-Za-z0-9]+", word)
    changes = len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", word)) - len(runs)
    is_hex = re.search(r"(?i)(?=\d{0,15}[a-f])[\da-f]{16}|[\da-f]{8}(-[\da-f]{4}){3}", word)
    is_unbroken = re.search(r"[a-z\d]{24}|[A-Z\d]{16}|[A-Za-z\d]{32}", word) and not word.isdigit()
    return bool(is_hex or is_unbroken) or changes >= max(4, len(word) / 5)


def _split_scheme(url: str) -> tuple[str, str]:
    scheme, slashes, rest = url.partition("://")
    return (scheme + slashes, rest) if slashes else ("", url)


def _authority(rest: str) -> str:
    return re.split(r"[/?#]", rest, maxsplit=1)[0]


def _before_parameters(rest: str) -> str:
    return re.split(r"\?\w+=", rest, maxsplit=1)[0]


def _around_path(url: str) -> tuple[str, str, str]:
    """Only on the web can a path hold a secret."""
    found = _is_web(url) and re.fullmatch(r"(?s)(.*?://[^/?#]*)([^?#]*)(.*)", url)
    return (found[1], found[2], found[3]) if found else (url, "", "")


def _is_web(scheme: str) -> bool:
    return scheme.strip().lower().startswith("http")
