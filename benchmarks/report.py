"""Results, and their Markdown tables."""

from collections.abc import Sequence
from dataclasses import dataclass

MISSED = "MISSED"


@dataclass(frozen=True)
class Timing:
    """`floor` and `goal` are how many times faster than the peer we must be, and want to be."""

    work: str
    peer_name: str
    ours: float
    peer: float
    floor: float
    goal: float

    @property
    def verdict(self) -> str:
        ratio = self.peer / self.ours
        return "goal" if ratio >= self.goal else "floor" if ratio >= self.floor else MISSED

    def cells(self) -> dict[str, str]:
        return {
            "Work": self.work,
            "Against": self.peer_name,
            "Accel": f"{self.ours:.3f} s",
            "Peer": f"{self.peer:.3f} s",
            "Ratio": f"{self.peer / self.ours:.2f}x",
            "Floor": f"{self.floor:g}x",
            "Goal": f"{self.goal:g}x",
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


def markdown_table(results: Sequence[Timing | Size]) -> str:
    names = list(results[0].cells())
    rows = [names, ["---"] * len(names), *(result.cells().values() for result in results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
