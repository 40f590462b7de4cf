"""Each feature through each interface, on files of other shapes than the taxi file."""

from benchmarks.features import features
from benchmarks.harness import Bench
from benchmarks.orders import SHAPES
from benchmarks.projects import accel_project


def measure(bench: Bench) -> None:
    for number, shape in enumerate(SHAPES):
        (folder := bench.folder / f"shape-{number}").mkdir()
        file = shape.write(folder, max(round(bench.rows * shape.share), 1000))
        with accel_project(folder / "accel") as project:
            for it in features(project, file):
                bench.compare(it.name, it.ours, it.peers, input=shape.name, answer=it.answer, prepare=it.prepare)
                # Once it is imported, the rows are those of any plain file.
                if shape.suffix != ".csv" and "types='auto'" in it.name:
                    break
