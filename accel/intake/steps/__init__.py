"""Intake's private methods, which are built as 'intake.NAME', and what they share."""
