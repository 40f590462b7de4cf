"""One module for each group of benchmarks, with a function `measure(bench)`."""
