"""A sample import module. Try it:

ax module register --source modules/sample_etl_module.py
ax module run sample --table stock file=stock.txt
"""

from itertools import islice

from accel import InputError
from accel.loads import ImportModule, Option

details = {
    "name": "Sample ETL Module",
    "slug": "sample",
    "description": "Import a stock count, with one 'COUNT x ITEM' on each line.",
    "etl_type": "import",
    "classname": "StockCount",
    "config": {"bgColor": "#f5c60a", "circleColor": "#f9dd6c"},
    "help": "Write each item on a line of its own, as in '12 x bolt'. The keys shop,item replace earlier counts.",
}


class StockCount(ImportModule):
    parameters = (Option("shop", default="main", help="Where the stock was counted."),)

    def read(self, file):
        with file.open(encoding="utf-8-sig") as lines:
            rows = (self.parse(number, line) for number, line in enumerate(lines, 1) if line.strip())
            while batch := list(islice(rows, 10_000)):
                items, counts = zip(*batch, strict=True)
                yield {"shop": [self.options.shop] * len(batch), "item": items, "count": counts}

    def parse(self, number, line):
        count, _, item = line.partition(" x ")
        try:
            return item.strip(), int(count)
        except ValueError:
            raise InputError(f"Line {number} is {line.strip()!r}. Write it like '12 x bolt'.") from None

    def validate(self, batch):
        for row, count in enumerate(batch["count"].to_pylist()):
            if count < 0:
                yield row, "count", "a count cannot be negative"
