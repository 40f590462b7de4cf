"""The time zone and the day, as things that a job depends on."""

import os
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from accel.identity.hashing import hash_file

LOCAL_DATE = "local"
UTC_DATE = "UTC"

_MACHINES_ZONE = "/etc/localtime"
_SECONDS_A_DAY = 86_400


class Day(NamedTuple):
    """The moments between which the date stays as a job found it."""

    date: str
    start: float
    end: float


def day_at(moment: float, dates: Collection[str]) -> Day:
    """In this process's time zone. `dates` are LOCAL_DATE, UTC_DATE or both."""
    local, days = time.localtime(moment), []
    if LOCAL_DATE in dates:
        days.append([time.mktime((local.tm_year, local.tm_mon, local.tm_mday + n, 0, 0, 0, 0, 0, -1)) for n in (0, 1)])
    if UTC_DATE in dates:
        days.append([(moment // _SECONDS_A_DAY + n) * _SECONDS_A_DAY for n in (0, 1)])
    starts, ends = zip(*days, strict=True)
    return Day(time.strftime("%Y-%m-%d", local), max(starts), min(ends))


def zone_name(environment: Mapping[str, str]) -> str | None:
    """A value for TZ that gives the zone of a process with that environment. None if the machine's has no name."""
    name = environment.get("TZ", _MACHINES_ZONE).removeprefix(":")
    if name == _MACHINES_ZONE:
        try:
            name = os.readlink(name)
        except FileNotFoundError:
            name = ""
        except OSError:
            return None
    return name.rpartition("zoneinfo/")[2].removeprefix("Etc/UTC") or "UTC"


def time_zone(environment: Mapping[str, str]) -> str:
    return zone_name(environment) or f"{_MACHINES_ZONE} {hash_file(_MACHINES_ZONE)[:12]}"
