"""Which edits to a script change the calls that built an entry."""

import textwrap

import pytest

from accel.base.callers import Caller
from accel.base.project import load_project
from accel.cache.script_calls import Scripts
from accel.urd.lists import Entry
from accel.urd.timestamps import Timestamp

DAILY = """
    import os
    from contextlib import contextmanager
    from pathlib import Path

    from shop import rules
    from .shared import cleaned

    description = 'Loads the days.'
    TITLE = 'Sales'
    TYPES = {'qty': 'int64'}
    DAYS = {'2024-03-04': 'monday.csv', '2024-03-05': 'tuesday.csv'}
    RATES = {'2024-02': 1.1, '2024-03': 1.2}
    FIXES = {'2024-01-01': 'a'}

    def load(urd, day, filename, rates, least=10):
        urd.begin('sales', day, caption=TITLE)
        before = urd.latest('sales').joblist
        options = {'types': TYPES}
        options['separator'] = ';'
        job = urd.build('csvimport', filename=filename, previous=before.get('csvimport'), **options)
        print('imported', job)
        job = cleaned(urd, job, least)
        if rules.WANTED:
            urd.build('price', source=job, rates=rates, rate=RATES[day[:7]], fix=FIXES.get(day))
        urd.finish('sales')

    def main(urd):
        os.environ['MODE'] = 'strict'
        rates = urd.build('csvimport', filename='rates.csv')
        for day, filename in DAYS.items():
            if urd.peek('sales', day):
                continue
            load(urd, day, filename, rates)
        for day in urd.since('sales', urd.peek_latest('gross').timestamp):
            urd.begin('gross', day)
            urd.build('gross', source=urd.get('sales', day).joblist[-1], vat=25)
            urd.finish('gross')
        job = urd.build('report', top=5)
"""
SHARED = "def cleaned(urd, job, least):\n    return urd.build('map', source=job, where=f'qty > {least}')\nOTHER = 1\n"
RULES = "WANTED = True\nUNUSED = 1\n"

WRAPPED = """
    from contextlib import contextmanager

    @contextmanager
    def entry(urd, name, day):
        urd.begin(name, day)
        yield urd.latest(name).joblist
        urd.finish(name)

    def main(urd):
        for shop in ['north']:
            for day in ['2024-03-04']:
                with entry(urd, 'sales', day) as before:
                    urd.build_many([('sum', {'n': n, 'shop': shop}) for n in (1, 2)])
                with entry(urd, f'gross/{shop}', day):
                    urd.build('gross', vat=25)
"""
CLASSES = """
    class Loader:
        def __init__(self, urd, vat):
            self.urd, self.vat = urd, vat
        def step(self, day):
            return self.urd.build('gross', day=day, vat=self.vat, previous=self.last)
        def run(self, days):
            self.last = None
            for day in days:
                self.urd.begin('sales')
                self.last = self.step(day)
                self.urd.finish('sales', day)
        def report(self):
            self.urd.build('report', top=5)

    def main(urd):
        (loader := Loader(urd, 25)).run(['2024-03-04'])
        loader.report()
"""
BY_HAND = """
    DAY, FILE = '2024-03-04', 'monday.csv'
    def load(urd):
        urd.begin('sales', DAY)
        urd.build('csvimport', filename=FILE, skip_lines=1)
        urd.finish('sales')
    def report(urd):
        urd.build('report', top=5)
    def main(urd):
        for step in {'all': [load, report]}['all']:
            step(urd)
"""
PAIRED = """
    def main(urd):
        for day, name in zip(['2024-03-04', '2024-03-05'], ['a.csv', 'b.csv']):
            urd.begin('sales', day)
            urd.build('csvimport', filename=name)
            urd.finish('sales')
"""
BY_NAME = """
    from shop import rules
    class Steps:
        def load(self, urd):
            urd.begin('sales', '2024-03-04')
            getattr(urd, 'build')('price', wanted=getattr(rules, 'WANTED'), vat=25)
            urd.finish('sales')
        def report(self, urd):
            urd.build('report', top=5)
    def main(urd):
        for name in urd.flags:
            getattr(Steps(), name)(urd)
"""
WHOLE_MODULE = BY_NAME.replace("getattr(rules, 'WANTED')", "vars(rules)")


