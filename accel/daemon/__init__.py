"""The project's daemon: it decides what to reuse, runs the rest and publishes it."""
