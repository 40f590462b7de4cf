"""From a call to a key: everything about a job that can be known without running it."""

import os
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from accel.base.channel import Hangup, Message
from accel.base.errors import BuildError
from accel.cache.freshness import Freshness
from accel.cache.snapshots import timed
from accel.daemon.constants import declares_constants
from accel.daemon.session import Session
from accel.identity.code import Code
from accel.identity.files import Signature, absolute_path, digest_file, signature_of
from accel.identity.hashing import Digest
from accel.identity.keys import Arguments, job_key, possible_filenames, references, with_secrets
from accel.identity.values import Reference
from accel.methods.binding import bind, without_secrets
from accel.runtime.failure import describe_exit
from accel.runtime.workers import Workers

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Plan:
    """`arguments` have their secrets hidden. `real_arguments` are for the worker alone."""

    method: str
    code: Code
    arguments: Arguments
    inputs: list[Reference]
    named_files: dict[str, Digest]
    signatures: dict[str, Signature | None]
    key: Digest
    always_run: bool
    real_arguments: Arguments = field(repr=False)
    secrets: set[str] = field(repr=False)


class Planner:
    def __init__(self, freshness: Freshness, workers: Workers) -> None:
        self._freshness = freshness
        self._store = freshness.store
        self._workers = workers
        # These depend on nothing but their code, so they outlast a session.
        self._constant_declarations: dict[Digest, dict[str, Any]] = {}

    def plan(self, request: Message, session: Session, ancestors: Collection[str], gone: Callable[[], bool]) -> Plan:
        """`ancestors` are the running jobs above a subjob: the only unfinished jobs that can be its inputs."""
        method = request["method"]
        session.started = request.get("started", session.started)
        code = self._freshness.code_of(method)
        declared = self.declarations(method, code, session, gone)
        arguments = bind(method, declared, request["call"])
        for reference in references(arguments):
            if reference.job not in ancestors and not self._store.has_job(reference.job):
                raise self._store.no_such_job(reference.job)
        if declared["snapshot"]:
            arguments = timed(arguments, declared["snapshot"], code.module, session.started, self._freshness)
        real = arguments
        arguments, secrets = without_secrets(declared, real)
        inputs = references(arguments)
        named_files, signatures = {}, {}
        for path in (*self._files_named_by(arguments), *declared["depend_extra"]):
            digest, signatures[path] = digest_file(path, self._freshness.caches)
            named_files[self._freshness.places.place(path)] = digest
        key = job_key(code.digest, arguments, named_files, self._freshness.content_of)
        # A method that asks anew on every build finds out for itself whether they matter.
        if not declared["always_run"]:
            key = with_secrets(key, arguments, real)
        return Plan(
            method, code, arguments, inputs, named_files, signatures, key, declared["always_run"], real, secrets
        )

    def task(self, code: Code, session: Session) -> Message:
        """What a worker needs to load a method."""
        return {
            "project": self._store.project._asdict(),
            "environment": session.environment,
            "module": code.module,
            "sources": code.sources,
        }

    def declarations(self, method: str, code: Code, session: Session, gone: Callable[[], bool]) -> dict[str, Any]:
        declared = self._constant_declarations.get(code.digest) or session.declarations.get(code.digest)
        if not declared:
            declared = self._load(method, code, session, gone)
            # Loading also checks that the extra files are there.
            is_constant = not declared["depend_extra"] and declares_constants(code, declared)
            (self._constant_declarations if is_constant else session.declarations)[code.digest] = declared
        return declared

    def _load(self, method: str, code: Code, session: Session, gone: Callable[[], bool]) -> dict[str, Any]:
        worker = self._workers.start(code)
        try:
            worker.channel.send(self.task(code, session))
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
        return dict(outcome["declared"])

    def _files_named_by(self, arguments: Arguments) -> list[str]:
        folder = os.path.join(self._store.project.input, "")
        paths = (
            absolute_path(os.path.join(folder, name)) for name in possible_filenames(arguments) if "\0" not in name
        )
        return [
            path
            for path in paths
            if path.startswith(folder) and (signature := signature_of(path)) and stat.S_ISREG(signature.mode)
        ]
