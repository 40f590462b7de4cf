"""Stores a small project in the present format, as format-N.tar.xz beside this script.

Run it once for each new format, and never replace an archive: every later version of Accel must open them all.
"""

import getpass
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import lmdb

from accel.identity.installation import ACCEL_FOLDER
from accel.store.record import STORE_FORMAT

# Records name the files that were read, so the project is made at a path that any machine could have.
ROOT = Path("/tmp/example-project")
FILES = {
    "accel.toml": "slices = 2\n",
    "input/monday.csv": "id,name,price\n1,tea,2.50\n2,smörgås,4.00\n",
    "input/tuesday.csv": "id,name,price\n3,bun,1.25\n",
    "input/people.csv": "name,born\nAda,1815-12-10\nAlan,1912-06-23\n",
    "methods/a_names.py": """
datasets = ('source',)

def analysis(sliceno):
    return list(datasets.source.iterate_chain(sliceno, 'name'))

def synthesis(analysis_res):
    print('listed')
    return sorted(name for names in analysis_res for name in names)
""",
    "builds/build.py": """
def main(urd):
    job = None
    for day, name in ('2024-01-01', 'monday'), ('2024-01-02', 'tuesday'):
        urd.begin('sales', day)
        job = urd.build('csvimport', filename=name + '.csv', previous=job)
        urd.build('names', source=job)
        urd.finish('sales')
        urd.publish('sales', job, why=name)
""",
    "intake/rules.toml": """
[models.shop.item]
name = "text"

[norms.SALES]
model = "shop"
match = "SELECT 1"
validity = "SELECT '2024-01-01'"

[[norms.SALES.rulesets]]
map.name = "{v_name}"
""",
}
COMMANDS = [
    "run",
    "module run csv-import --table people file=people.csv",
    "module run edit-text --table people column=name operation=upper",
    "intake register input/monday.csv",
    "intake run",
    "verify",
]


def build():
    for name, text in FILES.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text, encoding="utf-8")
    ax = [sys.executable, "-m", "accel"]
    options = {"cwd": ROOT, "env": os.environ | {"LOGNAME": "example", "USER": "example"}, "check": True}
    try:
        for command in COMMANDS:
            subprocess.run([*ax, *command.split()], **options)
    finally:
        subprocess.run([*ax, "server", "stop"], **options)


def drop_caches():
    """Urd is copied without its free pages, which hold whatever was there before."""
    urd = ROOT / "workdirs/urd.db"
    old = urd.rename(urd.with_name("old"))
    urd.mkdir()
    with lmdb.open(str(old), max_dbs=64) as database:
        caches = [database.open_db(name) for name in (b"files", b"syntax")]
        with database.begin(write=True) as transaction:
            for cache in caches:
                transaction.drop(cache, delete=False)
        database.copy(str(urd), compact=True)
    for folder in old, ROOT / "workdirs/dev/objects/.checked":
        shutil.rmtree(folder)


def anonymous(member):
    private = ACCEL_FOLDER, sys.prefix, f"{Path.home()}/", f'"{getpass.getuser()}"'
    if member.isfile() and member.name.endswith((".json", ".mdb", ".pickle")):
        data = (ROOT / member.name).read_bytes()
        assert not [text for text in private if text.encode() in data], f"{member.name} tells of this machine"
    if "__pycache__" in member.name:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    ROOT.mkdir()
    try:
        build()
        drop_caches()
        with tarfile.open(Path(__file__).with_name(f"format-{STORE_FORMAT}.tar.xz"), "x:xz") as archive:
            archive.add(ROOT, ".", filter=anonymous)
    finally:
        shutil.rmtree(ROOT)
