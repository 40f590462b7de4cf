"""Pieces of a dataset: columns over some of its rows. They are cut and joined without reading any."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from accel.datasets.manifest import Column

Piece = Sequence[Column]


def rows_in(piece: Piece) -> int:
    return piece[0].rows if piece else 0


def cut(piece: Piece, sizes: Sequence[int]) -> list[Piece] | None:
    """Consecutive pieces with so many rows each, or None if that would cut through a part."""
    edges = list(accumulate(sizes, initial=0))
    pieces: list[list[Column]] = [[] for _ in sizes]
    for column in piece:
        runs_before = {row: count for count, row in enumerate(accumulate((run.rows for run in column.runs), initial=0))}
        if not all(edge in runs_before for edge in edges):
            return None
        for target, (start, stop) in zip(pieces, pairwise(edges), strict=True):
            runs = column.runs[runs_before[start] : runs_before[stop]]
            target.append(replace(column, runs=runs, none_support=any(run.nulls for run in runs)))
    return list(pieces)


def stacked(pieces: Sequence[Piece], like: Piece) -> Piece:
    """The pieces end to end. They have the columns of `like`, in its order."""
    return [
        replace(column, runs=[run for piece in pieces for run in piece[index].runs])
        for index, column in enumerate(like)
    ]
