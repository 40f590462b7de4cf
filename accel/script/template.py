"""Laying out a new project."""

import json
import os
import re
from pathlib import Path

from accel.base.errors import UserError
from accel.base.project import CONFIG_NAME, WORKDIR_NAME
from accel.store import durable

_EXAMPLE = Path(__file__).parent / "example"


def create_project(directory: str, *, slices: int | None, workdir: str, input_folder: str | None) -> None:
    root = Path(directory)
    if (root / CONFIG_NAME).exists():
        raise UserError(f"{root.absolute()} is a project already: it has an {CONFIG_NAME}.")
    if not re.fullmatch(WORKDIR_NAME, workdir):
        raise UserError(f"{workdir!r} cannot name a workdir. Use letters, digits, '_' and '-'.")
    files = {str(path.relative_to(_EXAMPLE)): path.read_text() for path in _EXAMPLE.glob("*/*.*")}
    if input_folder:
        # The user's own input folder gets no samples, so the script names them where they are.
        input_folder = os.path.abspath(input_folder)
        os.makedirs(input_folder, exist_ok=True)
        samples = os.path.relpath(root.resolve() / "input", os.path.realpath(input_folder))
        files["builds/build.py"] = files["builds/build.py"].replace('"sales_', f"{json.dumps(samples)[:-1]}/sales_")
    files[".gitignore"] = "__pycache__/\n/results/\n/workdirs/\n"
    files[CONFIG_NAME] = _settings(slices, workdir, input_folder or "input")
    durable.make_folder(os.path.abspath(root / "workdirs" / workdir))
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(exist_ok=True)
        if not path.exists():
            path.write_text(text, encoding="utf-8")


def _settings(slices: int | None, workdir: str, input_folder: str) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    lines = [
        "# Every key is optional.",
        f"slices = {slices}" if slices else "# slices = 2  # default: the number of cores",
        f"input = {quoted(input_folder)}",
        'packages = ["methods", "builds"]',
        f"workdirs = {{ {workdir if workdir.isascii() else quoted(workdir)} = {quoted(f'workdirs/{workdir}')} }}",
    ]
    return "\n".join(lines) + "\n"
