"""What is installed: where Python's own files lie, and whether any of it has changed."""

import os
import site
import sys

ACCEL_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
STANDARD = "accel.standard"
# Features' private methods are built as 'FEATURE.NAME', which no method of a project can be called.
STEPS = {"intake": "accel.intake.steps", "loads": "accel.loads.steps"}
_SITE_FOLDERS = (*site.getsitepackages(), site.getusersitepackages())
_PYTHON_PREFIXES = tuple(
    {
        f"{form}/"
        for folder in (*_SITE_FOLDERS, os.path.dirname(os.__file__))
        for form in (folder, os.path.realpath(folder))
    }
)


def is_installed_file(path: str) -> bool:
    """Whether `path` belongs to Python or to an installed package, Accel aside."""
    return (path + "/").startswith(_PYTHON_PREFIXES) and not is_accel_file(path)


def is_accel_file(path: str) -> bool:
    return (path + "/").startswith(ACCEL_FOLDER + "/")


def is_users_file(path: str) -> bool:
    """`path` may be such as '<frozen os>'."""
    return not (path.startswith("<") or is_accel_file(path) or is_installed_file(path))


def is_standard(method_module: str) -> bool:
    """Whether the method is Accel's own, public or private."""
    return method_module.rpartition(".")[0] in (STANDARD, *STEPS.values())


def installation_stamp() -> str:
    """Text that changes when Python, Accel or any package is installed, upgraded, edited or removed."""
    times = [os.stat(folder).st_mtime_ns for folder in _SITE_FOLDERS if os.path.isdir(folder)]
    folders, total = [ACCEL_FOLDER], 0
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(".py"):
                    total += entry.stat().st_ctime_ns
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    return repr([sys.prefix, sys.version, os.environ.get("PYTHONPATH"), ACCEL_FOLDER, times, total])
