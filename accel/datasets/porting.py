"""Guards for a project that is being ported from the Accelerator: one that still has its settings.

Two habits from there would give wrong answers here in silence: counting on columns being sorted by name, and
comparing imported text with bytes. A guard can fail a job, but never changes what one makes.
"""

import os
import warnings
from collections.abc import Sequence
from typing import Any

from accel.base.errors import DatasetUsageError, UserError
from accel.base.project import Project
from accel.identity.installation import is_users_file
from accel.store.store import Store


def check_column_order(project: Project, ours: Sequence[str], theirs: Sequence[str], remedy: str) -> None:
    """For columns that are about to be taken by position."""
    if list(ours) != list(theirs) and (settings := _accelerator_settings(project)):
        raise DatasetUsageError(
            f"The columns come as {', '.join(ours)}, but the Accelerator has them as {', '.join(theirs)}, "
            f"and this project has its {settings}.",
            remedy=remedy,
        )


def refuse_bytes_comparisons() -> None:
    """Python warns of them if it was started with -b. Those outside a port's own code pass in silence."""
    show = warnings.showwarning

    def judge(message: Warning | str, category: type[Warning], filename: str, *rest: Any, **more: Any) -> None:
        if category is not BytesWarning:
            show(message, category, filename, *rest, **more)
        elif (
            str(message) == "Comparison between bytes and string"
            and is_users_file(filename)
            and _accelerator_settings(Store.current().project)
        ):
            raise UserError(
                "This line compares text with bytes, which are never equal.",
                remedy="csvimport gives text, where the Accelerator gave bytes: "
                "drop the b from b'...', or import with encoding='bytes'.",
            )

    warnings.showwarning = judge


def _accelerator_settings(project: Project) -> str | None:
    names = ["accelerator.conf", *(f"{package.replace('.', '/')}/methods.conf" for package in project.packages)]
    return next((name for name in names if os.path.exists(os.path.join(project.root, name))), None)
