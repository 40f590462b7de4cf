"""Running a method's prepare, analysis and synthesis."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from accel.base.channel import Message
from accel.datasets import pickles
from accel.jobs.job import RESULT
from accel.runtime.analysis import StageFailed, result_path, run_slices
from accel.runtime.failure import describe_failure
from accel.runtime.injection import call_with
from accel.runtime.output import captured, last_output
from accel.runtime.results import AnalysisResults
from accel.runtime.running_job import FinishedEarly, RunningJob

# Takes the method, prepare_res and the concurrency, and gives the closing message of each slice that it ran.
SpreadSlices = Callable[[ModuleType, Any, int | None], dict[int, Message]]


class Stages:
    def __init__(self, job: RunningJob, concurrency: int | None, spread: SpreadSlices | None = None) -> None:
        self._job = job
        self._spread = spread
        self._concurrency = concurrency
        self.exectime: dict[str, Any] = {"prepare": 0.0, "analysis": 0.0, "synthesis": 0.0, "per_slice": []}
        # Each argument is made only if a stage asks for it: taking `slices` makes the job depend on it.
        self._arguments: dict[str, Callable[[], Any]] = {
            "job": lambda: job,
            "params": lambda: job.params,
            "slices": lambda: job.store.slices,
        }

    def run(self, load: Callable[[], ModuleType]) -> None:
        """Raises StageFailed."""
        try:
            with self._stage("import", output="prepare"):
                method = load()
            prepare_res = None
            if hasattr(method, "prepare"):
                with self._stage("prepare"):
                    prepare_res = call_with(method.prepare, self._arguments)
                    if hasattr(method, "analysis"):
                        self._job.writers.before_analysis()
            self._arguments["prepare_res"] = lambda: prepare_res
            if hasattr(method, "analysis"):
                self._analyse(method, prepare_res)
            if hasattr(method, "synthesis"):
                with self._stage("synthesis"):
                    self._keep(call_with(method.synthesis, self._arguments))
        except FinishedEarly as early:
            with self._stage("synthesis"):
                self._keep(early.args[0])

    def run_slice(self, method: ModuleType, prepare_res: Any, sliceno: int) -> Message:
        """One slice of a job whose other stages run elsewhere."""
        self._arguments["prepare_res"] = lambda: prepare_res
        return self._fork_slices(method, [sliceno])[sliceno]

    def _fork_slices(self, method: ModuleType, slicenos: Iterable[int]) -> dict[int, Message]:
        def run(sliceno: int) -> Any:
            return call_with(method.analysis, self._arguments | {"sliceno": lambda: sliceno})

        keep_results = hasattr(method, "synthesis")
        return run_slices(self._job, run, slicenos, keep_results=keep_results, concurrency=self._concurrency)

    def _analyse(self, method: ModuleType, prepare_res: Any) -> None:
        started = time.monotonic()
        self._job.activity.enter("analysis")
        slicenos = range(self._job.store.slices)
        done = self._spread(method, prepare_res, self._concurrency) if self._spread else {}
        done |= self._fork_slices(method, (sliceno for sliceno in slicenos if sliceno not in done))
        outcomes = [done[sliceno] for sliceno in slicenos]
        self.exectime["analysis"] = time.monotonic() - started
        for sliceno, outcome in enumerate(outcomes):
            self.exectime["per_slice"].append(outcome["seconds"])
            self._job.own_files.take_over(outcome["files"])
            self._job.writers.take_over(sliceno, outcome["writers"])
        if all(outcome["early"] for outcome in outcomes):
            raise FinishedEarly(None)
        if any(outcome["early"] for outcome in outcomes):
            raise StageFailed("analysis", "Only some slices called finish_early. All must, or none.")
        results = AnalysisResults([result_path(self._job, sliceno) for sliceno in range(len(outcomes))])
        self._arguments["analysis_res"] = lambda: results

    def _keep(self, result: Any) -> None:
        if result is not None:
            with open(f"{self._job.attempt.folder}/{RESULT}", "wb") as file:
                pickles.dump(result, file)

    @contextmanager
    def _stage(self, stage: str, output: str | None = None) -> Iterator[None]:
        started, label = time.monotonic(), output or stage
        self._job.activity.enter(stage)
        try:
            with captured(self._job.attempt.folder, label):
                yield
        except FinishedEarly:
            raise
        except BaseException as error:
            raise StageFailed(stage, last_output(self._job.attempt.folder, label) + describe_failure(error)) from None
        finally:
            self.exectime[label] += time.monotonic() - started
