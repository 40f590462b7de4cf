"""Stopping a method from the Accelerator that compares text with bytes, which is always false.

Its `csvimport` gives bytes where ours gives text. Python warns of such a comparison if it was started with -b.
"""

import linecache
import os
import re
import warnings
from typing import Any

from accel.base.errors import UserError
from accel.datasets.column_order import accelerator_settings
from accel.identity.installation import is_users_file
from accel.store.store import Store


def refuse_bytes_comparisons() -> None:
    """Only in users' own code, and only while the project has the Accelerator's settings. Else they pass in silence."""
    show = warnings.showwarning

    def judge(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any, **more: Any
    ) -> None:
        if category is not BytesWarning:
            show(message, category, filename, lineno, *rest, **more)
        elif (
            str(message) == "Comparison between bytes and string"
            and is_users_file(filename)
            and accelerator_settings(Store.current().project.root, os.path.dirname(filename))
            and not _allows_for_both(linecache.getline(filename, lineno))
        ):
            raise UserError(
                "This line compares text with bytes, which are never equal. csvimport gives text, where the "
                "Accelerator gave bytes: drop the b from b'...', or import with encoding='bytes'."
            )

    warnings.showwarning = judge


def _allows_for_both(code: str) -> bool:
    """As `value in (b'', '')` does."""
    literals = re.findall(r"""\b[bB](['"])(.*?)\1|(['"])(.*?)\3""", code)
    as_bytes = {content for quote, content, _, _ in literals if quote}
    return bool(as_bytes) and as_bytes <= {content for _, _, quote, content in literals if quote}
