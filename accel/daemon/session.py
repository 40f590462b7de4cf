"""What the daemon remembers about one `ax run`."""

from dataclasses import dataclass, field
from typing import Any

from accel.identity.hashing import Digest


@dataclass
class Session:
    script: str
    environment: dict[str, str]
    # Methods are loaded afresh for each run, since a default may come from the clock or the environment.
    declarations: dict[Digest, dict[str, Any]] = field(default_factory=dict)
    # Every job handed to the script, and the last one of each method.
    jobs: dict[str, None] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    whole_lineages: set[str] = field(default_factory=set)
