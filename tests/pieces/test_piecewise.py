"""`accel.piecewise`: what runs, what comes out, and what is refused."""

import itertools
import random
import textwrap

import pytest
from seeds import SEEDS

from accel import AccelError

HEAD = "from accel import piecewise\ndatasets = ('source',)\n"
FILES = {"a": "k,v\nx,1\ny,2\n", "b": "k,v\ny,3\nz,4\n", "c": "k,v\nz,5\n"}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def project(module_project):
    for name, text in (FILES | {"empty": "k,v\n"}).items():
        module_project.write(f"input/{name}.csv", text)
    return module_project


def chain(project, *names):
    link = None
    for name in names:
        link = project.urd.build("csvimport", filename=f"{name}.csv", previous=link, types={"v": "int64"})
    return link


def method(project, source, head=HEAD):
    """A function that builds it on a chain of files."""
    name = f"step{next(_numbers)}"
    project.method(name, head + textwrap.dedent(source))

    def build(*files, **given):
        return project.urd.build(name, **{"source": chain(project, *files)} | given)

    build.name = name
    return build


def counts(job):
    return list(job.store.record(job).pieces)


def values(job, column):
    return job.dataset().to_arrow(chain=True)[column].to_pylist()


def test_columns_are_added_and_only_unseen_pieces_run(project):
    build = method(
        project,
        """
        import pyarrow.compute as pc
        options = {'factor': 2}

        @piecewise.columns(reads=['V'])
        def scaled(rows):
            assert rows.column_names == ['v']
            return {'w': pc.multiply(rows['v'], options.factor), 'K': ['-'] * len(rows)}
        """,
    )
    first = build("a", "b")
    assert first.dataset().to_arrow().to_pydict() == {"k": ["-"] * 4, "v": [1, 2, 3, 4], "w": [2, 4, 6, 8]}
    assert counts(build("c", "a", "b")) == [1, 2]
    assert counts(build("a", "b", factor=3)) == [2, 0]
    changed = project.urd.build("map", source=chain(project, "a", "b"), columns={"k": "upper(k)"})
    assert counts(build(source=changed)) == [0, 2]
    filtered = project.urd.build("map", source=chain(project, "a", "b"), where="v > 1")
    assert values(job := build(source=filtered), "w") == [4, 6, 8]
    assert counts(job) == [1, 1]
    assert build("empty").dataset().columns["w"].type == "int64"
    project.urd.publish("letters", chain(project, "b", "c"))
    assert values(build(source=project.urd.table("letters")), "w") == [6, 8, 10]


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("columns", "rows.to_pandas().sort_values('v', ascending=False).assign(w=lambda it: it.v * 2)", [2, 4, 6, 8]),
        ("columns", "{'w': polars.from_arrow(rows)['k'].str.to_uppercase()}", ["X", "Y", "Y", "Z"]),
        ("columns", "{'w': [None, None] if rows['v'][0].as_py() == 1 else [True, False]}", [None, None, True, False]),
        ("columns", "{'w': [1, 2] if rows['v'][0].as_py() == 1 else [0.5, None]}", [1.0, 2.0, 0.5, None]),
        ("rows", "polars.from_arrow(rows).filter(polars.col('v') > 2).select(w='v')", [3, 4]),
        ("rows", "rows.to_pandas().rename(columns={'k': 'w'}).groupby('w').sum()", ["x", "y", "y", "z"]),
        ("rows", "{'w': ['one']} if rows['v'][0].as_py() == 1 else {'other': [1]}", ["one", None]),
    ],
)
def test_answers_of_every_library_and_of_differing_types(project, kind, body, expected):
    imports = "import polars\n" if "polars" in body else ""
    job = method(project, f"{imports}@piecewise.{kind}\ndef step(rows):\n    return {body}")("a", "b")
    assert repr(values(job, "w")) == repr(expected)


def test_values_reach_synthesis_in_order_and_no_piece_sees_anothers_memory(project):
    build = method(
        project,
        """
        seen = []

        def prepare():
            return 10

        @piecewise.value(reads='v')
        def total(rows, job, prepare_res):
            print('a piece')
            seen.extend(rows['v'].to_pylist())
            return prepare_res * sum(seen)

        def synthesis(analysis_res):
            return list(analysis_res)
        """,
    )
    assert (job := build("a", "b", "c")).load() == [30, 70, 50]
    assert job.output("analysis").count("a piece") == 3
    assert build("c", "a").load() == [50, 30]
    assert build("empty").load() == []


