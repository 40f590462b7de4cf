"""What the daemon remembers about one `ax run`, and loading methods as that run would see them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from accel.base.channel import Hangup, Message
from accel.base.errors import BuildError
from accel.base.project import Project
from accel.cache.stand_ins import StandIns
from accel.identity.code import Code
from accel.identity.hashing import Digest
from accel.identity.values import Encoded, encode
from accel.methods.declarations import Declarations
from accel.runtime.failure import describe_exit
from accel.runtime.workers import POLL_SECONDS, Workers, outfit_for


@dataclass(eq=False)
class Session:
    """With no `script`, nothing is noted about the run."""

    project: Project
    script: str
    environment: dict[str, str]
    stand_ins: StandIns
    # The build's start, as its script states it. Subjobs get it from here.
    started: Encoded = field(default_factory=lambda: encode(datetime.now(UTC)))
    # Users' methods are loaded afresh for each run: a default may come from the clock.
    declarations: dict[Digest, Declarations] = field(default_factory=dict)
    # Every job handed to the script, and the last one of each method.
    jobs: dict[str, None] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    # Jobs and objects that gc must leave alone for as long as the session, or a job that it started, lasts.
    held: set[str] = field(default_factory=set)

    @property
    def is_users_script(self) -> bool:
        """As opposed to intake and loads, which keep their own account of their jobs' inputs."""
        return self.script.rpartition(".")[0] in self.project.packages

    def task(self, code: Code) -> Message:
        """What a worker needs to load a method."""
        return {
            "project": self.project._asdict(),
            "environment": self.environment,
            "module": code.module,
            "sources": code.sources,
        }

    def load(self, method: str, code: Code, workers: Workers, gone: Callable[[], bool]) -> Declarations:
        """The daemon itself never imports a method."""
        worker = workers.start(outfit_for(code))
        try:
            worker.channel.send(self.task(code))
            while not worker.channel.wait(POLL_SECONDS):
                if gone():
                    raise Hangup
            outcome = worker.channel.receive()
        except Hangup:
            raise BuildError(f"{method} cannot be loaded. {describe_exit(worker.end(wait=True))}") from None
        # The job may come next, and should not share the cores with a fork.
        worker.end(wait=False, spares=1)
        if outcome["op"] == "failed":
            raise BuildError(f"{method} cannot be loaded:\n{outcome['text'].rstrip()}")
        return Declarations.unpacked(outcome["declared"])
