"""Type a chain's new rows, as normalize does, under the Accelerator's option and converter names."""

from collections.abc import Sequence
from typing import Any

from accel.convert.accelerator_names import AcceleratorTyping
from accel.convert.targets import for_columns
from accel.methods.option_types import OptionDefault, RequiredOption
from accel.ops.chains import new_links
from accel.ops.normalizing import add_typed, check_names, renamed
from accel.runtime.running_job import RunningJob

options: Any = {
    "column2type": RequiredOption({"COLUMN": "converter"}),  # By the names that columns have after `rename`.
    "defaults": {},  # {column: text to convert in place of a bad value, or None}.
    "filter_bad": False,  # Move rows with bad values to the dataset 'bad'.
    "rename": {},  # {old: new}. None drops the column. A typed one stays under its old name too.
    "discard_untyped": OptionDefault(bool),
    "hashlabel": str,  # By default the source's. '' gives none.
    "timezone": str,  # The zone of the times in the text. They are stored as UTC.
    "numeric_comma": False,
    "length": -1,  # At most this many of the newest links.
    "chain_slices": False,  # With a hashlabel, one dataset for each slice, chained.
    "caption": "typed dataset",
}
datasets: Any = ("source", "previous")


def synthesis(job: RunningJob) -> None:
    source, previous, rename = datasets.source, datasets.previous, options.rename or {}
    links = new_links(source, previous, options.length)
    check_names(rename, source)
    defaults = options.defaults or {}
    check_names([*options.column2type, *defaults], source, list(filter(None, rename.values())))
    typing = AcceleratorTyping(
        types=dict(options.column2type),
        defaults=dict(defaults),
        filter_bad=options.filter_bad,
        timezone=options.timezone,
        numeric_comma=options.numeric_comma,
    )
    layout = {name: options[name] for name in ("hashlabel", "chain_slices", "caption")}
    add_typed(job, source, links, previous, typing=typing, naming=_naming, **layout)


def _naming(names: Sequence[str]) -> dict[str, str]:
    olds = renamed(names, options.rename or {})
    typed = for_columns(options.column2type, list(olds))
    if options.discard_untyped:
        return {new: old for new, old in olds.items() if new in typed}
    visible = {old: old for new, old in olds.items() if new in typed and old not in olds}
    return olds | visible
