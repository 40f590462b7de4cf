"""The patterns that a table's files were read by, which settle what 01/02/2024 means in the next one."""

from accel.datasets.dataset import Dataset


def patterns_of(table: Dataset) -> dict[str, str]:
    """The details for a manifest that takes the place of the whole chain."""
    details: dict[str, str] = {}
    for link in table.chain():
        link.store.observer.looked(link.job_id, "details")
        # The converter's READ_AS. Importing that would load Arrow into the command.
        details |= {key: spec for key, spec in link.manifest.details.items() if key.startswith("read ")}
    return details
