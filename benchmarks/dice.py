"""Seeded columns of random values."""

import random
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc


class Dice:
    def __init__(self, seeds: random.Random, rows: int) -> None:
        self._seeds = seeds
        self._rows = rows

    def uniform(self, low: float, high: float) -> pa.Array:
        unit = pc.random(self._rows, initializer=self._seeds.getrandbits(32))
        return pc.add(pc.multiply(unit, high - low), low)

    def around(self, middle: float, reach: float) -> pa.Array:
        return pc.add(self.uniform(middle - reach, middle), self.uniform(0, reach))

    def exponential(self, mean: float) -> pa.Array:
        return pc.multiply(pc.ln(self.uniform(1, 0)), -mean)

    def choice(self, values: Sequence[object], weights: Sequence[int] | None = None) -> pa.Array:
        weights = weights or [1] * len(values)
        pool = [value for value, weight in zip(values, weights, strict=True) for _ in range(weight)]
        return pa.array(pool).take(whole(self.uniform(0, len(pool))))


def whole(values: pa.Array) -> pa.Array:
    return pc.floor(values).cast(pa.int64())


def rounded(values: pa.Array, digits: int) -> pa.Array:
    scale = 10.0**digits
    return pc.divide(pc.round(pc.multiply(values, scale)), scale)
