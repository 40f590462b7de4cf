"""Doing one stage for each of a job's files. A file that fails is KO in the result, and the job succeeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from accel.base.errors import AccelError, BuildError, ServerError, StoreError
from accel.datasets.manifest import DEFAULT, Manifest, pack_columns, unpack_columns
from accel.runtime.running_job import RunningJob

File = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Done:
    """`datasets` are by role, such as 'default', 'bad' or a table's name. `facts` are JSON-like."""

    datasets: Mapping[str, Manifest] = field(default_factory=dict)
    message: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)


def for_each(job: RunningJob, files: Sequence[File], work: Callable[[File], Done], rules: Any = None) -> None:
    """result.json has an outcome for each file. With several files, a dataset's name starts with its file's place.

    `rules` are all that `work` depends on besides the file. With them, an outcome is remembered for other jobs.
    """
    outcomes = []
    for place, file in enumerate(files):
        attempt = partial(_attempt, work, file)
        content = {**file, "content": None, "source": file["source"].digest if "source" in file else None}
        outcome = attempt() if rules is None else job.memoise("file", [content, rules], attempt)
        names = {role: _dataset_name(role, place if len(files) > 1 else None) for role in outcome["datasets"]}
        for role, packed in outcome["datasets"].items():
            job.add_dataset(Manifest(**packed | {"columns": unpack_columns(packed["columns"])}), names[role])
        outcomes.append(outcome | {"datasets": names})
        if len(files) > 1:
            job.progress(place + 1, len(files), "files")
    job.json_save(outcomes)


def _attempt(work: Callable[[File], Done], file: File) -> dict[str, Any]:
    try:
        done = work(file)
    except (StoreError, ServerError):
        # These say nothing about the file, so they must not be remembered as its outcome.
        raise
    except AccelError as error:
        if shortage := _shortage_behind(error):
            raise BuildError(shortage) from None
        message = str(error) if file.get("name", "") in str(error) else f"{file['name']}: {error}"
        return {"ok": False, "message": message, "datasets": {}, "facts": {}}
    datasets = {
        role: {key: getattr(manifest, key) for key in ("rows", "filename", "details", "lines")}
        | {"columns": pack_columns(manifest.columns)}
        for role, manifest in done.datasets.items()
    }
    return {"ok": True, "message": done.message, "datasets": datasets, "facts": done.facts}


def _shortage_behind(error: BaseException | None) -> str:
    """A lack of memory or of disk says nothing about the file either. DuckDB's come as several types."""
    while error:
        if isinstance(error, MemoryError) or str(error).startswith(("Out of Memory Error", "IO Error")):
            return str(error).partition("\n")[0] or "Out of memory."
        error = error.__context__
    return ""


def _dataset_name(role: str, place: int | None) -> str:
    return role if place is None else str(place) if role == DEFAULT else f"{place}.{role}"
