"""The one converter: text to typed columns, and typed values back to text.

A whole file, in the pass that parses it:

    typing = Typing(types='auto', defaults={}, filter_bad=False, timezone=None)   # asdict(typing) is a memo key
    earlier = earlier_choices(previous, names)            # JSON-like: it belongs in the memo key too
    converter = Converter(typing, names, write_part=job.write_part, earlier=earlier, owner=filename)
    drafts = list(file.map_tables(converter.draft))       # any thread; keep them in file order
    converted = converter.finish(drafts, again=tables_at, origin=Origin(filename, lines))

`tables_at(indexes)` yields the tables of those pieces once more, in order. It is called only if a piece was
converted under a reading that the rest of its column overruled. Pieces may hold text, bytes or typed columns.
`converted` has `columns`, `rows`, `lines` and `details` for the manifest, and `bad`, the columns of the rows that
`filter_bad` took out. `remembered`, in the module `converted`, puts it through `job.memoise`.

One array at a time:

    convert_values(values, 'decimal(12,2):#,##0.00')      # .values, and .bad: true where a cell does not fit
    format_values(values, 'yyyy-MM-dd')                   # text; null stays null
"""

from accel.convert.chaining import earlier_choices
from accel.convert.columns import Outcome, convert_values
from accel.convert.converted import Converted
from accel.convert.driver import Converter, Draft, Piece, Typing
from accel.convert.output import format_values
from accel.convert.rejects import Origin

__all__ = [
    "Converted",
    "Converter",
    "Draft",
    "Origin",
    "Outcome",
    "Piece",
    "Typing",
    "convert_values",
    "earlier_choices",
    "format_values",
]
