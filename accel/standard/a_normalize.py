"""Give a chain's new rows their types: numbers, dates and more, by pattern or by what each whole column holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from accel.convert.targets import Typing, for_columns
from accel.methods.option_types import OptionDefault
from accel.ops.chains import new_links
from accel.ops.normalizing import add_typed, check_names, renamed
from accel.runtime.running_job import RunningJob

options: Any = {
    "types": OptionDefault(None, "auto"),  # 'auto', or {column: 'type:pattern'}. The name '*' means all the others.
    "rename": {},  # {old: new}. None drops the column.
    "defaults": {},  # {column: the value for cells that do not fit}.
    "filter_bad": False,  # Move rows with cells that do not fit to the dataset 'bad'.
    "timezone": str,  # The zone of times that name none. They are stored as UTC.
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    source, previous, rename = datasets.source, datasets.previous, options.rename or {}
    links = new_links(source, previous)
    check_names(rename, source)

    def naming(names: Sequence[str]) -> dict[str, str]:
        return renamed(names, rename)

    def by_new_name(asked: Mapping[str, Any]) -> dict[str, Any]:
        check_names(asked, source, list(filter(None, rename.values())))
        news = (for_columns(rename, [name]).get(name, name) for name in asked)
        return {new: value for new, value in zip(news, asked.values(), strict=True) if new}

    types = by_new_name(options.types) if isinstance(options.types, dict) else options.types or {}
    defaults = by_new_name(options.defaults or {})
    typing = Typing(types=types, defaults=defaults, filter_bad=options.filter_bad, timezone=options.timezone)
    add_typed(job, source, links, previous, typing=typing, naming=naming)
