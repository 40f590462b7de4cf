import json
import math
import random
from collections import OrderedDict
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import msgpack
import pytest

from accel.base.errors import OptionError
from accel.identity.files import Signature, settle
from accel.identity.hashing import hash_record
from accel.identity.values import Reference, decode, encode, job_key

DISTINCT = [
    *(None, True, False, 0, 1, 1.0, 0.0, -0.0, 2**70, float("inf"), "", "1", "dev-1", "caf\udce9"),
    *([], {}, set(), [1], {1}, {"1": 1}, {1: 1}, OrderedDict({"1": 1}), {"date": "2024-03-05"}),
    *(date(2024, 3, 5), datetime(2024, 3, 5), datetime(2024, 3, 5, tzinfo=UTC), time(1), timedelta(1)),
    *(datetime(2024, 3, 5, tzinfo=ZoneInfo("Europe/London")), Decimal(1), Decimal("1.0"), Path("1")),
    *(Reference("job", "dev-1"), Reference("dataset", "dev-1")),
]


# Few letters and small numbers, and the encoding's own words, so that near misses are common.
TEXTS = ["", "1", "a", "inf", "0x1", "2024-03-05", '"', "\\", ",", "\0", "é", "e\u0301", "😀", "\udce9"]
TAGS = ["int", "float", "date", "set", "dict", "ordered", "path", "job"]
ZONES = [None, UTC, timezone(timedelta(hours=1)), ZoneInfo("Europe/London"), ZoneInfo("Africa/Lagos")]


def random_scalar(rng):
    # London's clocks went back that night, so one hour came twice.
    moment = datetime(2024, 10, 27, tzinfo=UTC) + timedelta(hours=rng.randrange(3), microseconds=rng.randrange(2))
    zone = rng.choice(ZONES)
    return rng.choice(
        [
            *(None, rng.random() < 0.5, rng.choice(TAGS), "".join(rng.choices(TEXTS, k=rng.randrange(3)))),
            rng.choice([1, -1]) * rng.choice([0, 2**53, 2**63, 2**64]) + rng.randrange(-1, 2),
            rng.choice([1, -1]) * rng.choice([0.0, 1.0, 2.0**53, 5e-324, math.inf, rng.random()]),
            *(moment.astimezone(zone) if zone else moment.replace(tzinfo=None), moment.date(), moment.time()),
            timedelta(rng.randrange(-1, 2), rng.randrange(2), rng.randrange(2)),
            *(Decimal(rng.choice(["1", "1.0", "-0", "1E+2", "100"])), Path(rng.choice(TEXTS))),
            Reference(rng.choice(["job", "dataset", "jobfile"]), f"dev-{rng.randrange(2)}", rng.choice(TEXTS)),
        ]
    )


def random_value(rng, depth=0):
    kind = rng.choice([list, set, dict, OrderedDict, None, None]) if depth < 3 else None
    if kind is None:
        return random_scalar(rng)
    size = range(rng.randrange(3))
    keys = [rng.choice([random_scalar(rng), rng.choice(TAGS), (random_scalar(rng),)]) for _ in size]
    items = [random_value(rng, depth + 1) for _ in size]
    return items if kind is list else set(keys) if kind is set else kind(zip(keys, items, strict=True))


def spelled(value):
    """Equal only for values that no method could tell apart, which == is not: 1 == 1.0 == True."""
    if isinstance(value, dict):
        return f"{type(value).__name__}{[(spelled(key), spelled(item)) for key, item in value.items()]}"
    if isinstance(value, set):
        return f"set{sorted(map(spelled, value))}"
    return repr(value) if not isinstance(value, list) else f"list{list(map(spelled, value))}"


def test_values_survive_json_and_msgpack_and_share_a_digest_only_if_they_are_the_same():
    rng, by_digest = random.Random(1), {}
    for value in [*DISTINCT, *(random_value(rng) for _ in range(2000))]:
        packed = msgpack.packb(json.loads(json.dumps(encode(value), allow_nan=False)), unicode_errors="surrogatepass")
        assert spelled(decode(msgpack.unpackb(packed, unicode_errors="surrogatepass"))) == spelled(value)
        assert by_digest.setdefault(hash_record("value", encode(value)), spelled(value)) == spelled(value)
    assert 900 < len(by_digest) == len(set(by_digest.values()))


@pytest.mark.parametrize("value", [object(), b"bytes", [len], {"key": 1j}])
def test_a_value_with_no_canonical_form_is_refused(value):
    with pytest.raises(OptionError, match="cannot be an option"):
        encode(value)


def test_the_key_format_is_pinned():
    """If this fails, every user's jobs would run again after an upgrade."""
    arguments = {
        "options": {"n": 1, "tags": encode({"b", "a"})},
        "datasets": {"source": encode(Reference("dataset", "dev-1/default"))},
        "jobs": {"previous": None},
    }
    key = job_key("code", arguments, {"input:a.csv": "file"}, lambda reference: "content")
    assert key == "0285bcbea52e6f0b29b73d5b916f7879d58c56f02801075be633d8488f517ee3"


@pytest.mark.parametrize(
    ("ctime", "now", "trusted", "waits"),
    [
        (5.001, 9.0, True, False),
        (5.001, 5.002, True, True),
        (5.0, 6.5, True, True),  # Whole seconds: a file system with a coarse clock.
        (5.0, 7.5, True, False),
        (500.001, 5.0, False, False),
    ],
)
def test_a_file_is_not_trusted_within_the_tick_that_changed_it(ctime, now, trusted, waits):
    sleeps = []
    signature = Signature(1, 1, 0, round(ctime * 1e9), 0)
    assert settle(signature, now_ns=lambda: round(now * 1e9), sleep=sleeps.append) == trusted
    assert bool(sleeps) == waits
