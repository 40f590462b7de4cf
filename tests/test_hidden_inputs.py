"""Ways to depend on something without opening it by its own name."""

import os
import shutil

import pytest

READERS = {
    "native": "return subprocess.check_output(['cat', job.input_filename('old', 'a.txt')], text=True)",
    "native_pattern": "return subprocess.getoutput('cat ' + job.input_filename('old', '*.txt'))",
    "own_link": "os.symlink(job.input_directory + '/old/a.txt', 'here'); return open('here').read()",
    "own_folder_link": "os.symlink(job.input_directory + '/old', 'here'); return open('here/a.txt').read()",
    "hard_link": "os.link(job.input_directory + '/old/b.dat', 'here'); return open('here').read()",
    "resolved": "return Path(job.input_directory, 'current').resolve().name",
    "link_text": "return os.readlink(job.input_directory + '/current')",
    "access": "return 'new' if os.access(job.input_directory + '/flag', os.R_OK) else 'old'",
    "path_glob": "return 'new' if list(Path(job.input_directory).glob('ne*/flag')) else 'old'",
    "plugin": "return 'new' if importlib.util.find_spec('plug' + 'in') else 'old'",
}


def test_indirect_reads_are_tracked(project):
    for name in ("old/a.txt", "old/b.dat", "new/other"):
        project.write(f"input/{name}", "old")
    current = project.root / "input/current"
    current.symlink_to("old")
    for name, body in READERS.items():
        project.method(
            name, f"import importlib.util, os, subprocess\nfrom pathlib import Path\ndef synthesis(job): {body}\n"
        )
    script = f"for name in {list(READERS)}: print(name, urd.build(name).load())"
    assert project.build(script).printed == [f"{name} old" for name in READERS]
    # Making a hard link changes the file's ctime, so nothing shows that it held still.
    assert project.build().executed == ["hard_link"]

    for name in ("input/old/a.txt", "input/old/b.dat", "input/flag", "input/new/flag"):
        project.write(name, "new")
    project.write("plugin.py", "")
    current.unlink()
    current.symlink_to("new")
    assert project.build().printed == [f"{name} new" for name in READERS]


def test_a_result_that_holds_the_projects_path_does_not_follow_a_copy(project, make_project):
    project.write("input/a.txt", "")
    project.method("paths", "import glob\ndef synthesis(job): return glob.glob(job.input_directory + '/*')\n")
    project.method("names", "import os\ndef synthesis(job): return os.listdir(job.input_directory)\n")
    project.build("print(*urd.build('paths').load()); urd.build('names')")
    assert project.build().executed == []
    other = make_project("copy")
    shutil.copytree(project.root, other.root)
    result = other.build()
    assert (result.executed, result.printed) == (["paths"], [f"{other.root}/input/a.txt"])


def test_a_chain_of_jobs_is_followed_to_the_current_ones(project):
    project.method("day", "options = {'n': 0}\njobs = ('previous',)\ndef synthesis(): return options.n\n")
    project.method("total", "jobs = ('source',)\ndef synthesis(): return sum(j.load() for j in jobs.source.chain())\n")
    script = """
        last = None
        for n in {}:
            last = urd.build('day', n=n, previous=last)
        print(urd.build('total', source=last).load(), [job.load() for job in last.chain()])
    """
    assert project.build(script.format([1, 2, 3, 4])).printed == ["10 [1, 2, 3, 4]"]
    assert project.build(script.format([5, 2, 3, 4])).printed == ["14 [5, 2, 3, 4]"]
    assert project.build().executed == []


def test_a_chain_of_jobs_is_cut_at_a_job_that_ran_again_with_the_same_output(warm_project):
    warm_project.method("step", "options = {'n': 0}\njobs = ('previous',)\ndef synthesis(): return options.n\n")
    build = warm_project.urd.build
    first = build("step", n=1)
    second = build("step", n=2, previous=build("step", n=1, force_build=True))
    assert second.chain(stop_job=first) == [second]


def test_a_reused_job_leads_to_the_inputs_that_it_was_given_now(project):
    project.method(
        "link",
        """
        options = {'note': ''}
        datasets = ('previous',)
        def synthesis(job):
            job.datasetwriter(columns={'n': 'int64'}, previous=datasets.previous).write(1)
            return options.note
        """,
    )
    project.method(
        "notes", "datasets = ('source',)\ndef synthesis(): return [d.job.load() for d in datasets.source.chain()]"
    )
    project.method(
        "first",
        "jobs = ('source',)\ndef synthesis(): return jobs.source.params.datasets.previous.previous.job.load()",
    )
    project.method("rows", "datasets = ('source',)\ndef synthesis(): return datasets.source.chain().lines()")
    script = """
        last = None
        for note in {!r}:
            last = urd.build('link', note=note, previous=last)
        urd.build('rows', source=last)
        print(*urd.build('notes', source=last).load(), urd.build('first', source=last).load())
        print(last.dataset().chain()[0].job.params.options.note)
    """
    assert project.build(script.format("abc")).printed == ["a b c a", "a"]
    result = project.build(script.format("xbc"))
    assert (result.executed, result.printed) == (["link", "notes", "first"], ["x b c x", "x"])
    assert "they lead to another job now" in project.ax("why", "notes").out
    assert project.build().executed == []
    result = project.build(script.format("abc"))
    assert (result.executed, result.printed) == ([], ["a b c a", "a"])


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux to see Polars' threads")
def test_polars_in_prepare_and_analysis_fails_instead_of_hanging(warm_project):
    pytest.importorskip("polars")
    warm_project.method(
        "polars_twice",
        """
        import polars as pl
        def prepare(): return pl.DataFrame({'a': range(100_000)}).group_by('a').len()
        def analysis(prepare_res): return prepare_res.group_by('len').agg(pl.col('a').sum())
        """,
    )
    warm_project.script("urd.build('polars_twice')", "build_polars_twice")
    assert "Polars was already used" in warm_project.ax("run", "polars_twice", code=1).err
