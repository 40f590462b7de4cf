"""What a method and its caller see besides datasets: results, files, subjobs and the import paths."""

import os
from pathlib import Path

import pytest
from method_runs import build, failure, synthesis

from accel import JobError, JobList, UserError, colour
from accel.base.errors import StoreError

MERGE = """
    from collections import Counter, defaultdict
    def analysis(sliceno): return {}
    def synthesis(analysis_res):
        merged = analysis_res.merge_auto({})
        return tuple(merged) if hasattr(merged, '__next__') else merged
"""


@pytest.mark.parametrize(
    ("result", "argument", "expected"),
    [
        ("sliceno + 1, [sliceno], {sliceno}, Counter(a=2)", "", (3, [0, 1], {0, 1}, {"a": 4})),
        ("{'a': {'b': Counter(c=1)}, sliceno: {}}", "", {"a": {"b": {"c": 2}}, 0: {}, 1: {}}),
        ("defaultdict(lambda: set(), {'a': {1}} if sliceno else {})", "", {"a": {1}}),
        ("{'a': sliceno}", "allow_overwrite=True", {"a": 1}),
        ("{'a': [sliceno]}", "", "more than one slice has 'a'"),
        ("{1}", "allow_overwrite=False", "more than one slice has 1"),
        ("'text'", "", "cannot merge str"),
    ],
)
def test_merge_auto(warm_project, result, argument, expected):
    if isinstance(expected, str):
        assert expected in failure(build, warm_project, MERGE.format(result, argument))
    else:
        assert build(warm_project, MERGE.format(result, argument)).load() == expected


def test_saved_registered_and_temporary_files(warm_project):
    code = """
        from accel import blob, status
        def analysis(job, sliceno):
            with status('saving') as update:
                update('still saving')
                job.save(sliceno, 'part', sliceno)
                return job.save([sliceno], f'scratch{sliceno}', temp=True)
        def synthesis(job, analysis_res):
            job.json_save({'a': {'b': 1}})
            for name in 'listed.txt', 'unlisted.txt':
                open(name, 'w').write(name)
            job.register_file('listed.txt')
            blob.save(5, 'five')
            return [saved.load() for saved in analysis_res], blob.load('five')
    """
    job = build(warm_project, code)
    assert job.load() == ([[0], [1]], 5) and job.json_load().a.b == 1
    assert job.files() == {"part.0", "part.1", "result.json", "result.pickle", "listed.txt", "five"}
    assert job.load("scratch0", default="gone") == "gone" and os.path.exists(job.filename("unlisted.txt"))
    reader = """
        from accel.job import JobWithFile
        options = {'file': JobWithFile}
        jobs = (['others'], 'previous_job')
        def analysis(sliceno): return options.file.load(sliceno)
        def synthesis(analysis_res):
            jobs.others[0].link_to_here('listed.txt')
            return list(analysis_res), jobs.previous_job.load(), jobs.others.get('nothing')
    """
    second = build(warm_project, reader, file=job.withfile("part", sliced=True), others=[job])
    assert second.load() == ([0, 1], None, None) and "listed.txt" in second.files()

    job.link_result("listed.txt", "latest.txt")
    job.link_result("unlisted.txt", "latest.txt")
    assert (warm_project.root / "results/latest.txt").read_text() == "unlisted.txt"
    with pytest.raises(UserError, match="has no file"):
        job.link_result("missing.txt")


def test_a_subjob_reads_a_dataset_of_the_running_job_and_lends_its_own(warm_project):
    warm_project.method(
        "running_total",
        """
        from itertools import accumulate
        datasets = ('source',)
        def synthesis(job):
            totals = list(accumulate(datasets.source.iterate(None, 'n')))
            job.datasetwriter(parent=datasets.source).write_batch({'total': totals})
        """,
    )
    body = """
        from accel import build, subjobs
        writer = job.datasetwriter(name='input')
        writer.write_batch({'n': [1, 2, 3]})
        build('running_total', source=writer.finish(), name='sum').dataset().link_to_here()
        return subjobs.jobs.as_tuples
    """
    job = synthesis(warm_project, body)
    assert list(job.dataset().iterate(None)) == [(1, 1), (2, 3), (3, 6)]
    assert job.load() == [("sum", subjob) for subjob in job.post.subjobs]
    in_analysis = "from accel import subjobs\ndef analysis(): subjobs.build('running_total')"
    assert "not in analysis" in failure(build, warm_project, in_analysis)


