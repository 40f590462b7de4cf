"""A throwaway PostgreSQL server on the loopback interface, for benchmarks and tests."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PASSWORD = "pg-Secret-7391"


@dataclass(frozen=True)
class Server:
    programs: Path
    port: int

    def url(self, database: str = "postgres", login: str = f"accel:{PASSWORD}") -> str:
        return f"postgresql://{login}@127.0.0.1:{self.port}/{database}"

    def psql(self, database: str = "postgres") -> list[str]:
        return [str(self.programs / "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", self.url(database)]

    def run(self, sql: str, database: str = "postgres") -> str:
        return subprocess.run(self.psql(database), input=sql, text=True, stdout=subprocess.PIPE, check=True).stdout


def find_programs() -> Path | None:
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


@contextmanager
def postgresql_server(programs: Path) -> Iterator[Server]:
    # It refuses to run as root.
    owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="accel-postgresql-") as folder:

        def run(program: str, *arguments: str) -> None:
            user, group = (owner.pw_uid, owner.pw_gid) if owner else (None, None)
            command = [str(programs / program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, group=group, stdout=subprocess.DEVNULL, check=True)

        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if owner else ():
            shutil.chown(path, "nobody")
        run("initdb", "-U", "accel", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k '' -F -c TimeZone=Asia/Tokyo")
        try:
            yield Server(programs, port)
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