def test_polars_may_be_used_in_prepare_too(project):
    project.write("input/names.csv", "k,name\nx,ex\ny,why\nz,zed\n")
    build = method(
        project,
        """
        import polars

        def prepare(job):
            return polars.read_csv(job.input_directory + '/names.csv')

        @piecewise.columns(reads=['k'])
        def named(rows, prepare_res):
            return polars.from_arrow(rows).join(prepare_res, on='k', how='left', maintain_order='left')
        """,
    )
    assert values(build("a", "b"), "name") == ["ex", "why", "why", "zed"]
    assert counts(build("a", "b", "c")) == [1, 2]
    project.write("input/names.csv", "k,name\nx,EX\n")
    assert values(build("a", "b"), "name") == ["EX", None, None, None]


def test_a_file_reruns_the_pieces_that_read_it_and_a_job_inherits_their_reads(project):
    build = method(
        project,
        """
        import functools, subprocess

        @functools.cache
        def shared(folder):
            return open(folder + '/shared.txt').read()

        @piecewise.columns(reads=['k'])
        def rated(rows, job):
            path = f"{job.input_directory}/rate-{rows['k'][0]}.txt"
            own = subprocess.run(['cat', path], capture_output=True, text=True).stdout
            return {'w': [own + shared(job.input_directory)] * len(rows)}
        """,
    )
    for name in "rate-x", "rate-y", "rate-z", "shared":
        project.write(f"input/{name}.txt", name[-1])
    build("a", "b", "c")
    assert counts(inheriting := build("b", "a")) == [0, 2]
    assert build("b", "a") == inheriting
    project.write("input/rate-x.txt", "X")
    assert values(job := build("b", "a"), "w") == ["yd", "yd", "Xd", "Xd"]
    assert counts(job) == [1, 1]
    project.write("input/shared.txt", "D")
    assert counts(build("a", "b", "c")) == [3, 0]


@pytest.mark.parametrize("where", ["prepare_res", "largest()"])
def test_a_method_that_reads_its_whole_source_depends_on_all_of_it(project, where):
    build = method(
        project,
        f"""
        def largest():
            return max(datasets.source.iterate_chain(None, 'v'))

        def prepare():
            return {"largest()" if where == "prepare_res" else None}

        @piecewise.columns(reads=['v'])
        def below(rows, prepare_res):
            return {{'w': [{where} - v for v in rows['v'].to_pylist()]}}
        """,
    )
    assert values(build("a", "b"), "w") == [3, 2, 1, 0]
    assert values(build("a", "b", "c"), "w") == [4, 3, 2, 1, 0]


def test_pieces_that_got_different_answers_from_prepare_are_not_mixed(project):
    build = method(
        project,
        """
        import time

        def prepare():
            return time.time_ns()

        @piecewise.columns(reads=['v'])
        def stamped(rows, prepare_res):
            return {'w': [prepare_res] * len(rows)}
        """,
    )
    build("a")
    assert len(set(values(build("a", "b"), "w"))) == 1


def test_a_piece_that_needs_the_threads_of_prepare_runs_beside_them(project):
    build = method(
        project,
        """
        from concurrent.futures import ThreadPoolExecutor

        def prepare():
            (pool := ThreadPoolExecutor(1)).submit(int).result()
            return pool

        @piecewise.value()
        def count(rows, prepare_res):
            return prepare_res.submit(len, rows).result()

        def synthesis(analysis_res):
            return analysis_res.merge_auto()
        """,
    )
    assert build("a", "c").load() == 3


def test_other_inputs_count_by_content_and_previous_makes_a_chain(project):
    build = method(
        project,
        """
        datasets = ('source', 'lookup', 'previous')

        @piecewise.rows()
        def known(rows):
            return {'k': [k for k in rows['k'].to_pylist() if k in set(datasets.lookup.iterate(None, 'k'))]}
        """,
    )
    first = build("a", lookup=chain(project, "b"))
    longer = build("a", "c", lookup=chain(project, "b"), previous=first)
    assert (values(longer, "k"), longer.dataset().shape, counts(longer)) == (["y", "z"], (1, 1), [1, 0])
    twin = project.urd.build("csvimport", filename="b.csv", types={"v": "int64"}, force_build=True)
    assert counts(build("a", "c", lookup=twin)) == [0, 2]
    assert values(build("a", "c", lookup=chain(project, "c")), "k") == ["z"]


