"""From local times to UTC. Python's zoneinfo gives the offsets, because Arrow knows no summer time after 2037."""

from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache, partial
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa
import pyarrow.compute as pc

from accel.convert.cells import each_distinct, whole

MICROSECOND = timedelta(microseconds=1)
# Abbreviations with one meaning. CST, IST and BST have several.
_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_HOURS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_SPANS = {"day": timedelta(days=1), "minute": timedelta(minutes=1), "second": timedelta(seconds=1)}


@lru_cache(maxsize=1024)
def zone_named(name: str) -> tzinfo | None:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def zone_in_cell(name: str) -> tzinfo | None:
    """CET after a time is an offset, while the zone of that name has summer time."""
    if name.upper() in _HOURS:
        return timezone(timedelta(hours=_HOURS[name.upper()]))
    return zone_named(name) if "/" in name else None


def to_utc(local: pa.Array, zone: tzinfo) -> pa.Array:
    """Both are int64 microseconds. A time that the clocks skipped, or showed twice, becomes null."""
    if (fixed := zone.utcoffset(None)) is not None:
        return pc.subtract(local, whole(fixed // MICROSECOND))
    offsets = pa.nulls(len(local), pa.int64())
    # Most days have one offset. Only the others are looked at more closely.
    for unit, span in _SPANS.items():
        open_rows = pc.and_(local.is_valid(), offsets.is_null())
        if open_rows.true_count:
            starts = pc.floor_temporal(local.filter(open_rows).view(pa.timestamp("us")), unit=unit)
            found = each_distinct(starts, partial(_only_offset, zone, span), pa.int64())
            offsets = pc.replace_with_mask(offsets, open_rows, found)
    return pc.subtract(local, offsets)


def _only_offset(zone: tzinfo, span: timedelta, start: datetime) -> int | None:
    ends = (start, start + (span - MICROSECOND))
    offset, *others = {zone.utcoffset(end.replace(fold=fold)) for end in ends for fold in (0, 1)}
    return None if others or offset is None else offset // MICROSECOND
