from collections import Counter, defaultdict
from datetime import datetime

from accelerator import OptionString, status

description = "Takings by a column that the rows are partitioned on, and pieces sold of each item."

datasets = ("source",)
options = {"key": OptionString, "since": datetime}


def analysis(sliceno):
    takings, pieces = defaultdict(float), Counter()
    period = {"when": (options.since, None)} if options.since else None
    rows = datasets.source.iterate_chain(
        sliceno, [options.key, "item", "qty", "gross"], hashlabel=options.key, range=period
    )
    with status("Adding up"):
        for key, item, qty, gross in rows:
            takings[key] += gross
            pieces[item] += qty
    return takings, pieces


def synthesis(analysis_res):
    takings, pieces = analysis_res.merge_auto()
    return {"takings": sorted(takings.items()), "pieces": sorted(pieces.items())}
