"""What one link of a chain passes on to the next: each column's type, and the pattern that it was read by."""

from collections.abc import Iterable

from accel.datasets.dataset import Dataset

# In a manifest's details, this and a column's name lead to its type and pattern.
READ_AS = "read "
# The same for the reason why a column of mostly numbers or dates stayed text.
KEPT_AS_TEXT = "text "


def earlier_choices(previous: Dataset | None, names: Iterable[str]) -> dict[str, str]:
    """For each of `names` that has had values in the chain, its latest type, with `:pattern` if one is recorded."""
    wanted, choices = set(names), {}
    link = previous or None
    while link and wanted:
        manifest = link.manifest
        for name in sorted(wanted & manifest.by_name.keys()):
            column = manifest.by_name[name]
            if column.nulls < column.rows:
                # Equal rows can have been read by different patterns.
                link.store.observer.looked(link.job_id, "details")
                pattern = manifest.details.get(READ_AS + name, "").partition(":")
                choices[name] = "".join(pattern) if pattern[0] == column.type else column.type
                wanted.remove(name)
        link = link.previous
    return choices
