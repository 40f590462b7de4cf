"""A job's side of remembering the pieces of its work. daemon.pieces has the other."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgpack

from accel.base.channel import Channel
from accel.identity.hashing import Digest, hash_bytes, hash_record
from accel.identity.values import encode
from accel.store.pieces import KEY_LENGTH

_as_json = json.JSONEncoder(separators=(",", ":")).encode


class Memory:
    """Safe from any thread. A value has been through JSON, whether it was reused or computed."""

    def __init__(self, daemon: Channel, code: Digest) -> None:
        self._daemon, self._code = daemon, code
        self.values: dict[Digest, Any] = {}
        self._counted: set[Digest] = set()
        self._ran: set[Digest] = set()

    def keys(self, step: Any, inputs: Iterable[Any]) -> list[Digest]:
        start = hash_record("piece", [self._code, step]).encode()
        pack: Callable[[Any], bytes] = msgpack.Packer(default=encode, unicode_errors="surrogatepass").pack
        return [hash_bytes(start + pack(each))[:KEY_LENGTH] for each in inputs]

    def recall(self, keys: Sequence[Digest]) -> list[int]:
        """Fetch all that is remembered. Returns where each other key first stands."""
        wanted: dict[Digest, int] = {}
        for index, key in enumerate(keys):
            if key not in self.values:
                wanted.setdefault(key, index)
        if wanted:
            found, values = self._daemon.call({"op": "recall", "keys": list(wanted)})
            self.values.update(zip(found, json.loads(values), strict=True))
        return [index for key, index in wanted.items() if key not in self.values]

    def keep(self, key: Digest, value: Any, events: Sequence[Any] = ()) -> None:
        """It outlasts the job from now on. `events` are what a piece of the user's has read."""
        text = _as_json(value).encode()
        self._daemon.send({"op": "piece", "key": key, "value": text, "events": events})
        self.values[key] = json.loads(text)

    def count(self, keys: Sequence[Digest], missing: Iterable[int]) -> None:
        self._counted.update(keys)
        self._ran.update([keys[index] for index in missing])

    @property
    def counts(self) -> tuple[int, int]:
        """How many of the counted pieces ran, and how many were reused."""
        return len(self._ran), len(self._counted) - len(self._ran)
