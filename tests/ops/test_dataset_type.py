"""dataset_type: the converter under the Accelerator's names."""

from datetime import UTC, date, datetime, time

import pytest

from accel.base.errors import JobError

CONVERTERS = {
    "int32_10": {" 12 ": 12, "010": 10, "1,234": -1, "": -1, "$5": -1},
    "int64_10+None": {"": None, "x": -1},
    "int64_16": {"ff": 255, "-0x10": -16, "fg": -1},
    "int64_8": {"17": 15, "8": -1},
    "int64_0": {"0x1F": 31, "010": 8, "10": 10, "09": -1},
    "int32_10i": {"12abc": 12, "abc": 0},
    "float64": {"1e3": 1000.0, "1,5": -1.0},
    "float64i": {"1.5 kg": 1.5},
    "number": {"1.0": 1, "2": 2},
    "number+None": {"1": 1.0, "2.5": 2.5},
    "number:int": {"3.0": 3, "3.5": -1},
    "strbool": {"": False, "NULL": False, "n": False, "anything": True},
    "floatbool": {"0.0": False, "-2": True},
    "date:%m/%d": {"03/05": date(1970, 3, 5)},
    "datei:%Y-%m-%d": {"2024-03-05 and so on": date(2024, 3, 5)},
    "datetime:%Y-%m-%d %H:%M:%S.%f": {"2024-03-05 01:02:03.5": datetime(2024, 3, 5, 1, 2, 3, 500000)},
    "time:%H%M": {"0930": time(9, 30)},
    "unicode:utf-8": {" é": " é"},
    "unicodestrip:latin-1": {" é ": "é"},
    "ascii": {"é\\": "\\303\\251\\"},
    "ascii:encode": {"a\\": "a\\134"},
    "ascii:strict": {"é": "-1"},
    "asciistrip": {" a ": "a"},
    "bytesstrip": {" é": "é".encode()},
}


@pytest.fixture
def load(warm_project, request):
    def load(text, **options):
        name = f"{request.node.originalname}.csv"
        warm_project.write(f"input/{name}", text.encode() if isinstance(text, str) else text)
        return warm_project.urd.build("csvimport", filename=name, **options)

    return load


@pytest.fixture
def dataset_type(warm_project):
    return lambda source, asked, **options: warm_project.urd.build(
        "dataset_type", source=source, column2type=asked, **options
    )


def values(job, **options):
    return job.dataset().to_arrow(**options).to_pydict()


@pytest.mark.parametrize("converter", CONVERTERS)
def test_converters(load, dataset_type, converter):
    cases = CONVERTERS[converter]
    source = load("a;b\n" + "".join(f"{cell};x\n" for cell in cases), separator=";")
    defaults = {"a": "-1"} if {-1, "-1"} & set(cases.values()) else {}
    assert repr(values(dataset_type(source, {"a": converter}, defaults=defaults))["a"]) == repr(list(cases.values()))


def test_options(load, dataset_type):
    source = load(b"a;b;t;c\n1,5;K\xf6ln;2024-07-01 12;x\n", encoding="bytes")
    asked = {"n": "float64", "b": "unicode:latin-1", "t": "datetime:%Y-%m-%d %H"}
    options = {"rename": {"a": "n", "c": None}, "numeric_comma": True, "timezone": "Europe/Paris"}
    typed = {"n": [1.5], "b": ["Köln"], "t": [datetime(2024, 7, 1, 10, tzinfo=UTC)]}
    assert values(dataset_type(source, asked, **options)) == typed | {"a": [b"1,5"]}
    assert values(dataset_type(source, asked, discard_untyped=True, **options)) == typed


def test_bad_values(load, dataset_type):
    source = load("a,b\n1,9007199254740993\n,0.5\nx,1\n")
    with pytest.raises(JobError, match="line 4, column 'a': 'x'"):
        dataset_type(source, {"a": "int64_10"})
    with pytest.raises(JobError, match="would lose digits"):
        dataset_type(source, {"b": "number"})
    job = dataset_type(source, {"a": "int64_10"}, filter_bad=True)
    assert (values(job)["a"], job.dataset("bad").to_arrow()["a"].to_pylist()) == ([1], ["", "x"])


def test_typing_the_hashlabel_partitions_again(load, dataset_type, warm_project):
    source = load("a,b\n" + "".join(f"{n},{n}\n" for n in range(40)))
    hashed = warm_project.urd.build("dataset_hashpart", source=source, hashlabel="a")
    typed = dataset_type(hashed, {"a": "int64_10"})
    expected = warm_project.urd.build("dataset_hashpart", source=dataset_type(source, {"a": "int64_10"}), hashlabel="a")
    assert typed.dataset().hashlabel == "a"
    assert sorted(typed.dataset().iterate(0, "a")) == sorted(expected.dataset().iterate(0, "a"))
    assert dataset_type(hashed, {"b": "int64_10"}).dataset().lines == hashed.dataset().lines
    assert dataset_type(hashed, {"b": "int64_10"}, hashlabel="").dataset().hashlabel is None
    assert len(dataset_type(source, {"a": "int64_10"}, hashlabel="b", chain_slices=True).dataset().chain()) == 2
