"""Results, and their Markdown tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MISSED = "MISSED"


@dataclass(frozen=True)
class Timing:
    """`floor` and `goal` are how many times faster than the peer we must be, and want to be. 0 is none.

    Timings that name their `input` are shown in a grid, with a column for each input.
    """

    work: str
    peer_name: str
    ours: float
    peer: float
    floor: float = 0
    goal: float = 0
    input: str = ""

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    @property
    def verdict(self) -> str:
        if self.ratio < self.floor:
            return MISSED
        return "goal" if 0 < self.goal <= self.ratio else "floor" if self.floor else ""

    def cells(self) -> dict[str, str]:
        return {
            "Work": self.work,
            "Against": self.peer_name,
            "Accel": f"{self.ours:.3f} s",
            "Peer": f"{self.peer:.3f} s",
            "Ratio": f"{self.ratio:.2f}x",
            "Floor": f"{self.floor:.3g}x" if self.floor else "",
            "Goal": f"{self.goal:.3g}x" if self.goal else "",
            "Met": self.verdict,
        }


@dataclass(frozen=True)
class Size:
    what: str
    ours: int
    peer: int | None
    limit: float

    @property
    def verdict(self) -> str:
        return "yes" if self.ours <= self.limit else MISSED

    def cells(self) -> dict[str, str]:
        sizes = {"Accel": self.ours, "Peer": self.peer, "Limit": self.limit}
        shown = {name: "" if size is None else f"{size / 1e6:.1f} MB" for name, size in sizes.items()}
        return {"Size": self.what, **shown, "Met": self.verdict}


def markdown_tables(timings: Sequence[Timing], sizes: Sequence[Size]) -> list[str]:
    tables = (
        [timing.cells() for timing in timings if not timing.input],
        _grid(timing for timing in timings if timing.input),
        [size.cells() for size in sizes],
    )
    return [_markdown(rows) for rows in tables if rows]


def _grid(timings: Iterable[Timing]) -> list[dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for timing in timings:
        cell = f"{timing.ours:.2f} s, {timing.ratio:.2f}x {timing.peer_name}"
        cell += f", {MISSED} {timing.floor:.3g}x" if timing.verdict == MISSED else ""
        rows.setdefault(timing.work, {"Work": timing.work})[timing.input] = cell
    return list(rows.values())


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    names = list({name: None for row in rows for name in row})
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
