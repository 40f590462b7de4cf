from typing import Any

from accel.ops.links import Links
from accel.ops.rules import Rule, try_rule


def make_check(bench: Any, rule: Rule, links: Links, previous: None) -> None:  # OLD: use rules.try_rule
    try_rule(rule, links.sources[0].types)
