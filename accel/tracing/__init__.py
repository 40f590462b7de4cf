"""Seeing what a job reads."""
