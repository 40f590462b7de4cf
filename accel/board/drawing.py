"""Placing a lineage on the page: a row for each level, with sources above their users."""

from dataclasses import dataclass
from statistics import fmean

from accel.jobs.lineage import Lineage, Node

_WIDTH, _HEIGHT = 164, 46
_COLUMN, _ROW = _WIDTH + 16, _HEIGHT + 34
_MARGIN = 4


@dataclass(frozen=True)
class Drawing:
    """`corners` has each node's top left, and `paths` the SVG path of each edge."""

    centre: Node
    corners: dict[Node, tuple[float, float]]
    paths: list[str]
    width: float
    height: float
    box: tuple[int, int] = _WIDTH, _HEIGHT


def draw(lineage: Lineage) -> Drawing:
    columns: dict[Node, float] = {}
    # Outwards from the job, each node as near as it can get to the neighbours that already have a place.
    for level in sorted(set(lineage.levels.values()), key=abs):
        wishes = {node: _wish(node, lineage, columns) for node, own in lineage.levels.items() if own == level}
        row = sorted(wishes, key=wishes.__getitem__)
        places: list[float] = []
        for node in row:
            places.append(max(wishes[node], places[-1] + 1) if places else wishes[node])
        shift = fmean(places) - fmean(wishes.values())
        columns |= {node: place - shift for node, place in zip(row, places, strict=True)}
    left, top = min(columns.values()), min(lineage.levels.values())
    corners = {
        node: (round(_MARGIN + (columns[node] - left) * _COLUMN), _MARGIN + (lineage.levels[node] - top) * _ROW)
        for node in sorted(columns, key=lambda node: (lineage.levels[node], columns[node]))
    }
    paths = [_curve(corners[source], corners[user]) for source, user in lineage.edges]
    right, bottom = map(max, zip(*corners.values(), strict=True))
    return Drawing(lineage.centre, dict(corners), paths, right + _WIDTH + _MARGIN, bottom + _HEIGHT + _MARGIN)


def _wish(node: Node, lineage: Lineage, columns: dict[Node, float]) -> float:
    placed = [columns[end] for edge in lineage.edges if node in edge for end in edge if end in columns]
    return fmean(placed or [0])


def _curve(source: tuple[int, int], user: tuple[int, int]) -> str:
    x1, y1, x2, y2 = source[0] + _WIDTH / 2, source[1] + _HEIGHT, user[0] + _WIDTH / 2, user[1] - 2
    # An edge that skips a row bows out, or it would run behind the nodes there.
    bow = _WIDTH * 0.8 if y2 - y1 > _ROW else 0
    return f"M{x1},{y1} C{x1 + bow},{y1 + 24} {x2 + bow},{y2 - 24} {x2},{y2}"
