"""Random changes to a project: each build must equal a clean one, and run only what it has not seen before.

ACCEL_TEST_SEEDS=50 makes it a long run. test_never_stale_intake.py does the same for intake's rules.
"""

import os
import random
import shutil
from dataclasses import dataclass, field

import pytest
from seeds import IS_LONG_RUN, SEEDS

CHANGES = ["file", "order", "rate", "spelling", "least", "title", "slices", "comment", "gc", "note", "notes", "stray"]
CHANGES += ["file", "file", "order"] if IS_LONG_RUN else []
# The first build, and one after each kind of change.
ROUNDS = 40 if IS_LONG_RUN else 1 + len(CHANGES)
ROUNDS_BETWEEN_CLEAN_BUILDS = 8 if IS_LONG_RUN else ROUNDS

METHODS = {
    "price": """
        from .tax import gross
        datasets = ('source', 'previous')
        def prepare(job):
            return job.datasetwriter(columns={'gross': 'int64'}, parent=datasets.source, previous=datasets.previous)
        def analysis(sliceno, prepare_res):
            for net in datasets.source.iterate(sliceno, 'net'):
                prepare_res.write(gross(int(net)))
    """,
    "totals": """
        from collections import Counter
        options = {'least': 0}
        datasets = ('source',)
        def analysis(sliceno):
            totals = Counter()
            for shop, gross in datasets.source.iterate_chain(sliceno, ['shop', 'gross']):
                totals[shop] += gross * (gross >= options.least)
            return totals
        def synthesis(analysis_res):
            return repr(sorted(analysis_res.merge_auto().items()))
    """,
    "title": "def synthesis(job): return open(job.input_directory + '/title.txt').read()",
    "report": """
        from accel import subjobs
        jobs = ('totals',)
        def synthesis(): return subjobs.build('title').load() + jobs.totals.load()
    """,
    "size": """
        options = {'filename': str}
        jobs = ('previous',)
        def synthesis(job): return len(job.open_input(options.filename).readlines()) - 1
    """,
    "sizes": "jobs = ('source',)\ndef synthesis(): return [job.load() for job in jobs.source.chain()]",
    "native": """
        import pyarrow.csv
        options = {'stem': ''}
        def synthesis(job):
            return sum(pyarrow.csv.read_csv(f'{job.input_directory}/{options.stem}.csv')['net'].to_pylist())
    """,
    "shell": """
        import os, subprocess
        def synthesis(): return subprocess.getoutput(f'sh {os.path.dirname(__file__)}/notes.sh')
    """,
    "numbers": "def analysis(sliceno): return sliceno\ndef synthesis(analysis_res): return list(analysis_res)",
}

SCRIPT = """
    imported = priced = size = None
    for name in {order}:
        imported = urd.build('csvimport', filename=name, previous=imported)
        priced = urd.build('price', source=imported, previous=priced)
        size = urd.build('size', filename=name, previous=size)
    print(list(priced.dataset().iterate_chain(None)))
    print(urd.build('report', totals=urd.build('totals', source=priced, least={least})).load())
    print(urd.build('sizes', source=size).load())
    print(urd.build('numbers').load())
    print(urd.build('native', stem='a').load(), urd.build('shell').load())
"""


