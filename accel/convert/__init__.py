"""The one converter: text to typed columns, and typed values back to text.

    converter.convert_rows      a stream of rows, typed and stored
    columns.convert_values      one array
    formatting.format_values    dates and numbers as text, by pattern
    texts.as_texts              any values as the text that is printed and searched
    rejects.Rejects             the rows that any step sets aside

A type's name is a `Target` (targets), which lists the `Reading`s that may lead to it (readings, numbers, dates).
Each is tried on a column's distinct cells (cells, columns), and a `Verdict` picks one for the whole column (verdicts).
"""

from accel.convert.columns import convert_values as convert_values  # MOVED
from accel.convert.converter import Converted as Converted  # MOVED
from accel.convert.formatting import format_values as format_values  # MOVED
from accel.convert.old import Converter as Converter  # OLD: use convert_rows
from accel.convert.old import Draft as Draft  # OLD: use convert_rows
from accel.convert.rejects import Origin as Origin  # OLD: use accel.datasets.origins.Origin
from accel.convert.targets import Typing as Typing  # MOVED
from accel.convert.verdicts import earlier_choices as earlier_choices  # MOVED
