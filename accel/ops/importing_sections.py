"""A large text file is imported in sections, so that one that grew keeps all but its last, and uses every core."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.parallel import piece_threads
from accel.convert.converter import Unit
from accel.datasets.combining import has_values
from accel.datasets.manifest import Column, pack_columns, unpack_columns
from accel.datasets.origins import Origin
from accel.datasets.parts import columns_over
from accel.datasets.rows import StoredRows
from accel.identity.hashing import Digest, hash_record
from accel.ops.importing import Imported, Shaping, reader_unit, separator_in
from accel.ops.importing_groups import Source
from accel.readers.chunks import CHUNK_BYTES
from accel.readers.formats import Format, Options, refuse_all_but_text
from accel.readers.json_lines import Finding, JsonFile, unsurveyed
from accel.readers.sections import Section, TextFile, line_above, sections_of
from accel.runtime.running_job import RunningJob


class LargeFiles:
    """`how` stands for the format, its options and the encodings."""

    def __init__(self, job: RunningJob, kind: Format, options: Options, encodings: Sequence[str], how: Digest) -> None:
        self._job, self._kind, self._options, self._encodings, self._how = job, kind, options, encodings, how
        self._latest: TextFile | None = None

    def units(self, sources: Sequence[Source], shaping: Shaping) -> dict[str, list[Unit]]:
        """For each file's name. A file that has no sections is one unit."""
        long = [source for source in sources if self._kind.is_plain_text and source.file.size > CHUNK_BYTES]
        inputs = [[self._how, source.digest] for source in long]
        found = self._job.memoise_each("sections", inputs, lambda at: sections_of(self._text(long[at])), counted=False)
        cut = [(source, sections) for source, sections in zip(long, found, strict=True) if sections]
        findings = self._findings(cut) if self._kind.name == "json" else {}
        units = {
            source.name: self._section_units(source, sections, findings.get(source.name), shaping)
            for source, sections in cut
        }
        for source in (source for source in sources if source.name not in units):
            whole = partial(self._kind.open, source.file, self._options, self._encodings)
            units[source.name] = [reader_unit(self._job, whole, [self._how, source.digest], shaping, source.name)]
        return units

    def _text(self, source: Source) -> TextFile:
        """A file's sections come one after the other, and share what was learnt from its top."""
        reader = self._latest
        if not (reader and reader.top.source is source.file):
            if self._kind.name == "json":
                refuse_all_but_text(source.file)
                reader = unsurveyed(source.file, self._encodings, **self._options)
            else:
                reader = cast(TextFile, self._kind.open(source.file, self._options, self._encodings))
            self._latest = reader
        return reader

    def _findings(self, cut: Sequence[tuple[Source, Sequence[Any]]]) -> dict[str, list[Finding]]:
        """The types of a JSON file's columns follow from all its sections."""
        every = [(source, section) for source, sections in cut for section in sections]

        def survey(at: int) -> list[Finding]:
            source, section = every[at]
            file = cast(JsonFile, self._text(source))
            return list(file.survey(Section(file, section).chunks(), line_above(section)))

        inputs = [[self._how, section] for _, section in every]
        found = iter(
            self._job.memoise_each("keys", inputs, survey, threads=piece_threads(), counted=False, spread=True)
        )
        return {source.name: [*chain.from_iterable(islice(found, len(sections)))] for source, sections in cut}

    def _section_units(
        self, source: Source, sections: Sequence[Any], findings: list[Finding] | None, shaping: Shaping
    ) -> list[Unit]:
        known = None if findings is None else cast(JsonFile, self._text(source)).knowing(findings)
        types = known and hash_record("keys", [[*known.key_types.items()], known.is_plain])

        def opened(section: Any) -> Section:
            return Section(known or self._text(source), section)

        def origin(section: Any, notes: Mapping[str, Any]) -> Origin:
            """Where a row's line is not recorded, its number counts from the section's start."""
            below = source.name if section["is_top"] else f"{source.name} below line {line_above(section)}"
            return Origin(below, [(*run, source.name) if run[1] else run for run in notes["lines"]])

        def unit(section: Any) -> Unit:
            content = [self._how, section, types, section is sections[-1] and source.digest]
            plain = reader_unit(self._job, partial(opened, section), content, shaping, source.name)
            return replace(plain, origin=partial(origin, section), style=lambda _: separator_in(sections[-1]))

        return list(map(unit, sections))


def renumbered(job: RunningJob, names: Sequence[str], files: Sequence[Imported]) -> list[Imported]:
    """A section counts the rows in its `bad` from its own start, since it cannot know how many come before."""
    files, moves, before = list(files), list[tuple[int, Column, int]](), Counter[str]()
    for at, (name, file) in enumerate(zip(names, files, strict=True)):
        for numbers in (it for it in file.asides["bad"] if it.name == "row"):
            if before[name] and has_values(numbers):
                moves.append((at, numbers, before[name]))
            before[name] += file.rows + numbers.rows - numbers.nulls

    def moved(index: int) -> dict[str, Any]:
        _, numbers, rows = moves[index]
        pieces = StoredRows.over(job.store, [numbers]).pieces()
        parts = [job.write_part(pa.table({"row": pc.add(piece.table["row"], rows)})) for piece in pieces]
        return pack_columns(columns_over(parts, {"row": "int64"}))

    inputs = [[pack_columns([numbers]), rows] for _, numbers, rows in moves]
    for (at, numbers, _), packed in zip(moves, job.memoise_each("rows", inputs, moved, counted=False), strict=True):
        bad = [unpack_columns(packed)[0] if it is numbers else it for it in files[at].asides["bad"]]
        files[at] = replace(files[at], asides={**files[at].asides, "bad": bad})
    return files
