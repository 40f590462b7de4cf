"""Whole-command timings against peers. Run `python -m benchmarks --help`."""
