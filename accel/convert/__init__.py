"""The one converter: text to typed columns, and typed values back to text.

    converter.convert_units     files or pieces, typed as one, stored and remembered a batch at a time (drafts)
    columns.convert_values      one array
    formatting.format_values    dates and numbers as text, by pattern
    texts.as_texts              any values as the text that is printed and searched
    rejects.Rejects             the rows that any step sets aside

A type's name is a `Target` (targets), which lists the `Reading`s that may lead to it (readings, numbers, dates).
Each is tried on a column's distinct cells (cells, columns), and a `Verdict` picks one for the whole column (verdicts).
"""
