"""The ax command: parse, call, show."""
