"""Noticing code that counts on the Accelerator's order of columns: sorted by name, where ours keep theirs.

Values alone cannot show that. The names in the calling code can, and where they do not, a project that still has the
Accelerator's settings gives reason for doubt. Either can refuse a job, but never changes what one makes.
"""

import ast
import inspect
import linecache
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Self

from accel.base.errors import DatasetUsageError
from accel.identity.installation import is_accel_file, is_installed_file

# The columns of the iteration that began last, for a caller that passes its rows on whole.
latest_read: list[str] = []


def check_unpacking(columns: Sequence[str], root: str) -> None:
    """Call it when users' code iterates without naming its columns."""
    theirs = sorted(columns)
    if theirs == list(columns) or not (site := _CallSite.find()):
        return
    target = next((loop.target for loop in site.loops if loop.iter is site.call), None)
    if isinstance(target, ast.Tuple) and (
        doubt := site.doubt(list(map(ast.unparse, target.elts)), columns, theirs, root)
    ):
        raise DatasetUsageError(
            f"The columns come as {', '.join(columns)}, but the Accelerator gives {', '.join(theirs)}, "
            f"and {doubt}. Name the columns in the call, in the order that you unpack them."
        )


def doubt_about_write(ours: Sequence[str], theirs: Sequence[str], root: str) -> str | None:
    """Why the row that users' code is writing just now may be in the order `theirs`. None if nothing suggests it."""
    site = _CallSite.find()
    if not site or site.callee == "write_dict":
        return None
    values = site.call.args if site.call else []
    if site.callee == "write_list" and values:
        values = values[0].elts if isinstance(values[0], ast.Tuple | ast.List) else [ast.Starred(values[0])]
    rows = {f"*{ast.unparse(loop.target)}" for loop in site.loops if "iterate" in ast.unparse(loop.iter)}
    labels = [label for text in map(ast.unparse, values) for label in (latest_read if text in rows else [text])]
    return site.doubt(labels, ours, theirs, root)


@dataclass(frozen=True)
class _CallSite:
    """Where users' code has called `callee`, a function of ours. `loops` are all those in its file."""

    path: str
    callee: str
    call: ast.Call | None
    loops: Sequence[ast.For | ast.comprehension]

    @classmethod
    def find(cls) -> Self | None:
        frame, callee = inspect.currentframe(), ""
        while frame and is_accel_file(frame.f_code.co_filename):
            callee = frame.f_code.co_name
            frame = frame.f_back
        if frame is None or is_installed_file(path := frame.f_code.co_filename):
            return None
        _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        calls, loops = _calls_and_loops("".join(linecache.getlines(path)))
        return cls(path, callee, calls.get((line, column)), loops)

    def doubt(self, labels: Sequence[str], ours: Sequence[str], theirs: Sequence[str], root: str) -> str | None:
        """`labels` is the code of each value."""
        for_ours = for_theirs = 0
        for label, our, their in zip(labels, ours, theirs, strict=True) if len(labels) == len(ours) else ():
            for_ours += _mentions(label, our) and not _mentions(label, their)
            for_theirs += _mentions(label, their) and not _mentions(label, our)
        # One name could be chance, as in write(id, child) for the columns parent and id.
        if for_theirs > 1 and not for_ours:
            return f"the code has {', '.join(labels)}"
        if for_ours and not for_theirs:
            return None
        settings = accelerator_settings(root, os.path.dirname(self.path))
        return settings and f"this project has its {settings}"


def accelerator_settings(root: str, package: str) -> str | None:
    """The name of a file which shows that the code in the folder `package` may have been written for it."""
    paths = os.path.join(root, "accelerator.conf"), os.path.join(package, "methods.conf")
    return next((os.path.basename(path) for path in paths if os.path.exists(path)), None)


@lru_cache(maxsize=16)
def _calls_and_loops(source: str) -> tuple[dict[object, ast.Call], list[ast.For | ast.comprehension]]:
    """The calls are by the line and column where they end."""
    nodes: list[ast.AST] = []
    with suppress(SyntaxError):
        nodes += ast.walk(ast.parse(source))
    return (
        {(node.end_lineno, node.end_col_offset): node for node in nodes if isinstance(node, ast.Call)},
        [node for node in nodes if isinstance(node, ast.For | ast.comprehension)],
    )


def _mentions(label: str, column: str) -> bool:
    """'First Name' is in row.first_name, and in itself."""
    words = re.findall(r"\w+", label.casefold())
    return label == column or "_".join(re.findall(r"\w+", column.casefold())) in words
