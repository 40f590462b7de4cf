from collections.abc import Sequence

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Manifest
from accel.datasets.rows import StoredRows
from accel.sql.views import Source


class Links:  # OLD: use StoredRows
    def __init__(self, datasets: Sequence[Dataset], sources: Sequence[Source]) -> None:
        self.datasets = datasets
        self.sources = [Source.of_link(link) for link in datasets] or sources
        self.rows = self.sources[0]

    def manifest(self, shares: Sequence[StoredRows]) -> Manifest:
        return shares[0].manifest()
