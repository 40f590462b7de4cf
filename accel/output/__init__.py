"""Rows as text, CSV and workbooks."""