def with_setting(before, value):
    call = f"urd.begin('sales', '2024-03-04'); urd.build('price', k={value}); urd.finish('sales')"
    return f"{before}\ndef main(urd): {call}"


FIELDS = "@dataclass\nclass C:\n    k: int = 1\n    title: str = 'Sales'\n    def get(self): return self.k"
SETTINGS = "S = {'k': 111, 'more': [], 'title': 'Sales'}"
WAYS_IN = [
    (FIELDS, "C(111).get()"),
    (FIELDS, "C(k=111).k"),
    (FIELDS, "C(**{'k': 111}).k"),
    (FIELDS + "\n    def __post_init__(self): self.k *= 111", "asdict(C())"),
    ("class C:\n    K = 1\n    @classmethod\n    def get(cls): return cls.K\nclass D(C): K = 111", "D.get()"),
    (
        "class C:\n    def __init__(self): self.k = 111\nclass D(C):\n    def __init__(self): super().__init__()",
        "D().k",
    ),
    ("class C:\n    def __call__(self): return 111", "C()()"),
    (FIELDS + "\nsetattr(c := C(), 'k', 111)", "c.k"),
    (
        "def get():\n    k = 1\n    def change():\n        nonlocal k\n        k = 111\n    change()\n    return k",
        "get()",
    ),
    ("", "1); reduce(lambda job, n: urd.build('add', n=n, previous=job), [111], None"),
    (SETTINGS, "S['k']"),
    ("S = {'more': []}\nmore = S['more']\nmore.append(1)\nmore.append(111)", "S"),
    ("S = {'k': 1, **{'k': 111}}", "S['k']"),
]

