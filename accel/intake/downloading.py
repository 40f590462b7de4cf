"""A stage's data as CSV files."""

import os
import re
import shutil
from collections.abc import Iterable

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import DEFAULT
from accel.intake.state import File
from accel.output.csv import CsvExport, CsvStyle
from accel.store.store import Store

_LONGEST_STEM_BYTES = 150


def download_stage(store: Store, files: Iterable[File], stage: str, folder: str) -> list[str]:
    """Returns the paths. A file's name may come from an archive, so only its harmless characters are used."""
    os.makedirs(folder, exist_ok=True)
    paths: dict[str, str] = {}

    def path_for(name: str, ending: str) -> str:
        stem = re.sub(r"[^\w.+ -]", "_", name).encode()[-_LONGEST_STEM_BYTES:].decode(errors="ignore")
        stem, suffix = os.path.splitext(stem) if stage == "register" else (stem.removesuffix(".csv"), ending)
        chosen, number = stem + suffix, 1
        while chosen.casefold() in paths:
            chosen = f"{stem}-{(number := number + 1)}{suffix}"
        return paths.setdefault(chosen.casefold(), os.path.join(folder, chosen))

    for file in files:
        if not (step := file.step(stage)):
            continue
        if stage == "register":
            shutil.copyfile(f"{store.job_path(str(step.job))}/{file.member}", path_for(file.name, ""))
        for role, dataset in step.datasets.items():
            with open(path_for(file.name, ".csv" if role == DEFAULT else f".{role}.csv"), "wb") as target:
                target.writelines(CsvExport([Dataset(dataset, store=store)], CsvStyle()).chunks())
    return list(paths.values())
