"""The user's own folder in a place that all users share."""

import os
import stat

from accel.base.errors import UserError


def private_folder(parent: str) -> str:
    """One for each user, and never removed, so a killed process leaves no folder of its own behind."""
    folder = f"{parent}/accel-{os.getuid()}"
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise UserError(f"{folder} must be a folder that only you can open. Remove it and run again.")
    return folder
