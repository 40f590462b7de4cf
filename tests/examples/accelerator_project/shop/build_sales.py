from datetime import datetime

from accelerator.error import JobError

description = "Import the new days, and report on all of them."

DAYS = {"2024-03-04": "monday.csv", "2024-03-05": "tuesday.csv", "2024-03-06": "wednesday.csv"}
TYPES = {
    "when": "datetime:%Y-%m-%d %H:%M:%S",
    "shop": "unicode:utf-8",
    "item": "unicode:utf-8",
    "qty": "int32_10",
    "net": "float64",
}


def import_days(urd):
    for day, filename in DAYS.items():
        if day <= urd.peek_latest("sales").timestamp:
            continue
        urd.begin("sales", day, caption=filename)
        before = urd.latest("sales").joblist
        job = urd.build("csvimport", filename=filename, previous=before.get("csvimport"))
        job = urd.build(
            "dataset_type", source=job, column2type=TYPES, filter_bad=True, previous=before.get("dataset_type")
        )
        urd.build("dataset_hashpart", source=job, hashlabel="shop", previous=before.get("dataset_hashpart"))
        urd.finish("sales")


def add_tax(urd):
    for day in urd.since("sales", urd.peek_latest("gross").timestamp):
        urd.begin("gross", day)
        source = urd.get("sales", day).joblist["dataset_hashpart"]
        urd.build("gross", source=source, previous=urd.latest("gross").joblist.get("gross"))
        urd.finish("gross")


def answer(name, value):
    print("answer", name, value)


def exported(urd, source, **options):
    with urd.build("csvexport", source=source, **options).open("result.csv") as file:
        return file.read().splitlines()


def main(urd):
    import_days(urd)
    add_tax(urd)
    sales = urd.peek_latest("gross").joblist["gross"].dataset()
    answer("days", urd.since("gross", 0))
    answer("chain", [link.shape for link in sales.chain()])
    answer("columns", sorted((name, column.type) for name, column in sales.columns.items()))
    answer("bounds", (sales.chain().min("when"), sales.chain().max("gross"), sales.hashlabel))
    answer("bad", list(urd.peek_first("sales").joblist["dataset_type"].dataset("bad").iterate(None, "qty")) != [])

    totals = urd.build("totals", source=sales, key="shop")
    answer("totals", totals.load())
    answer("since", urd.build("totals", source=sales, key="shop", since=datetime(2024, 3, 5, 12)).load())
    try:
        urd.build("totals", source=sales, key="item")
    except JobError as error:
        answer("refused", error.method)

    league = urd.build("league", totals=totals)
    league.link_result("winner.json")
    answer("winner", league.json_load("winner.json").winner)
    answer("league", exported(urd, league, labels=["shop", "takings"]))

    timeline = urd.build("dataset_sort", source=sales, sort_columns=["when"], sort_across_slices=True)
    renamed = urd.build("dataset_rename_columns", source=timeline, rename={"gross": "paid", "net": None})
    answer("timeline", exported(urd, renamed, labels=["when", "qty", "paid"], separator=";"))
    flat = urd.build("dataset_concat", source=sales)
    answer("same rows", len({urd.build("dataset_checksum", source=job).load().sum for job in (flat, timeline)}) == 1)
    items = urd.build("dataset_fanout", source=sales, column="item")
    answer("items", sorted((item.name, sorted(item.iterate(None, "qty"))) for item in items.datasets))
