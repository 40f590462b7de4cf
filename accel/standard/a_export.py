"""Write all the rows of a chain to a file in the job: CSV, TSV, Parquet, Excel or JSON lines, by its suffix."""

from typing import Any

from accel.methods.option_types import OptionString
from accel.ops.chains import given_source
from accel.output.files import Export, writer_for
from accel.runtime.running_job import RunningJob

options: Any = {
    "filename": OptionString,  # Ends in .csv, .tsv, .parquet, .xlsx or .jsonl. Text may add .gz or .zst.
    "escape_formulas": True,  # In CSV and TSV, put ' before text that a spreadsheet would run.
}
datasets: Any = ("source",)


def synthesis(job: RunningJob) -> None:
    write, links = writer_for(options.filename), given_source(datasets.source).chain()
    escapes = options.escape_formulas is not False
    with job.open(options.filename, "wb") as file:
        write(Export(links, file, progress=job.progress, scratch=job.scratch_folder, escape_formulas=escapes))
