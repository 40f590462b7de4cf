"""Import a CSV file, plain or compressed, as text columns in file order."""

import os
from dataclasses import asdict
from typing import Any

from accel.datasets.manifest import Manifest, pack_columns, unpack_columns
from accel.datasets.parts import columns_over
from accel.dotdict import DotDict
from accel.error import InputError
from accel.formats.csv.dialect import Dialect
from accel.formats.csv.reader import open_csv
from accel.names import suggestion
from accel.runtime.option_types import OptionString
from accel.runtime.running_job import RunningJob

options: Any = {
    "filename": OptionString,  # Absolute, or relative to the input directory.
    "separator": ",",
}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    dialect = Dialect(separator=options.separator)
    path = _existing_file(job.input_filename(options.filename))
    content = [job.file_digest(path), asdict(dialect)]
    columns = unpack_columns(job.memoise("parse", content, lambda: _parse(job, path, dialect)))
    rows = columns[0].rows
    # Relative where it can be, so that the dataset stays the same when the project moves.
    filename = path.removeprefix(os.path.join(job.input_directory, ""))
    job.add_dataset(Manifest(columns=columns, rows=rows, filename=filename), previous=datasets.previous)
    # A bad row fails the job, and only blank lines are passed over, so no line is set aside.
    return DotDict(num_lines=rows, num_broken_lines=0, num_skipped_lines=0)


def _parse(job: RunningJob, path: str, dialect: Dialect) -> dict[str, Any]:
    file = open_csv(path, dialect)
    size = os.path.getsize(path)
    parts = file.map_tables(job.write_part, progress=lambda done: job.progress(done, size, "bytes"))
    return pack_columns(columns_over(parts, dict.fromkeys(file.layout.names, "unicode")))


def _existing_file(path: str) -> str:
    if os.path.isfile(path):
        return path
    if os.path.exists(path):
        raise InputError(f"{path} is not a plain file. Check the 'filename' option.")
    folder, name = os.path.split(path)
    while not os.path.isdir(folder):
        folder, name = os.path.split(folder)
    hint = suggestion(name, sorted(os.listdir(folder))) or " Check the 'filename' option."
    raise InputError(f"There is no file {path}.{hint}")
