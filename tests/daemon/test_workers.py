"""A job's process is forked from one that has imported libraries. That must only save time."""

from accel.identity.code import Code
from accel.runtime.workers import outfit_for


def built(project, name, source, **arguments):
    project.method(name, source)
    return project.urd.build(name, **arguments)


def test_arrow_sees_pandas_as_in_plain_python(warm_project):
    source = """
        import duckdb, pyarrow
        def synthesis():
            return pyarrow.array(duckdb.sql('SELECT unnest([1.5::DOUBLE, NULL]) AS a').df()['a']).to_pylist()
    """
    assert built(warm_project, "nulls_from_pandas", source).load() == [1.5, None]


def test_only_a_method_that_can_reach_data_finds_its_libraries_loaded(warm_project):
    source = "import sys\ndef synthesis({}): return sorted(sys.modules.keys() & {{'pandas', 'pyarrow', 'duckdb'}})"
    assert built(warm_project, "loaded_for_job", source.format("job")).load() == ["pandas", "pyarrow"]
    assert built(warm_project, "loaded_for_none", source.format("") + " or 'no dataset'").load() == "no dataset"


def test_a_jobs_packages_do_not_depend_on_what_ran_before(project):
    def packages():
        calls = {"converts": {"source": rows}, "by_name": {}, "saves": {}}
        jobs = {name: project.urd.build(name, force_build=True, **arguments) for name, arguments in calls.items()}
        return {name: project.store.record(job).indirect_packages for name, job in jobs.items()}

    rows = built(project, "rows", "def synthesis(job): job.datasetwriter(columns={'a': 'int64'}).get_split_write()(1)")
    project.method("converts", "datasets = ('source',)\ndef synthesis(): datasets.source.to_arrow().to_pandas()")
    project.method("by_name", "def synthesis(job): __import__('num' + 'py')")
    project.method("saves", "def synthesis(job): job.save(1)")
    first = packages()
    assert "pandas" in first["converts"] and "numpy" in first["by_name"] and not first["saves"]
    project.urd.build("dataset_sort", source=rows, sort_columns="a")
    built(project, "queries", "import duckdb\ndef synthesis(job): pass")
    assert packages() == first


def test_jobs_and_slices_draw_their_own_numbers_unless_the_method_seeds(warm_project):
    source = """
        import numpy
        options = {'seed': 0}
        def prepare():
            if options.seed: numpy.random.seed(options.seed)
        def analysis(): return numpy.random.random()
        def synthesis(analysis_res): return {*analysis_res, numpy.random.random()}
    """
    first, second = (built(warm_project, "draws", source, force_build=True).load() for _ in range(2))
    assert len(first | second) == 6
    assert len(built(warm_project, "draws", source, seed=7).load()) == 1


def test_all_that_a_launcher_should_load_is_there(warm_project):
    """A launcher passes over a module that it cannot import, so a renamed one would only make jobs slower."""
    job = built(warm_project, "lists_modules", "import sys, accel\ndef synthesis(): return set(sys.modules)")
    assert set(outfit_for(Code("methods.a_lists_modules", imported={"accel"})).modules) <= job.load()
