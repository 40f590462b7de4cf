"""The web board. It parses requests, calls what the command line calls, and renders templates."""
