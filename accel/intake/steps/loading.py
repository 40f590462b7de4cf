"""The load stage: a file's cells as ARC's text columns v_NAME, each with its counter i_NAME."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import InputError, UserError
from accel.convert.texts import as_texts
from accel.datasets.arrays import contiguous
from accel.datasets.manifest import DEFAULT, Column, Manifest, null_run
from accel.intake.steps.files import Done
from accel.intake.steps.numbering import numbered
from accel.ops.importing import Shaping, from_options, store_rows
from accel.readers.batches import Batch, Progress, Reader, Result, no_progress
from accel.readers.compression import Source
from accel.readers.csv.dialect import CsvOptions
from accel.readers.csv.reader import open_csv
from accel.readers.decoding import codec_name
from accel.readers.fixed_width import FixedOptions, open_fixed
from accel.readers.headings import HeadingOptions
from accel.readers.key_values import KeyValueOptions, key_value_events
from accel.readers.trees import Element, Events, TreeFile, survey
from accel.readers.workbooks import open_sheet
from accel.readers.xml_files import xml_events
from accel.runtime.running_job import RunningJob

Opener = Callable[[Source, Sequence[str]], Reader]

# Accented Latin letters go, as in ARC. Other scripts stay, or only their order would tell such headers apart.
_NOT_IN_NAMES = re.compile(r"[\W\u0080-\u02ff\u1e00-\u1eff]")
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def opener_for(rules: Mapping[str, Any]) -> Opener:
    """Checks the rules' values. The opener takes a file and the project's encodings."""
    kind, paths = rules["format"], rules.get("paths", {})
    if "encoding" in rules:
        codec_name(rules["encoding"])
    if not all(isinstance(path, str) and re.fullmatch("[a-z0-9_]+", name) for name, path in paths.items()):
        raise UserError("'paths' gives names in lower case to paths, as in { town = 'Address/Name' }.")
    if kind == "csv":
        dialect = from_options(CsvOptions, rules)
        return lambda source, encodings: _Flat(open_csv(source, dialect, encodings))
    if kind == "fixed":
        layout = from_options(FixedOptions, rules)
        layout.spans()
        return lambda source, encodings: _Flat(open_fixed(source, layout, encodings))
    if kind == "excel":
        heading = from_options(HeadingOptions, rules)
        return lambda source, _: _Flat(open_sheet(source, rules.get("sheet"), heading))
    if kind == "xml":
        return lambda source, _: _tree(source.name, partial(xml_events, source, rules.get("encoding")), paths)
    pairs = from_options(KeyValueOptions, rules)
    return lambda source, encodings: _tree(source.name, partial(key_value_events, source, pairs, encodings), paths)


def load_file(
    job: RunningJob, source: Source, digest: str, rules: Mapping[str, Any], constants: Mapping[str, str]
) -> Done:
    """`constants` are id_source, id_norme, periodicite and validite."""
    encodings = list(job.setting("encodings"))
    if "encoding" in rules and not codec_name(rules["encoding"]).startswith("utf-32"):
        # One ruleset serves many files, and one of them may have been saved again by a spreadsheet.
        with source.open() as file:
            rules = {**rules, "encoding": _MARKS.get(head := file.read(3)) or _MARKS.get(head[:2], rules["encoding"])}
    imported = store_rows(
        job, source.name, lambda: opener_for(rules)(source, encodings), [digest, rules, encodings], Shaping()
    )
    own = {column.name: column for column in imported.columns}
    sizes = [run.rows for run in imported.columns[0].runs]
    counter, *columns = numbered(job, sizes, constants)
    columns.insert(1, counter)
    absent = Column("", "unicode", list(map(null_run, sizes)), True)
    names = [name[2:] for name in own] + [plain_name(name).removeprefix("v_") for name in rules.get("optional", ())]
    for name in dict.fromkeys([*names, *rules.get("paths", ())]):
        # Every counter of a flat file is the row's number, so they all lend one column.
        numbers = own.get(f"i_{name}", counter) if f"v_{name}" in own else replace(absent, type="int64")
        columns += [replace(numbers, name=f"i_{name}"), replace(own.get(f"v_{name}", absent), name=f"v_{name}")]
    datasets = {DEFAULT: replace(imported, columns=columns).manifest(source.name)}
    for aside, lines in imported.asides.items():
        if lines[0].rows:
            datasets[aside] = Manifest(columns=lines, rows=lines[0].rows, filename=source.name)
    message = f"Malformed rows set aside: {datasets['bad'].rows:,}." if "bad" in datasets else ""
    return Done(datasets=datasets, message=message)


def plain_name(label: str) -> str:
    return _NOT_IN_NAMES.sub("_", unicodedata.normalize("NFC", label.strip())).lower()


def _free_name(name: str, taken: Collection[str]) -> str:
    return next(it for n in count() if (it := f"{name}__{n}" if n else name) not in taken)


def _column_names(headers: Iterable[str]) -> list[str]:
    """Where headers such as 'Price $' and 'Price €' give one name, their order in the file does not decide."""
    names, taken = dict.fromkeys(headers, ""), set[str]()
    for header in sorted(names, key=lambda it: (plain_name(it) != it.strip().lower(), it.lower(), it)):
        taken.add(name := _free_name(plain_name(header), taken))
        names[header] = f"v_{name}"
    return list(names.values())


@dataclass(frozen=True)
class _Flat:
    """Any table as text, with null for an empty cell."""

    reader: Reader

    @cached_property
    def types(self) -> dict[str, str]:
        return dict.fromkeys(_column_names(self.reader.types), "unicode")

    @property
    def details(self) -> Mapping[str, str]:
        return self.reader.details

    def map(self, consume: Callable[[Batch], Result], progress: Progress = no_progress) -> Iterator[Result]:
        names = list(self.types)

        def as_text(batch: Batch) -> Result:
            return consume(replace(batch, table=pa.table(list(map(_text_or_null, batch.table.columns)), names=names)))

        return self.reader.map(as_text, progress)


def _text_or_null(values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if values.type != pa.string():
        return pc.if_else(values.is_valid(), as_texts(values), None)
    texts = contiguous(values)
    if not (filled := pc.binary_length(texts).cast(pa.bool_())).false_count:
        return texts
    # A struct's mask reaches its field without a copy of the text, which if_else would make.
    return pa.StructArray.from_arrays([texts], names=[""], mask=pc.invert(filled.fill_null(False))).flatten()[0]


def _tree(name: str, events: Events, paths: Mapping[str, str]) -> TreeFile:
    """An element goes by its own name, or where that is shared, by as many of its parents' as tell it apart."""
    top, elements = survey(name, events)
    named: dict[str, Element] = {}
    waiting, depth = list(elements), 0
    while waiting:
        depth += 1
        labels = [plain_name("_".join(element.path[-depth:])) for element in waiting]
        uses, undecided = Counter([*labels, *named]), []
        for label, element in zip(labels, waiting, strict=True):
            if uses[label] > 1 and len(element.path) > depth:
                undecided.append(element)
            else:
                named[_free_name(label, named)] = element
        waiting = undecided
    places = {element: place for place, element in enumerate(elements)}
    named = dict(sorted(named.items(), key=lambda pair: places[pair[1]]))
    for label, path in paths.items():
        fitting = [element for element in elements if "/".join(("", *element.path)).endswith(f"/{path.strip('/')}")]
        if len(fitting) > 1:
            raise InputError(f"{name}: the path {path!r} fits {len(fitting)} elements. Add its parents.")
        named.pop(label, None)
        named |= dict(zip([label], fitting, strict=False))
    values = {f"v_{label}": element for label, element in named.items()}
    return TreeFile(events, top, values, {f"i_{label}": element for label, element in named.items()})