CASES = [
    *((with_setting(*way), True, "111", "222") for way in WAYS_IN),
    (with_setting(SETTINGS, "[S['k'], S.get('more')]"), False, "Sales", "Takings"),
    (with_setting(FIELDS, "C(k=2).k"), False, "Sales", "Takings"),
    (BY_NAME, True, "vat=25", "vat=12"),
    (BY_NAME, True, "WANTED = True", "WANTED = False"),
    (BY_NAME, False, "UNUSED = 1", "UNUSED = 2"),
    (BY_NAME, False, "top=5", "top=6"),
    (WHOLE_MODULE, True, "UNUSED = 1", "UNUSED = 2"),
    (WHOLE_MODULE.replace("vars(rules)", "rules.__dict__"), True, "WANTED = True", "WANTED = 2"),
    (PAIRED, True, "a.csv", "c.csv"),
    (PAIRED, False, "05'], ['a.csv', 'b.csv'", "05', '2024-03-06'], ['a.csv', 'c.csv', 'd.csv'"),
    (DAILY, True, "'qty': 'int64'", "'qty': 'float64'"),
    (DAILY, True, "monday.csv", "monday_fixed.csv"),
    (DAILY, True, "1.2}", "1.3}"),
    (DAILY, True, "'2024-01-01': 'a'", "'2024-03-04': 'a'"),
    (DAILY, True, "strict", "lax"),
    (DAILY, True, "least=10", "least=11"),
    (DAILY, True, "filename, rates)\n", "filename, rates, 3)\n"),
    (DAILY, True, "= ';'", "= ','"),
    (DAILY, True, "print('imported', job)", "urd.build('count', source=job)"),
    (DAILY, True, "job = cleaned(urd, job, least)", "pass"),
    (DAILY, True, "rates.csv", "rates2.csv"),
    (DAILY, True, "qty > ", "qty >= "),
    (DAILY, True, "WANTED = True", "WANTED = False"),
    (DAILY, False, "'tuesday.csv'", "'tuesday2.csv', '2024-03-06': 'wednesday.csv'"),
    (DAILY, False, "'2024-03-04': 'monday.csv', ", ""),
    (DAILY, False, "1.1, ", "1.0, '2024-04': 1.4, "),
    (DAILY, False, "'2024-01-01': 'a'", "'2024-01-01': 'a', '2024-03-05': 'b'"),
    (DAILY, False, "vat=25", "vat=12"),
    (DAILY, False, "top=5", "top=6"),
    (DAILY, False, "'Sales'", "'Takings'"),
    (DAILY, False, "Loads the days.", "Loads."),
    (DAILY, False, "print('imported', job)", "urd.warn(job.link_result()); os.remove(filename)  # done"),
    (DAILY, False, "print('imported', job)", "if not job.load(): raise ValueError(day)"),
    (DAILY, False, "print('imported', job)", "if not job.load(): urd.abort(); return"),
    (DAILY, False, "if urd.peek('sales', day):", "if day <= urd.peek_latest('sales').timestamp:"),
    (DAILY, False, "before", "earlier"),
    (DAILY, False, "load(", "load_day("),
    (DAILY, False, "{'types': TYPES}", "{'types': {'qty': 'int64'}}"),
    (DAILY, False, "source=job, rates=rates,", "rates=rates, concurrency=1, source=job,"),
    (DAILY, False, "OTHER = 1", "OTHER = 2"),
    (DAILY, False, "UNUSED = 1", "UNUSED = 2"),
    (WRAPPED, True, "(1, 2)", "(1, 2, 3)"),
    (WRAPPED, True, "'sum'", "'mean'"),
    (WRAPPED, False, "vat=25", "vat=12"),
    (WRAPPED, False, "['2024-03-04']", "['2024-03-05']"),
    (CLASSES, True, "urd, 25", "urd, 12"),
    (CLASSES, True, "'gross'", "'net'"),
    (CLASSES, False, "top=5", "top=6"),
    (CLASSES, False, "['2024-03-04']", "['2024-03-04', '2024-03-05']"),
    (BY_HAND, True, "skip_lines=1", "skip_lines=2"),
    (BY_HAND, True, "monday", "tuesday"),
    (BY_HAND, False, "04', 'monday", "05', 'tuesday"),
    (BY_HAND, False, "top=5", "top=6"),
]


@pytest.mark.parametrize(("script", "counts", "old", "new"), CASES, ids=[case[3] or "removed" for case in CASES])
def test_only_an_edit_that_reaches_the_calls_counts(tmp_path, script, counts, old, new):
    files = {"builds/build.py": textwrap.dedent(script), "builds/shared.py": SHARED, "shop/rules.py": RULES}
    (tmp_path / "accel.toml").touch()
    entry = Entry("sales", Timestamp("2024-03-04"), [], "", {}, "builds.build")

    def scripts(edit):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(edit(text))
        return Scripts(load_project(str(tmp_path)))

    (kept,) = scripts(str).calls(entry.script, entry, secret=False)
    assert old in "".join(files.values())
    edited = scripts(lambda text: text.replace(old, new))
    assert bool(edited.have_changed(entry.script, entry, [kept])) == counts


@pytest.mark.parametrize("secret", [False, True])
def test_a_script_that_cannot_be_followed_counts_whole(tmp_path, secret):
    (tmp_path / "accel.toml").touch()
    path, entry = tmp_path / "build.py", Entry("sales", Timestamp(1), [], "", {}, "build")
    path.write_text(text := "def main(urd): eval('urd').begin('sales', 1); urd.build('value', n=1)")
    project = load_project(str(tmp_path))
    kept = Scripts(project).calls("build", entry, [Caller("build", "main", str(path), 1)], secret=secret)
    for edited, counts in (text + "  # a comment", False), (text.replace("n=1", "n=2"), True):
        path.write_text(edited)
        assert bool(Scripts(project).have_changed("build", entry, kept)) == counts
