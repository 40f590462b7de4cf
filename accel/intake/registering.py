"""Taking files into a sandbox."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accel.base.errors import InputError, UserError
from accel.identity.hashing import hash_file
from accel.intake.jobs import BuildMany, Task, run_tasks
from accel.intake.state import File, State, Step
from accel.store.store import Store


@dataclass(frozen=True)
class Registered:
    """`files` says 'new', 'replaced' or 'unchanged' for each name. `refused` has the causes of what was left out."""

    files: Mapping[str, str]
    refused: Sequence[str]


def register_files(
    store: Store, build_many: BuildMany, state: State, paths: Sequence[str], warehouse: str
) -> Registered:
    if not (warehouse.replace("-", "_").isidentifier() or warehouse.isalnum()):
        raise UserError(f"{warehouse!r} cannot name a warehouse. Use letters, digits, '_' and '-'.")

    def name_of(label: str) -> str:
        # A name that is not UTF-8 must still be text in id_source.
        return f"{warehouse}_{os.fsencode(label).decode(errors='backslashreplace')}"

    def is_kept(name: str) -> bool:
        return name in state.files and store.is_reusable(state.files[name].steps[0].job or "")

    tasks, found, no_options = [], list[tuple[str, File]](), dict[str, str]()
    for path in dict.fromkeys(paths):
        if not os.path.isfile(path):
            problem = f"{path} is not a plain file" if os.path.exists(path) else f"There is no file {path}"
            raise InputError(f"{problem}. Nothing was registered.")
        name, size = name_of(os.path.basename(path)), os.path.getsize(path)
        if is_kept(name) and state.files[name].size == size and state.files[name].digest == hash_file(path):
            found.append((path, state.files[name]))
        else:
            tasks.append(Task(name=os.path.basename(path), size=size, entry={"path": path}, options=no_options))
    refused = []
    for task, step in run_tasks(build_many, "register", tasks):
        refused += [] if step.ok else [step.message]
        for label, member in step.facts.get("members", ()):
            job = str(step.job)
            digest, size = store.record(job).files[member], os.path.getsize(f"{store.job_path(job)}/{member}")
            file = File(name=name_of(label), digest=digest, size=size, member=member, steps=[Step(job=job)])
            found.append((task.entry["path"], file))
    firsts: dict[str, tuple[str, File]] = {}
    disputed = set()
    for path, file in found:
        first_path, first = firsts.setdefault(file.name, (path, file))
        if first.digest != file.digest:
            disputed.add(file.name)
            refused.append(
                f"{first_path} and {path} both give {file.name}, with different content, so it was left out. "
                "Rename one, or give it another warehouse."
            )
    verdicts = {}
    for name in sorted(firsts.keys() - disputed):
        file = firsts[name][1]
        if is_kept(name) and state.files[name].digest == file.digest:
            verdicts[name] = "unchanged"
        else:
            verdicts[name], state.files[name] = "replaced" if name in state.files else "new", file
    return Registered(verdicts, refused)
