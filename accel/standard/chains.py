"""The chain rule that the standard methods share."""

from typing import Any

from accel.datasets.dataset import Dataset
from accel.error import DatasetUsageError


def new_links(source: Any, previous: Any, length: int = -1) -> list[Dataset]:
    """The links of `source` that the job behind `previous` has not processed: with no `previous`, all of them."""
    if not source:
        raise DatasetUsageError("No source was given. Pass source=JOB.")
    done = previous.job.params.datasets.get("source") if previous else None
    done = done if isinstance(done, Dataset) else None
    links: list[Dataset] = source.chain(length=length, stop_ds=done)
    if done and links and len(links) != length and not links[0].previous:
        # The source does not continue what was processed. That is fine, unless rows would come twice.
        processed = {link.manifest.link_digest for link in done.chain() if link.manifest.rows and link.filename}
        for link in links:
            if link.manifest.link_digest in processed:
                raise DatasetUsageError(
                    f"{link.full_id} ({link.filename}) is already part of {previous.full_id}, but the chain around "
                    "it has changed since. Build without previous, or from the first link that changed."
                )
    return links
