import subprocess
import sys

import pytest

from accel.base.errors import InputError, Setting, UserError
from accel.readers.files import InputFile
from accel.readers.formats import FORMATS, recognised

LOADED = "import sys; print(*sorted({'pyarrow', 'duckdb', 'python_calamine', 'openpyxl'} & set(sys.modules)))"


def libraries_after(code):
    command = [sys.executable, "-c", f"{code}\n{LOADED}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture
def opened(tmp_path):
    def opened(name, data, **options):
        (tmp_path / "file").write_bytes(data)
        file = InputFile.at(str(tmp_path / "file"), "file")
        return FORMATS[name].open(file, options, ["utf-8"])

    return opened


def test_looking_at_the_formats_loads_no_library():
    assert libraries_after("from accel.readers.formats import FORMATS; FORMATS['excel'].options") == []


@pytest.mark.parametrize(
    ("name", "data", "options", "columns"),
    [
        ("csv", b"a;b\n1;2\n", {"sheet": 2, "separator": None}, ["a", "b"]),
        ("json", b'{"a": 1, "b": 2}\n', {}, ["a", "b"]),
        ("fixed", b"a b\n1 2\n", {"widths": [2, 1]}, ["a", "b"]),
        ("xml", b"<r><a>1</a></r>", {}, ["r", "r/a"]),
        ("keyvalue", b"a: 1\n", {"separator": ":"}, ["file", "file/record", "file/record/a"]),
    ],
)
def test_a_format_takes_its_own_options_and_defaults_the_rest(opened, name, data, options, columns):
    assert list(opened(name, data, **options).types) == columns


@pytest.mark.parametrize(
    ("name", "options"), [("csv", {"separator": "ab"}), ("fixed", {}), ("excel", {"skip_lines": -1})]
)
def test_options_are_checked_without_a_file(name, options):
    with pytest.raises(UserError):
        FORMATS[name].check(options)


def test_content_counts_before_the_name():
    assert recognised(b"PAR1\x15", "a.csv").name == "parquet"
    assert recognised(b"a,b", "A.CSV").name == "csv"
    assert recognised(b"a,b", "a.xlsx") is None


@pytest.mark.parametrize("name", ["csv", "json", "keyvalue"])
def test_a_text_format_names_the_format_that_a_file_has(opened, name):
    with pytest.raises(InputError, match="file is a Parquet file") as raised:
        opened(name, b"PAR1\x15")
    assert Setting("format", "parquet") in raised.value.remedy


def test_reading_csv_loads_no_other_formats_library(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    code = (
        "import accel.standard.a_csvimport; from accel.readers import files, formats;"
        f"file = files.InputFile.at({str(tmp_path / 'a.csv')!r});"
        "list(formats.FORMATS['csv'].open(file, {}, ['utf-8']).map(id))"
    )
    assert libraries_after(code) == ["pyarrow"]


@pytest.mark.parametrize(
    ("name", "data", "place", "settings"),
    [
        ("csv", b"a,b\n1,2\n3,4,\n", "file, line 3", {"allow_extra_empty": True, "allow_bad": True}),
        ("csv", b"a;b,c\nd;e,f\n", "file, line 1", {"separator": ";"}),
        ("csv", b"firm,paid\nA,1.25\nB,3.10\n,4.35\n", "file, line 4", {"totals": False}),
        ("json", b'{"a": 1}\n7\n', "file, line 2", {"allow_bad": True}),
    ],
)
def test_a_refusal_has_its_place_and_its_advice_as_data(opened, name, data, place, settings):
    with pytest.raises(InputError) as raised:
        list(opened(name, data).map(id))
    assert raised.value.place == place
    assert dict(part for part in raised.value.remedy if isinstance(part, Setting)) == settings
    assert "=" not in raised.value.cause
