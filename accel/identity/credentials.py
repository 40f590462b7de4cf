"""Keeping passwords and tokens out of everything that is stored or shown."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from accel.identity.values import Encoded, leaves

HIDDEN = "***"

_SECRET_NAME = r"(?i:token|passw(?:or)?d|secret|api[-_]?key|authorization)"
_SECRET_PARAMETER = (
    r"(?i)((?:^|[?&;#\s])(?:[\w.-]*(?:token|key|secret|pass|pwd|signature|credential|auth|session|jwt)[\w.-]*"
    r"|sig|code|app_?id)=)([^&]+)"
)
# Shorter texts occur everywhere by chance. Within a URL they are hidden all the same.
_SHORTEST = 4

# The secrets that this process has been handed: a build script's or a job's, never the daemon's.
_known: set[str] = set()


def split_login(url: str) -> tuple[str, str, str]:
    """'scheme://', the user and password, and all after the '@'. People leave such marks as / and # unescaped."""
    scheme, slashes, rest = url.partition("://")
    if not slashes:
        scheme, rest = "", url
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    is_sound = all(re.fullmatch(r"(\[.*]|[^:]*)(:\d+)?", host) for host in authority.rpartition("@")[2].split(","))
    before_parameters = re.split(r"\?\w+=", rest, maxsplit=1)[0]
    reach = rest if not is_sound else authority if _is_web(scheme) or not authority else before_parameters
    login = reach.rpartition("@")[0]
    return scheme + slashes, login, rest[len(login) + 1 :] if login else rest


def hide_in_url(url: str) -> str:
    scheme, login, rest = split_login(url)
    user, colon, _ = login.partition(":")
    # On the web, the user name is often the token.
    shown = HIDDEN if _is_web(scheme) else f"{user}:{HIDDEN}" if colon else user
    return scheme + f"{shown}@" * bool(login) + re.sub(_SECRET_PARAMETER, rf"\1{HIDDEN}", rest)


def secrets_in_url(url: str) -> list[str]:
    scheme, login, rest = split_login(url)
    password = login.partition(":")[2] or (login.rstrip(":") if _is_web(scheme) else "")
    return [secret for secret in (password, *(value for _, value in re.findall(_SECRET_PARAMETER, rest))) if secret]


def secrets_in_value(value: Encoded) -> Iterator[str]:
    """Every text in an option that is secret as a whole. A dict's keys are not secret."""
    if isinstance(value, dict) and value.keys() & {"dict", "ordered"}:
        value = [item for pairs in value.values() for _, item in pairs]
    for leaf in leaves(value):
        if isinstance(leaf, str) and leaf:
            yield from (leaf, re.sub(r"(?i)^(?:bearer|basic|token) ", "", leaf))


def hide_value(value: Encoded) -> Encoded:
    if isinstance(value, dict) and value.keys() & {"dict", "ordered"}:
        return {tag: [[key, HIDDEN] for key, _ in pairs] for tag, pairs in value.items()}
    return None if value is None else HIDDEN


def hide_within(value: Encoded, secrets: Iterable[str]) -> Encoded:
    """An option's value, with these secrets hidden wherever its texts have them."""
    if isinstance(value, list):
        return [hide_within(item, secrets) for item in value]
    if isinstance(value, dict) and value.keys() & {"dict", "ordered", "set"}:
        return {tag: hide_within(body, secrets) for tag, body in value.items()}
    return hide_in_text(value, secrets) if isinstance(value, str) else value


def learn(secrets: Iterable[str]) -> None:
    """From now on, `hide_in_text` hides these."""
    _known.update(secrets)


def knows_secrets() -> bool:
    return bool(_known)


def learn_from_call(values: Mapping[str, Any]) -> None:
    """Goes by names and shapes, since the caller cannot see the method's declarations and may have mistyped."""
    for name, value in values.items():
        if re.search(_SECRET_NAME, name) or (name == "headers" and isinstance(value, dict)):
            learn(secrets_in_value(value))
        elif name == "headers":
            learn(text.partition(":")[2].strip() for text in secrets_in_value(value))
        elif isinstance(value, str) and ("://" in value or name == "url"):
            learn(secrets_in_url(value))


def hide_in_text(text: str, secrets: Iterable[str] = _known) -> str:
    """For messages, which may quote a URL, a line of source or a secret on its own."""
    if "://" in text:
        text = re.sub(r"""\b\w{1,20}://[^\s'"]*[^\s'".,:)]""", lambda url: hide_in_url(url[0]), text)
    forms = {form for secret in secrets for form in _spellings(secret) if len(form) >= _SHORTEST}
    for form in sorted(forms, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z]){re.escape(form)}(?![A-Za-z])", HIDDEN, text)
    return text


def hide_in_source(text: str) -> str:
    """Also hides what quoted code gives to names such as `token`: the line may have failed before any call."""

    def without_values(headers: re.Match[str]) -> str:
        return re.sub(r"""(:\s*\w?)(['"]).*?\2""", rf"\1\2{HIDDEN}\2", headers[0])

    text = re.sub(rf"""({_SECRET_NAME}['"]?\s*[=:]\s*\w?)(['"]).*?\2""", rf"\1\2{HIDDEN}\2", text)
    return hide_in_text(re.sub(r"""\bheaders['"]?\s*[=:]\s*\{[^}\n]*""", without_values, text))


def _spellings(secret: str) -> set[str]:
    plain = unquote(secret)
    return {secret, plain, quote(plain, safe="", errors="replace"), repr(secret)[1:-1]}


def _is_web(scheme: str) -> bool:
    return scheme.strip().lower().startswith("http")
