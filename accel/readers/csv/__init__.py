"""Delimited text. `dialect` has the options and the syntax, `sniffing` infers the layout, and `reader` reads rows."""
