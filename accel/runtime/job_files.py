"""The files that a running job writes: which are registered, and which are temporary."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from accel.base.errors import UserError
from accel.store.record import RESERVED_PREFIX


@dataclass
class JobFiles:
    path: str
    registered: set[str] = field(default_factory=set)
    temporary: set[str] = field(default_factory=set)

    def relative(self, filename: str | os.PathLike[str]) -> str:
        parent, base = os.path.split(os.path.normpath(os.path.join(self.path, filename)))
        name = os.path.relpath(os.path.join(os.path.realpath(parent), base), os.path.realpath(self.path))
        if name.split("/")[0] == ".." or name.startswith(RESERVED_PREFIX):
            raise UserError(f"{filename} is not a name that a job's own file can have.")
        return name

    @contextmanager
    def writing(self, filename: str, mode: str, *, temp: bool | None, **text_options: Any) -> Iterator[IO[Any]]:
        """The file takes its name only if the block succeeds."""
        name = self.relative(filename)
        target = os.path.join(self.path, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if "x" in mode and os.path.exists(target):
            raise FileExistsError(target)
        partial = f"{target}.{os.urandom(4).hex()}.partial" if set(mode) & set("wx") else target
        try:
            with open(partial, mode, **text_options) as file:
                yield file
            os.rename(partial, target)
        except BaseException:
            if partial != target:
                with suppress(FileNotFoundError):
                    os.unlink(partial)
            raise
        self.temporary.discard(name)
        (self.temporary if temp else self.registered).add(name)

    def register(self, filename: str | os.PathLike[str]) -> None:
        name = self.relative(filename)
        if not os.path.isfile(os.path.join(self.path, name)):
            raise UserError(f"Cannot register {filename}: the job has no such file.")
        self.temporary.discard(name)
        self.registered.add(name)

    def register_matching(self, pattern: str) -> set[str]:
        import glob

        found = glob.glob(pattern, root_dir=self.path, recursive=True)
        names = {name for name in found if os.path.isfile(os.path.join(self.path, name))} - self.temporary
        self.registered |= names
        return names

    def handover(self) -> list[list[str]]:
        """What a slice's process passes back to `take_over`."""
        return [list(self.registered), list(self.temporary)]

    def take_over(self, handover: Sequence[Sequence[str]]) -> None:
        self.registered.update(handover[0])
        self.temporary.update(handover[1])

    def remove_temporary(self) -> None:
        for name in self.temporary:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self.path, name))

    def final_names(self, existing: Iterable[str], result: str) -> list[str]:
        """A job that registered nothing has its top-level files registered for it."""
        if self.registered - {result}:
            return sorted((self.registered | {result}).intersection(existing))
        return sorted(name for name in existing if "/" not in name)
