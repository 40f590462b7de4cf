"""Recognising mixed files by rule, and loading them into one data model. docs/intake.md is the manual."""

from accel.intake.reading import read_rules
from accel.intake.rules import Problem, Rules, RulesError
from accel.intake.sandbox import Sandbox, sandbox_names
from accel.intake.state import STAGES, FileStatus, status_matrix
from accel.intake.vetting import check

__all__ = [
    "STAGES",
    "FileStatus",
    "Problem",
    "Rules",
    "RulesError",
    "Sandbox",
    "check",
    "read_rules",
    "sandbox_names",
    "status_matrix",
]
