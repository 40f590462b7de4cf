"""Taking a sandbox's files through the stages. A step is done again only if its key has changed or its job is gone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from typing import Any

from accel.daemon.address import stamp
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import DEFAULT
from accel.identity.hashing import hash_record
from accel.intake.jobs import BuildMany, Task, run_tasks
from accel.intake.rules import Norm, Rules
from accel.intake.stage_rules import rules_digest, stage_rules
from accel.intake.state import RECOGNISE, STEPS, File, State, Step
from accel.jobs.job import Job
from accel.store.store import Store


@dataclass(frozen=True)
class _StageRules:
    options: Mapping[str, Any]
    digest: str


class Runner:
    def __init__(self, store: Store, build_many: BuildMany, rules: Rules, sandbox: str) -> None:
        self._store, self._build_many, self._rules, self._sandbox = store, build_many, rules, sandbox
        # It changes with Accel's code, any package and accel.toml. The daemon then finds what can still be reused.
        self._stamp = stamp(store.project)
        self._is_reusable = cache(store.is_reusable)
        self._shared: dict[str, _StageRules] = {}
        active = {name: norm for name, norm in rules.norms.items() if norm.active}
        self._norms = self._share(
            {n: {"match": it.match.text, "validity": it.validity.text} for n, it in active.items()}
        )
        self._by_ruleset = {
            ruleset.place: {
                stage: self._share(own) for stage, own in stage_rules(store, rules.models[norm.model], ruleset).items()
            }
            for norm in active.values()
            for ruleset in norm.rulesets
            if ruleset.serves(sandbox)
        }

    def run(self, state: State, to: str) -> None:
        """Past `to` nothing is built: a step stays if it still holds, and goes otherwise."""
        if to == STEPS[0]:
            return
        known = dict(state.files)
        for name, file in known.items():
            kept = self._is_reusable(job := file.steps[0].job or "")
            lost = Step(job=job, ok=False, message=f"The content of {name} went with job {job}. Register it again.")
            state.files[name] = replace(file, steps=[Step(job=job) if kept else lost])
        for place, step in enumerate(STEPS[1:], 1):
            done, tasks = {}, []
            for name, file in state.files.items():
                if len(file.steps) < place or not file.steps[-1].ok:
                    continue
                wanted, earlier = self._next(file, step), known[name].step(step)
                if earlier and earlier.key == wanted.key and earlier.job and self._is_reusable(earlier.job):
                    done[name] = earlier
                elif isinstance(wanted, Step) and (place <= STEPS.index(to) or (earlier and earlier.key == wanted.key)):
                    done[name] = wanted
                elif isinstance(wanted, Task) and place <= STEPS.index(to):
                    tasks.append(wanted)
            for task, outcome in run_tasks(self._build_many, step, tasks):
                done[task.name] = self._completed(state.files[task.name], step, outcome)
            for name, outcome in done.items():
                state.files[name] = replace(state.files[name], steps=[*state.files[name].steps, outcome])

    def _next(self, file: File, step: str) -> Task | Step:
        """What to ask a job for, or the outcome itself if that takes no job."""
        entry: dict[str, Any] = {"name": file.name, "digest": file.digest}
        if step == RECOGNISE:
            return self._task(file, self._norms, entry)
        norm, validity = self._norm_of(file), file.steps[1].facts["validity"]
        if not (ruleset := norm.ruleset_for(self._sandbox, date.fromisoformat(validity))):
            calendars = "; ".join(it.calendar for it in norm.rulesets if it.serves(self._sandbox)) or "none"
            return _refusal(
                f"Norm {norm.name} has no ruleset for {validity} in sandbox {self._sandbox} (its calendars there: "
                f"{calendars}). Add one to {norm.place.file}, or widen its dates or sandboxes."
            )
        rules = self._by_ruleset[ruleset.place][step]
        if step == "load":
            facts = {"norm": norm.name, "validity": validity, "periodicity": norm.periodicity}
            return self._task(file, rules, entry | facts)
        if step == "map":
            entry["emptied"] = {lost: by for it in file.steps for lost, by in it.facts.get("emptied", {}).items()}
        if rules.options["rules"]:
            return self._task(file, rules, entry, norm.model if step == "map" else "")
        if step == "map":
            return _refusal(
                f"{ruleset.place} has no mapping. Generate a blank one and fill it in: on the ruleset's Map page, or "
                f"with 'ax intake template {norm.name}'."
            )
        return Step(key=file.steps[-1].key, datasets={DEFAULT: file.steps[-1].datasets[DEFAULT]})

    def _task(self, file: File, rules: _StageRules, entry: dict[str, Any], *more: str) -> Task:
        before = file.steps[-1]
        if rows := before.datasets.get(DEFAULT):
            given: dict[str, Any] = {"source": Dataset(rows, store=self._store)}
        else:
            given = {"content": Job(str(file.steps[0].job), store=self._store).withfile(file.member)}
        key = hash_record("intake", [self._stamp, rules.digest, entry, before.key if rows else "", *more])
        return Task(name=file.name, size=file.size, key=key, entry=entry | given, options=rules.options)

    def _completed(self, file: File, step: str, outcome: Step) -> Step:
        if step == "load":
            return replace(outcome, facts={"periodicity": self._norm_of(file).periodicity})
        if step == "map":
            model = self._norm_of(file).model
            return replace(outcome, datasets={f"{model}.{table}": rows for table, rows in outcome.datasets.items()})
        return outcome

    def _norm_of(self, file: File) -> Norm:
        return self._rules.norms[file.steps[1].facts["norm"]]

    def _share(self, rules: Any) -> _StageRules:
        """Equal rules as one object, so that their files can share jobs."""
        digest = rules_digest(rules)
        return self._shared.setdefault(digest, _StageRules({"rules": rules}, digest))


def _refusal(message: str) -> Step:
    return Step(key=hash_record("refusal", [message]), ok=False, message=message)
