"""What one link of a chain passes on to the next: each column's type, pattern and unit."""

from collections.abc import Iterable

from accel.base.names import find_column
from accel.convert.choices import choice_from
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Manifest

# In a manifest's details, this and a column's name lead to its Choice.
READ_AS = "read "
# The same for the reason why a column of mostly numbers or dates stayed text.
KEPT_AS_TEXT = "text "


def earlier_choices(previous: Dataset | None, names: Iterable[str]) -> dict[str, str]:
    """For each of `names` that has had values in the chain, its latest Choice, as text."""
    wanted, choices = list(names), dict[str, str]()
    link = previous or None
    while link and len(choices) < len(wanted):
        found = choices_in(link.manifest, wanted)
        if found.keys() - choices.keys():
            # Equal rows can have been read by different patterns.
            link.store.observer.looked(link.job_id, "details")
        choices, link = found | choices, link.previous
    return choices


def choices_in(manifest: Manifest, names: Iterable[str]) -> dict[str, str]:
    """The same for one link."""
    names = list(names)
    # Files of one series often differ in the case of a name.
    free = manifest.by_name.keys() - names
    choices = {}
    for name in names:
        column = manifest.by_name.get(name) or manifest.by_name.get(find_column(name, free) or name)
        if column and column.nulls < column.rows:
            choices[name] = str(choice_from(manifest.details.get(READ_AS + column.name, ""))._replace(kind=column.type))
    return choices
