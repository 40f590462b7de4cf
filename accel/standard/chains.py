"""The chain rule that the standard methods share."""

from typing import Any, cast

from accel.datasets.dataset import Dataset
from accel.error import DatasetUsageError
from accel.standard.repeating import repetition


def given_source(source: Any) -> Dataset:
    if not source:
        raise DatasetUsageError("No source was given. Pass source=JOB.")
    return cast(Dataset, source)


def new_links(source: Any, previous: Any, length: int = -1) -> list[Dataset]:
    """The links of `source` that the job behind `previous` has not processed: with no `previous`, all of them."""
    source = given_source(source)
    done = _processed(source, previous)
    links: list[Dataset] = source.chain(length=length, stop_ds=done)
    if links:
        refuse_repeats(links[0], previous)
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


def refuse_repeats(first: Dataset, previous: Any) -> None:
    """`first` is the oldest link that is about to be added to `previous`."""
    for done in () if first.previous else _sources(previous):
        if cause := repetition(first, done):
            raise DatasetUsageError(
                f"The source does not continue {done.full_id}, which {previous} was built from: {cause}. "
                "Its rows would come twice. Build without previous, here and in the steps that follow."
            )


def _sources(previous: Any) -> list[Dataset]:
    """What `previous`, a dataset or a job, was built from."""
    if not previous:
        return []
    given = (previous.job if isinstance(previous, Dataset) else previous).params.datasets.get("source")
    return [done for done in (given if isinstance(given, list) else [given]) if done and isinstance(done, Dataset)]


def _processed(source: Dataset, previous: Any) -> Dataset | None:
    """The source of `previous`. Of several, the newest that `source` continues."""
    done = _sources(previous)
    if len(done) > 1:
        digests = {dataset.digest for dataset in done}
        return next((link for link in source.chain(reverse=True) if link.digest in digests), None)
    return done[0] if done else None
