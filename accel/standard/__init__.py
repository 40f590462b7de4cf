"""The standard methods."""
