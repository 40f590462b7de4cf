"""A project written for the Accelerator gives the same answers here, converted as docs/from-the-accelerator.md says.

answers.txt holds the lines that `ax run sales` printed on the Accelerator 2025.11.11, with two slices.
"""

import json
import re
import shutil
from pathlib import Path

ORIGINAL = Path(__file__).with_name("accelerator_project")


def test_the_converted_project_gives_the_same_answers(project):
    shutil.copytree(ORIGINAL, project.root, dirs_exist_ok=True)
    project.write("accel.toml", 'slices = 2\npackages = ["shop"]\n')
    for path in project.root.glob("shop/*.py"):
        path.write_text(re.sub(r"^(from|import) accelerator\b", r"\1 accel", path.read_text(), flags=re.MULTILINE))
    expected = (ORIGINAL / "answers.txt").read_text().splitlines()

    first, second = (project.ax("run", "sales") for _ in range(2))
    for run in first, second:
        assert [line for line in run.printed if line.startswith("answer")] == expected
    assert second.executed == []
    assert json.loads((project.root / "results/winner.json").read_text()) == {"winner": "south"}
