"""Accel, a build system for data."""
