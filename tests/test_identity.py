import json
import random
from collections import OrderedDict
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import msgpack
import pytest

from accel.error import OptionError
from accel.identity.files import Signature, settle
from accel.identity.hashing import hash_record
from accel.identity.keys import job_key
from accel.identity.values import Reference, decode, encode

DISTINCT = [
    *(None, True, False, 0, 1, 1.0, 0.0, -0.0, 2**70, float("inf"), "", "1", "dev-1", "caf\udce9"),
    *([], {}, set(), [1], {1}, {"1": 1}, {1: 1}, OrderedDict({"1": 1}), {"date": "2024-03-05"}),
    *(date(2024, 3, 5), datetime(2024, 3, 5), datetime(2024, 3, 5, tzinfo=UTC), time(1), timedelta(1)),
    *(datetime(2024, 3, 5, tzinfo=ZoneInfo("Europe/London")), Decimal(1), Decimal("1.0"), Path("1")),
    *(Reference("job", "dev-1"), Reference("dataset", "dev-1")),
]


def random_value(rng, depth=0):
    if depth > 2 or rng.random() < 0.5:
        return rng.choice(DISTINCT)
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if rng.random() < 0.5 else {str(rng.random()): item for item in items}


def test_different_values_have_different_digests():
    assert len({hash_record("value", encode(value)) for value in DISTINCT}) == len(DISTINCT)


def test_values_survive_json_and_msgpack():
    rng = random.Random(1)
    for value in [*DISTINCT, *(random_value(rng) for _ in range(300))]:
        packed = msgpack.packb(json.loads(json.dumps(encode(value), allow_nan=False)), unicode_errors="surrogatepass")
        assert repr(decode(msgpack.unpackb(packed, unicode_errors="surrogatepass"))) == repr(value)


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
