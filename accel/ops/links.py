from collections.abc import Sequence
from dataclasses import dataclass

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Manifest
from accel.datasets.rows import StoredRows
from accel.sql.views import Source


@dataclass(frozen=True)
class Links:  # OLD: use StoredRows
    datasets: Sequence[Dataset]
    sources: Sequence[Source]

    @property
    def rows(self) -> StoredRows:
        return StoredRows.of(self.datasets) if self.datasets else self.sources[0]

    def manifest(self, shares: Sequence[StoredRows]) -> Manifest:
        return shares[0].manifest()
