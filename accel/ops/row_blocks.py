from collections.abc import Collection

from accel.datasets.rows import Piece as Piece  # MOVED
from accel.datasets.rows import StoredRows
from accel.ops.workbench import Workbench as Workbench  # MOVED


def pieces_of(source: StoredRows, needed: Collection[str]) -> list[Piece]:  # OLD: use source.pieces(needed)
    return list(source.pieces(needed))
