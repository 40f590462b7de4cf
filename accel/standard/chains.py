"""The chain rule that the standard methods share."""

from typing import Any, cast

from accel.datasets.dataset import Dataset
from accel.error import DatasetUsageError


def given_source(source: Any) -> Dataset:
    if not source:
        raise DatasetUsageError("No source was given. Pass source=JOB.")
    return cast(Dataset, source)


def new_links(source: Any, previous: Any, length: int = -1) -> list[Dataset]:
    """The links of `source` that the job behind `previous` has not processed: with no `previous`, all of them."""
    source = given_source(source)
    done = _processed(source, previous)
    links: list[Dataset] = source.chain(length=length, stop_ds=done)
    if done and links and len(links) != length and not links[0].previous:
        # The source does not continue what was processed. That is fine, unless rows would come twice.
        processed = {link.manifest.link_digest for link in done.chain() if link.manifest.rows and link.filename}
        for link in links:
            if link.manifest.link_digest in processed:
                raise DatasetUsageError(
                    f"{link.full_id} ({link.filename}) is already part of {previous}, but the chain around "
                    "it has changed since. Build without previous, or from the first link that changed."
                )
    return links


def _processed(source: Dataset, previous: Any) -> Dataset | None:
    """The source of `previous`, which is a dataset or a job. Of several, the newest that `source` continues."""
    if not previous:
        return None
    done = (previous.job if isinstance(previous, Dataset) else previous).params.datasets.get("source")
    if isinstance(done, list) and len(done) > 1:
        digests = {dataset.digest for dataset in done if dataset}
        return next((link for link in source.chain(reverse=True) if link.digest in digests), None)
    done = done[0] if isinstance(done, list) and done else done
    return done if isinstance(done, Dataset) else None
