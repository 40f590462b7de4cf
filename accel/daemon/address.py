"""Where a project's daemon listens, and how a client knows that it is the right one."""

import _socket
import os
import stat
from typing import Any

from accel.channel import Channel
from accel.error import ServerError
from accel.identity.hashing import hash_bytes
from accel.identity.installation import installation_stamp
from accel.project import Project


def socket_path(project: Project) -> str:
    """Not in the project: a socket's path is limited to about 100 bytes.

    Nor under $TMPDIR, which can differ between two shells of one user.
    """
    folder = f"/tmp/accel-{os.getuid()}"
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ServerError(f"{folder} must be a folder that only you can open. Remove it and run again.")
    return f"{folder}/{hash_bytes(os.fsencode(project.root))[:24]}.sock"


def log_path(project: Project) -> str:
    return f"{project.urd}/daemon.log"


def stamp(project: Project) -> str:
    """A daemon serves only clients with its own stamp: the same code and the same settings."""
    return hash_bytes(ascii([installation_stamp(), project]).encode())


def connect(project: Project) -> Channel | None:
    """None if no daemon is listening."""
    # The bare socket does all that a client needs, and `socket` is slow to import.
    connection: Any = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(socket_path(project))
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return Channel(connection)
