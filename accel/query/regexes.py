"""Python regular expressions in the dialect of RE2, which Arrow's kernels run.

Only a core that means the same in both is translated, and it comes with the characters on which the two may
still disagree: RE2's classes and word boundaries know only ASCII, its \\s lacks five control characters, and
its $ does not match before a final line break.
"""

import re
from dataclasses import dataclass

_ESCAPED_SIGN = r"\\[ -/:-@\[-`{-~]"
_COUNT = "(?:0|[1-9][0-9]*)"
# Python gives these letters more cases than RE2 does.
_ODD_CASES = frozenset("iI\u0390\u03b0\u1fd3\u1fe3\ufb05\ufb06")
_TOKEN = re.compile(
    rf"""
      (?P<literal> [^\\.^$*+?{{}}\[\]|()] | {_ESCAPED_SIGN} )
    | (?P<anchor> [$^] | \\[AZb] )
    | (?P<repeat> (?: [*+?] | \{{ {_COUNT} (?:,{_COUNT}?)? \}} ) \?? (?![+]) )
    | (?P<open> \( (?: \?: | (?!\?) ) )
    | (?P<close> \) )
    | (?P<either> \| )
    | (?P<set> \. | \\[dDsSwWtnr] | \[ \^?+ (?: [^\\\[\]] | {_ESCAPED_SIGN} | \\[dDsSwWtnr] )+ \] )
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, kw_only=True)
class Translation:
    """What RE2 can say about a text that holds nothing doubtful."""

    exact: str
    # Matches every UTF-8 text that Python would, doubtful or not, and any concatenation that includes one.
    loose: str
    # Characters that every match holds.
    required: frozenset[str]
    # Small letters that every match holds in some case.
    required_in_any_case: frozenset[str]
    doubtful_controls: bytes
    doubts_non_ascii: bool


def translate(pattern: re.Pattern[str]) -> Translation | None:
    """None if the pattern goes beyond the shared core."""
    ignore_case = bool(pattern.flags & re.IGNORECASE)
    source = pattern.pattern.removeprefix("(?i)")
    tokens = [(found.lastgroup or "", found[0]) for found in _TOKEN.finditer(source)]
    if "".join(text for _, text in tokens) != source or re.search("[\ud800-\udfff]", source):
        return None
    # Python alone takes the dotted and dotless Turkish letters for cases of i, and a range could include them.
    if ignore_case and not source.isascii() and re.search("[\u0130\u0131[]", source):
        return None
    escapes = set(re.findall(r"\\(.)", source))
    flags = "(?i)" if ignore_case else ""
    required = _required(tokens)
    letters = set(filter(str.isalpha, required)) if ignore_case else set()
    return Translation(
        exact=flags + "".join(r"\z" if text == r"\Z" else text for _, text in tokens),
        loose=flags + "".join(_loosened(role, text, ignore_case) for role, text in tokens),
        required=frozenset(required - letters),
        required_in_any_case=frozenset(map(str.lower, letters)),
        doubtful_controls=(b"\n" if ("anchor", "$") in tokens else b"")
        + (b"\x0b\x1c\x1d\x1e\x1f" if escapes & set("sS") else b""),
        doubts_non_ascii=ignore_case or bool(escapes & set("bdDsSwW")),
    )


def _loosened(role: str, text: str, ignore_case: bool) -> str:
    if role == "anchor":
        return "(?:)"
    is_doubtful_set = role == "set" and (ignore_case or re.search(r"\\[dDsSwW]", text))
    return f"(?:{text}|[^ -~])" if is_doubtful_set or (ignore_case and text in _ODD_CASES) else text


def _required(tokens: list[tuple[str, str]]) -> set[str]:
    """The ASCII literals outside groups that no repeat or alternative makes optional."""
    required, depth = set(), 0
    for (role, text), (following, _) in zip(tokens, [*tokens[1:], ("", "")], strict=False):
        depth += (role == "open") - (role == "close")
        if depth == 0 and role == "either":
            return set()
        if depth == 0 and role == "literal" and following != "repeat" and text.isascii():
            required.add(text[-1])
    return required
