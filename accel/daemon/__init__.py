"""The project's daemon: scheduling and publishing."""