def test_finishing_early_keeps_what_was_written(warm_project):
    code = """
        def prepare(job): return job.datasetwriter(columns={'n': 'int32'})
        def analysis(job, sliceno, prepare_res):
            prepare_res.write(sliceno)
            job.finish_early()
        def synthesis(): raise AssertionError
    """
    assert list(build(warm_project, code).dataset().iterate(None, "n")) == [0, 1]
    assert synthesis(warm_project, "job.finish_early(4); return 5").load() == 4


def test_a_method_cannot_open_a_dataset_behind_its_key(warm_project):
    assert "Declare an input" in failure(synthesis, warm_project, "import accel; accel.open_dataset('dev-0')")


def test_a_changed_result_is_refused(warm_project):
    job = synthesis(warm_project, "return 'to be changed'")
    file = Path(job.filename("result.pickle"))
    file.write_bytes((whole := file.read_bytes()).replace(b"to be", b"it is"))
    with pytest.raises(StoreError, match=r"result\.pickle is damaged"):
        job.load()
    file.write_bytes(whole)
    assert job.load() == "to be changed"


def test_an_option_hides_the_dicts_method_of_that_name(warm_project):
    source = "options = {'update': False, 'items': 2}\ndef synthesis(): return options.update, options.items, options"
    warm_project.method("dict_words", source)
    assert warm_project.urd.build("dict_words").load() == (False, 2, {"update": False, "items": 2})


def test_a_joblist_finds_jobs_by_name(warm_project):
    jobs = JobList(synthesis(warm_project, f"return {n}", name=name) for n, name in enumerate("aba"))
    assert (jobs["a"].load(), jobs[:2]["a"].load(), jobs.get("c"), JobList().get(-1)) == (2, 0, None, None)
    assert jobs.find("a") == [jobs[0], jobs[2]] and set(jobs.exectime.per_method) == {"a", "b"}
    assert jobs[1:2].pretty == f"JobList(\n   [  0] b : {jobs[1]}\n)"


def test_the_accelerators_import_paths_work(warm_project):
    body = """
        from accel import Job, JobWithFile, DotDict, DatasetList, SkipDataset, SkipSlice, dummy_status, colour
        from accel.colour import bold, brightblue
        from accel.dataset import Dataset, DatasetWriter
        from accel.base.errors import AcceleratorError, NoSuchDatasetError
        from accel.extras import OptionEnum, OptionString, RequiredOption, OptionDefault
        return bold(brightblue('plain when captured'))
    """
    assert synthesis(warm_project, body).load() == "plain when captured"
    assert colour("x", "red", "bold", force=True) == "\x1b[31;1mx\x1b[39;22m"
    assert colour.brightbluebg("x", force=True) == "\x1b[104mx\x1b[49m"


@pytest.mark.parametrize(
    "stages", ["def synthesis(): yield", "def analysis(): return lambda: 0\ndef synthesis(): pass"]
)
def test_a_result_that_cannot_be_saved_is_named_without_our_traceback(warm_project, stages):
    with pytest.raises(JobError, match="cannot be saved") as caught:
        build(warm_project, stages)
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(
    "change",
    [
        "open(path, 'a').write('x')",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "datasets.source.job.link_to_here('kept.txt'); open('kept.txt', 'w').close()",
    ],
)
def test_a_method_cannot_change_a_finished_job(warm_project, change):
    first = synthesis(warm_project, "job.datasetwriter(columns={'n': 'int64'}); open('kept.txt', 'w').write('kept')")
    body = f"import os\npath = datasets.source.job.filename('kept.txt')\n{change}"
    assert "belongs to a finished job" in failure(synthesis, warm_project, body, source=first)
    with first.open("kept.txt") as file:
        assert file.read() == "kept"
