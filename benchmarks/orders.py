"""Seeded files of orders, in shapes unlike the taxi file that the code was tuned on.

Each has the columns `id`, `shop`, `amount` and `note`, so that the same work can be asked of all.
"""

import gzip
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.dice import Dice, rounded, whole

Columns = dict[str, pa.Array]

# One note in 200 ends in this.
NEEDLE = "URGENT"

_LATIN = ("abcdefghijklmnopqrstuvwxyz",)
_OTHER_SCRIPTS = tuple("".join(map(chr, range(first, first + 24))) for first in (0x3B1, 0x430, 0x5D0, 0x3041, 0x4E2D))


@dataclass(frozen=True)
class Shape:
    name: str
    columns: Callable[[Dice], Columns]
    # Rows for each row of the taxi file, chosen to give about 100 MB.
    share: float
    suffix: str = ".csv"

    def tables(self, rows: int, *, seed: int = 1) -> Iterator[pa.Table]:
        seeds, step = random.Random(seed), max(round(250_000 * self.share), 1000)
        for start in range(0, rows, step):
            stop = min(start + step, rows)
            yield pa.table({"id": pa.arange(start, stop), **self.columns(Dice(seeds, stop - start))})

    def write(self, folder: Path, rows: int, *, seed: int = 1) -> Path:
        path = folder / f"orders{self.suffix}"
        with gzip.open(path, "wb", compresslevel=3) if path.suffix == ".gz" else open(path, "wb") as file:
            for number, table in enumerate(self.tables(rows, seed=seed)):
                quoting = "needed" if self.columns is _long_text else "none"
                options = pyarrow.csv.WriteOptions(
                    include_header=not number, quoting_style=quoting, quoting_header="none"
                )
                pyarrow.csv.write_csv(table, file, options)
        return path


@cache
def _vocabulary(alphabets: tuple[str, ...]) -> list[str]:
    dice = random.Random(0)
    return ["".join(dice.choices(dice.choice(alphabets), k=dice.randint(3, 9))) for _ in range(5000)]


def _words(dice: Dice, count: int, alphabets: tuple[str, ...] = _LATIN) -> pa.Array:
    return pc.binary_join_element_wise(*(dice.choice(_vocabulary(alphabets)) for _ in range(count)), " ")


def _shared(dice: Dice, note: pa.Array, alphabets: tuple[str, ...] = _LATIN) -> Columns:
    return {
        "shop": dice.choice(_vocabulary(alphabets)[:300]),
        "amount": rounded(dice.exponential(80), 2),
        "note": pc.binary_join_element_wise(note, dice.choice(["", f" {NEEDLE}"], [199, 1]), ""),
    }


def _plain(dice: Dice) -> Columns:
    return {
        **_shared(dice, _words(dice, 2)),
        "placed": whole(dice.uniform(1.6e9, 1.7e9)).cast(pa.timestamp("s")),
        "quantity": dice.choice([None, *range(1, 20)]),
        "state": dice.choice(["new", "paid", "sent", "returned"], [2, 5, 12, 1]),
    }


def _wide(dice: Dice) -> Columns:
    kinds: list[Callable[[], pa.Array]] = [
        lambda: whole(dice.uniform(0, 1000)),
        lambda: rounded(dice.around(0, 50), 2),
        lambda: dice.choice(["agree", "disagree", "unsure", None]),
        lambda: dice.choice([None, 1, 2, 3, 4, 5]),
    ]
    return _shared(dice, _words(dice, 2)) | {f"q{number}": kinds[number % 4]() for number in range(496)}


def _long_text(dice: Dice) -> Columns:
    pieces = [piece for _ in range(12) for piece in (_words(dice, 24), dice.choice([", ", ".\n", ' "so" ']))]
    return _shared(dice, pc.binary_join_element_wise(*pieces, "end", ""))


def _non_latin(dice: Dice) -> Columns:
    return {**_shared(dice, _words(dice, 4, _OTHER_SCRIPTS), _OTHER_SCRIPTS), "客户": _words(dice, 2, _OTHER_SCRIPTS)}


PLAIN = Shape("plain", _plain, 0.8)
SHAPES = (
    Shape("1,000 rows", _plain, 0.0005),
    Shape("500 columns", _wide, 0.025),
    Shape("long quoted text", _long_text, 0.025),
    Shape("non-Latin text", _non_latin, 0.4),
    Shape("gzip", _plain, 0.8, ".csv.gz"),
)