@dataclass
class World:
    """All that a build depends on. Values are few, so that earlier states come back."""

    chance: random.Random
    files: dict = field(default_factory=dict)
    order: list = field(default_factory=lambda: ["a.csv", "b.csv", "c.csv"])
    rate: int = 1
    spelling: str = "{}"
    least: int = 0
    title: str = "A"
    slices: int = 2
    comment: int = 0
    note: int = 0
    notes: int = 1
    stray: int = 0

    def __post_init__(self):
        self.files = {name: self.some_rows() for name in ("a.csv", "b.csv", "c.csv")}

    def some_rows(self):
        return tuple((self.chance.choice("xy"), self.chance.randint(1, 3)) for _ in range(self.chance.randint(1, 3)))

    def change(self, what):
        if what == "file":
            self.files[self.chance.choice(self.order)] = self.some_rows()
        elif what == "order":
            self.order = self.chance.sample(sorted(self.files), self.chance.randint(2, 3))
        else:
            values = {"spelling": ["{}", "{} + 0"], "title": "AB"}.get(what, [1, 2, 3])
            setattr(self, what, self.chance.choice([value for value in values if value != getattr(self, what)]))

    def write(self, project):
        """Every file is written anew, and keeps its time, so only content can tell what changed."""
        comment = f"# edit {self.comment}\n"
        texts = {
            "accel.toml": f"slices = {self.slices}\n",
            "input/title.txt": self.title,
            "methods/notes.sh": 'cat "$(dirname "$0")"/../input/notes/*',
            f"input/stray{self.stray}.txt": "",
            **{f"input/notes/{number}": str(self.note) for number in range(self.notes)},
            "rates.py": f"{comment}RATE = {self.spelling.format(self.rate)}\n",
            "methods/tax.py": f"{comment}import rates\ndef gross(net): return net * rates.RATE\n",
            **{f"methods/a_{name}.py": f"{source}\n{comment}" for name, source in METHODS.items()},
        }
        for name, rows in self.files.items():
            texts[f"input/{name}"] = "shop,net\n" + "".join(f"{shop},{net}\n" for shop, net in rows)
        shutil.rmtree(project.root / "input/notes", ignore_errors=True)
        for name, text in texts.items():
            os.utime(project.write(name, text.replace("\n        ", "\n")), (0, 0))
        project.script(SCRIPT.format(order=self.order, least=self.least))

    def expected(self):
        """What the script prints, and for each job its method and all that could affect it."""
        chain, calls = (), []
        for name in self.order:
            chain += ((name, self.files[name]),)
            calls += [("csvimport", chain), ("price", chain, self.rate, self.spelling, self.slices), ("size", chain)]
        rows = [(shop, str(net), net * self.rate) for _, found in chain for shop, net in found]
        shops = sorted({shop for shop, _, _ in rows})
        totals = [(shop, sum(row[2] for row in rows if row[0] == shop and row[2] >= self.least)) for shop in shops]
        sizes = [len(found) for _, found in chain]
        calls += [("totals", chain, self.rate, self.least, self.slices), ("report", repr(totals), self.title)]
        # It is handed jobs, whose ids it may see, so it may follow any change to them.
        calls += [("sizes", chain), ("numbers", self.slices)]
        calls += [("native", self.files["a.csv"]), ("shell", self.note, self.notes)]
        unseen = f"{sum(net for _, net in self.files['a.csv'])} {str(self.note) * self.notes}"
        return [repr(rows), f"{self.title}{totals}", repr(sizes), repr([*range(self.slices)]), unseen], calls


@pytest.mark.parametrize("tracing", ["kernel", "cautious"] if IS_LONG_RUN else ["kernel"])
@pytest.mark.parametrize("seed", SEEDS)
def test_an_incremental_build_equals_a_clean_one_and_runs_nothing_twice(project, make_project, seed, tracing):
    project.environment["ACCEL_TRACING"] = tracing
    chance = random.Random(seed)
    world, clean = World(chance), make_project("clean").furnish()
    changes, seen, history = [], set(), []
    for round_number in range(1, ROUNDS + 1):
        world.write(project)
        printed, calls = world.expected()
        result = project.build()
        assert result.printed == printed, history
        ran = [call for call, (_, verdict, _) in zip(calls, result.lines, strict=True) if verdict == "MAKE"]
        twice = {call[0] for call in seen.intersection(ran)}
        assert twice <= ({"native", "shell"} if tracing == "cautious" else set()), history
        seen.update(calls)

        if round_number % ROUNDS_BETWEEN_CLEAN_BUILDS == 0:
            world.write(clean)
            fresh = clean.build()
            assert contents(project, result) == contents(clean, fresh), history
            clean.ax("server", "stop")
            shutil.rmtree(clean.root)

        changes = changes or chance.sample(CHANGES, len(CHANGES))
        history.append(changes.pop())
        if history[-1] == "gc":
            project.ax("gc", "--delete")
            seen = set(calls)
        else:
            world.change(history[-1])
    project.ax("verify")


def contents(project, result):
    return [project.store.record(job).content for job in result.jobs]
