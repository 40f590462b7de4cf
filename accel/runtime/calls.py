"""Asking the daemon for a job: the one form behind `urd.build` and `subjobs.build`."""

from collections.abc import Mapping
from typing import Any

from accel.base.channel import Message
from accel.base.errors import BuildError, OptionError
from accel.identity.credentials import learn_from_call
from accel.identity.keys import GROUPS
from accel.identity.values import encode
from accel.store.record import Record


def build_request(method: str, given: Mapping[str, Any]) -> Message:
    """`given` holds the keyword arguments of the call, `name` aside."""
    if not isinstance(method, str):
        raise BuildError(f"A method is given by its name, such as 'csvimport', not as {method!r}.")
    keywords = dict(given)
    settings = {
        "caption": str(keywords.pop("caption", None) or ""),
        "force_build": bool(keywords.pop("force_build", False)),
        "workdir": keywords.pop("workdir", None),
        "concurrency": keywords.pop("concurrency", None),
    }
    if settings["concurrency"] is not None and not (
        type(settings["concurrency"]) is int and settings["concurrency"] > 0
    ):
        raise BuildError(f"{method}: concurrency must be a whole number above 0, not {settings['concurrency']!r}.")
    groups = {group: keywords.pop(group, None) or {} for group in GROUPS} | {"keywords": keywords}
    call = {group: _encoded(method, values) for group, values in groups.items()}
    return {"op": "build", "method": method, "call": call, **settings}


def trial_request(record: Record) -> Message:
    """Run a finished job's call again, reusing nothing of it and keeping nothing."""
    if record.has_secrets:
        raise BuildError(f"{record.id} cannot be run again from its record, which holds no passwords or tokens.")
    call = {**record.arguments, "keywords": {}}
    return build_request(record.method, {"caption": record.caption, "force_build": True}) | {
        "call": call,
        "trial": True,
    }


def _encoded(method: str, values: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise BuildError(f"{method}: options, datasets and jobs are dicts, not {values!r}. Pass inputs by name.")
    encoded = {}
    for name, value in values.items():
        try:
            encoded[str(name)] = encode(value)
        except OptionError as error:
            raise OptionError(f"{method}: {name!r}: {error}") from None
    learn_from_call(encoded)
    return encoded
