"""Counting the rows of many chains that share most of their links, as a table's versions do."""

from accel.base.errors import AccelError
from accel.datasets.dataset import Dataset
from accel.identity.hashing import Digest


def chain_rows(dataset: Dataset, known: dict[Digest, int]) -> int | None:
    """None if a link is missing. `known` has the rows of chains by their content, and grows."""
    links = []
    link: Dataset | None = dataset
    try:
        while link and link.digest not in known:
            links.append(link)
            link = link.previous
    except AccelError:
        return None
    total = known[link.digest] if link else 0
    for link in reversed(links):
        total = known[link.digest] = total + link.manifest.rows
    return total
