"""What the daemon remembers about one `ax run`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from accel.identity.hashing import Digest
from accel.identity.values import Encoded, encode


@dataclass(eq=False)
class Session:
    script: str
    environment: dict[str, str]
    # The build's start, as its script states it. Subjobs get it from here.
    started: Encoded = field(default_factory=lambda: encode(datetime.now(UTC)))
    # Methods that compute anything are loaded afresh for each run: a default may come from the clock.
    declarations: dict[Digest, dict[str, Any]] = field(default_factory=dict)
    # Every job handed to the script, and the last one of each method.
    jobs: dict[str, None] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    # Jobs and objects that gc must leave alone for as long as the session, or a job that it started, lasts.
    held: set[str] = field(default_factory=set)
    whole_lineages: set[str] = field(default_factory=set)
    # See accel.cache.stand_ins.
    answered: set[str] = field(default_factory=set)
    stand_ins: dict[str, dict[str, str]] = field(default_factory=dict)
