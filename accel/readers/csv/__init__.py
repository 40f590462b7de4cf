"""Reading delimited text into Arrow tables, on every core and in bounded memory.

`sniffing` infers the dialect and `header` the layout. `pieces` cuts the rest at record ends, `parsing` turns a piece
into a batch, `faults` finds what is wrong with a piece that will not parse, and `reader` joins them up.
"""
