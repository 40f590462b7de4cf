"""The step that dataset_checksum and dataset_checksum_chain share."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from accel.base.names import match_column
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, null_run, pack_columns
from accel.ops.checksums import checksum
from accel.ops.rewriting import Rewriter
from accel.runtime.running_job import RunningJob


def link_sums(
    job: RunningJob, links: Sequence[Dataset], columns: Collection[str], *, sort: bool
) -> tuple[list[int], list[str]]:
    """Each link's checksum, and the names of the columns in them. A named column that a link lacks is null there."""
    known = {name for link in links for name in link.manifest.by_name}
    chosen = sorted({match_column(name, known, links[-1].full_id) for name in columns}) if links else []
    rewriter = Rewriter(job, sum(link.manifest.rows for link in links))

    def link_sum(link: Dataset) -> int:
        own = link.manifest.by_name
        piece = [own.get(name) or _nulls_beside(link.manifest.columns[0], name) for name in chosen or sorted(own)]
        folder = job.scratch_folder() if sort else None
        inputs = [pack_columns(piece), sort]
        return int(job.memoise("checksum", inputs, lambda: str(checksum(rewriter.read(piece), sort_in=folder))))

    return [link_sum(link) for link in links], chosen or sorted(known)


def _nulls_beside(column: Column, name: str) -> Column:
    return replace(column, name=name, runs=[null_run(run.rows) for run in column.runs])