def test_variables_and_secrets_count_and_no_secret_is_stored(project, monkeypatch):
    build = method(
        project,
        """
        import os
        options = {'token': ''}
        secret_options = ('token',)

        @piecewise.columns(reads=['k'])
        def step(rows, job):
            print(options.token, os.path.exists(f'{job.input_directory}/{options.token}') if len(rows) == 1 else '')
            return {'w': [os.environ.get('PIECE_SUFFIX', '') * len(options.token)] * len(rows)}
        """,
    )
    build("a", "b", token="hunter2hunter2")
    assert counts(build("a", "b", "c", token="hunter2hunter2")) == [1, 2]
    assert counts(build("a", token="another one")) == [1, 0]
    assert counts(build("b", "a", token="hunter2hunter2")) == [0, 2]
    monkeypatch.setenv("PIECE_SUFFIX", "!")
    assert values(build("b", "a", token="hunter2hunter2"), "w") == ["!" * 14] * 4
    stored = [path for path in project.root.glob("workdirs/**/*") if path.is_file()]
    assert not [path for path in stored if b"hunter2" in path.read_bytes()]


def test_an_error_names_the_pieces_line_and_the_other_pieces_are_kept(project):
    build = method(project, "@piecewise.rows()\ndef step(rows):\n    return {'w': [1 / (len(rows) - 1)]}")
    with pytest.raises(
        AccelError, match=r"(?s)in step.*ZeroDivisionError.*piece of 1 row that starts at c.csv, line 2"
    ):
        build("a", "b", "c")
    assert counts(build("a", "b")) == [0, 2]


@pytest.mark.parametrize(
    ("decorator", "body", "message"),
    [
        ("columns()", "{'w': [1]}", "gave 1 row of 'w' for a piece of 2. To drop or add rows, use piecewise.rows"),
        ("columns()", "{'w': 'ab'}", "values for 'w' that make no column"),
        ("columns()", "{str(rows['k'][0]): [1, 2]}", "a column 'x' for .* a.csv, line 2.* but not for .* b.csv"),
        ("columns(reads=['vv'])", "{}", "has no column 'vv'"),
        ("rows()", "None", "step gave NoneType"),
        ("rows()", "{'w': [1 if str(rows['k'][0]) == 'x' else 'one']}", "'w' is unicode in .* b.csv, line 2"),
        ("value()", "lambda: 1", "cannot be saved"),
        ("value()", "job.save(1, 'own.pickle')", "A piece wrote own.pickle"),
        ("value()", "__import__('os')._exit(3)", "(?s)exited with status 3.*a.csv, line 2"),
        ("value()", "1\ndef analysis(): pass", "has both step and analysis"),
    ],
)
def test_mistakes_are_refused(project, decorator, body, message):
    with pytest.raises(AccelError, match=message):
        method(project, f"@piecewise.{decorator}\ndef step(rows, job):\n    return {body}")("a", "b")


@pytest.mark.parametrize("seed", SEEDS)
def test_incremental_equals_clean(project, seed):
    dice = random.Random(seed)
    build = method(
        project,
        f"""
        options = {{'power': 1.5}}

        @piecewise.rows(reads=['v'])
        def step(rows, job):
            scale = float(open(job.input_filename('scale{seed}.txt')).read())
            return {{'w': [v ** options.power * scale if v % 2 else v for v in rows['v'].to_pylist() if v % 3]}}
        """,
    )
    fresh = itertools.count(1)
    files, power, seen = {}, 1.5, set()
    for change in ["scale", "file", *dice.choices(["file", "file", "file", "remove", "scale", "power"], k=5)]:
        if change == "scale":
            project.write(f"input/scale{seed}.txt", str(scale := dice.random()))
        elif change == "power":
            power = dice.random()
        elif change == "remove" and len(files) > 1:
            del files[dice.choice(sorted(files))]
        else:
            for name in dice.sample([f"r{seed}-{letter}" for letter in "abcde"], 2):
                files[name] = "k,v\n" + "".join(f"x,{next(fresh)}\n" for _ in range(dice.randint(1, 3)))
                project.write(f"input/{name}.csv", files[name])
        if files:
            job = build(*sorted(files), power=power)
            pieces = {(text, scale, power) for text in files.values()}
            assert counts(job) == [len(pieces - seen), len(pieces & seen)]
            seen |= pieces
            assert job.dataset().digest == build(*sorted(files), power=power, force_build=True).dataset().digest
