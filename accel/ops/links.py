"""The new links of a chain as sources with equal columns, and one dataset from what became of each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

from accel.datasets.combining import aligned, common_type
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, Manifest, pack_columns, unpack_columns
from accel.datasets.origins import MOST_RUNS, LineRun, extend_runs, line_in
from accel.datasets.pieces import stacked
from accel.sql.views import Source


@dataclass(frozen=True)
class Share:
    """What became of one link. `spans` are the first stretches of its rows that were kept."""

    columns: Sequence[Column]
    spans: Sequence[Sequence[int]] = ()

    def packed(self) -> dict[str, Any]:
        return {**pack_columns(self.columns), "spans": self.spans[:MOST_RUNS]}

    @classmethod
    def unpacked(cls, packed: Mapping[str, Any]) -> Self:
        return cls(unpack_columns(packed), packed["spans"])


@dataclass(frozen=True)
class Links:
    datasets: Sequence[Dataset]
    sources: Sequence[Source]

    @classmethod
    def of(cls, links: Sequence[Dataset], last: Dataset) -> Self:
        """With no links, the columns of `last` without its rows, so that the result still has columns."""
        if not links:
            return cls([last], [Source(last.store, stacked([], last.manifest.columns), 0)])
        shares = zip(links, aligned(links), strict=True)
        return cls(links, [Source(link.store, columns, link.manifest.rows) for link, columns in shares])

    def manifest(self, shares: Sequence[Share], *, changed: Collection[str | None] = ()) -> Manifest:
        """A single link passes on its file and lines, and its partitioning unless rows or `changed` upset that."""
        columns = end_to_end([share.columns for share in shares])
        manifest = Manifest(columns=columns, rows=columns[0].rows)
        origin = self.datasets[0].manifest
        if len(shares) > 1 or self.sources[0].rows != origin.rows:
            return manifest
        lines = _lines_kept(origin.lines, shares[0].spans, manifest.rows)
        manifest = replace(manifest, filename=origin.filename, caption=origin.caption, lines=lines)
        if manifest.rows != origin.rows:
            return manifest
        hashlabel = None if origin.hashlabel in changed else origin.hashlabel
        return replace(manifest, hashlabel=hashlabel, slice_rows=origin.slice_rows)


def end_to_end(shares: Sequence[Sequence[Column]]) -> list[Column]:
    """Types differ between shares only where wide integers fitted int64 in some of them."""

    def wider(one: Column, other: Column) -> Column:
        kind = common_type(one.type, other.type) or other.type
        return replace(one, type=kind, none_support=one.none_support or other.none_support)

    if len(shares) == 1:
        return list(shares[0])
    return list(stacked(shares, [reduce(wider, columns) for columns in zip(*shares, strict=True)]))


def _lines_kept(lines: Sequence[Sequence[int]], spans: Sequence[Sequence[int]], rows: int) -> list[LineRun]:
    kept: list[LineRun] = []
    done = 0
    for start, stop in spans if lines else ():
        steps = {max(row, start): step for row, _, step in lines if row < stop}
        extend_runs(kept, (LineRun(done + row - start, line_in(lines, row) or 0, step) for row, step in steps.items()))
        done += stop - start
    if lines and done < rows:
        extend_runs(kept, [LineRun(done, 0, 0)])
    return kept
