"""Users' own methods on a typed chain: summing by key and appending a column, by row and by batch."""

from functools import partial

from benchmarks import taxi
from benchmarks.harness import Bench

_LINKS = 3

_MAKE = """
    options = {'link': 0, 'rows': 0}
    datasets = ('previous',)

    def prepare(job):
        writer = job.datasetwriter(previous=datasets.previous)
        for name, kind in ('shop', 'unicode'), ('quantity', 'int64'), ('price', 'float64'):
            writer.add(name, kind)
        return writer

    def analysis(sliceno, slices, prepare_res):
        from random import Random
        draw = Random(options.link * 1000 + sliceno).randrange
        shops = ['shop %d' % number for number in range(250)]
        for _ in range(options.rows // slices):
            prepare_res.write(shops[draw(250)], draw(1, 10), draw(40_000) / 4)
"""
_TRIPS = """text = urd.build('csvimport', filename='{folder}/trips-%d.csv' % link, previous=text)
                source = urd.build(
                    'dataset_type', source=text, previous=source,
                    rename={{'Payment_Type': 'shop', 'Total_Amt': 'price'}},
                    column2type={{'shop': 'unicode:utf-8', 'price': 'float64'}},
                )"""
_SUM = """
    from collections import Counter, defaultdict
    options = {'round': 0}
    datasets = ('source',)

    def analysis(sliceno):
        totals = defaultdict(float)
        %s
        return Counter(totals)

    def synthesis(analysis_res):
        return sorted(analysis_res.merge_auto().items())
"""
_SUM_ROWS = """for shop, price in datasets.source.iterate_chain(sliceno, ('shop', 'price')):
            totals[shop] += price"""
_SUM_BATCHES = """import pyarrow as pa
        for batch in datasets.source.batches(sliceno, ('shop', 'price'), chain=True):
            sums = pa.table(batch).group_by('shop', use_threads=False).aggregate([('price', 'sum')])
            for shop, price in zip(sums['shop'].to_pylist(), sums['price_sum'].to_pylist()):
                totals[shop] += price"""
_SUM_DICTIONARIES = _SUM_BATCHES.replace("chain=True", "chain=True, dictionaries=True")
_SUM_CODES = """import numpy as np
        for batch in datasets.source.batches(sliceno, ('shop', 'price'), chain=True, dictionaries=True):
            sums = np.bincount(batch['shop'].indices, weights=batch['price'])
            for shop, price in zip(batch['shop'].dictionary.to_pylist(), sums.tolist()):
                totals[shop] += price"""
_APPEND = """
    options = {'round': 0}
    datasets = ('source',)

    def prepare(job):
        writers, previous = [], None
        for link in datasets.source.chain():
            name = 'default' if link == datasets.source else str(len(writers))
            previous = job.datasetwriter(columns={'total': 'float64'}, parent=link, previous=previous, name=name)
            writers.append((link, previous))
        return writers

    def analysis(sliceno, prepare_res):
        # Each round writes new values, so that no part is in the store already.
        fee = float(options.round)
        for link, writer in prepare_res:
            %s
"""
_APPEND_ROWS = """write = writer.write
            for quantity, price in link.iterate(sliceno, ('quantity', 'price')):
                write(quantity * price + fee)"""
_APPEND_BATCHES = """import pyarrow.compute as pc
            for batch in link.batches(sliceno, ('quantity', 'price')):
                writer.write_batch({'total': pc.add(pc.multiply(batch['quantity'], batch['price']), fee)})"""
# Floats are added in another order on each side.
_SUM_ANSWER = "[(key, round(total)) for key, total in job.load()]"
_APPEND_ANSWER = "job.dataset().chain().lines(), job.dataset().chain().max('total')"


def measure(bench: Bench) -> None:
    bench.write("a_make.py", _MAKE)
    for link in range(_LINKS):
        taxi.write_trips(bench.folder / f"trips-{link}.csv", rows=bench.rows, seed=link)
    trips = _TRIPS.format(folder=bench.folder)
    made = f"source = urd.build('make', link=link, rows={bench.rows}, previous=source)"
    sums = [
        ("by row", _SUM_ROWS, 1.2, 2),
        ("by batch, with group_by", _SUM_BATCHES, 2.5, 10),
        ("by batch, with group_by on dictionaries", _SUM_DICTIONARIES, 0, 10),
        ("by batch, with numpy on dictionaries", _SUM_CODES, 0, 10),
    ]
    cases = [
        *(
            (f"Sum by {key}, {way}", add_link, _SUM, ours, _SUM_ROWS, floor, goal)
            for key, add_link in (("payment type", trips), ("one of 250 shops", made))
            for way, ours, floor, goal in sums
        ),
        ("Append a column, by row", made, _APPEND, _APPEND_ROWS, _APPEND_ROWS, 1, 2),
        ("The same, by batch on our side", made, _APPEND, _APPEND_BATCHES, _APPEND_ROWS, 4, 10),
    ]
    for number, (work, add_link, method, ours, peers, floor, goal) in enumerate(cases):
        bench.accel.write(f"a_work{number}.py", method % ours)
        bench.accelerator.write(f"a_work{number}.py", method % peers)
        answer = _SUM_ANSWER if method == _SUM else _APPEND_ANSWER
        prepare = partial(_ask_for_a_new_job, bench, number, add_link, answer)
        bench.compare(work, *bench.both("run", "work"), floor=floor, goal=goal, prepare=prepare)


def _ask_for_a_new_job(bench: Bench, case: int, add_link: str, answer: str, round_number: int) -> None:
    script = f"""
        def main(urd):
            text = source = None
            for link in range({_LINKS}):
                {add_link}
            job = urd.build('work{case}', source=source, round={case * 1000 + round_number})
            print('answer', {answer})
    """
    bench.write("build_work.py", script)
