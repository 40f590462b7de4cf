import pickle
import shlex
import sys
import tomllib

import msgpack
from conftest import ROOT

from accel.base.errors import InputError, JobError, Setting, missing_extra, unpacked


class DoubtError(InputError):
    pass


def doubt():
    remedy = ["Say which, as in ", Setting("types", {"day": "date:dd/MM/yy"}), "."]
    return DoubtError("{1/2/24} could be either.", place="line 2", remedy=remedy).within("a.csv")


def test_each_front_end_words_a_remedy_in_its_own_terms():
    problem = "a.csv: line 2: {1/2/24} could be either."
    assert str(doubt()) == problem + " Say which, as in types={'day': 'date:dd/MM/yy'}."
    assert doubt().worded(lambda setting: f"--{setting.name}") == problem + " Say which, as in --types."
    assert doubt().worded(lambda setting: None) == problem


def test_an_error_keeps_its_fields_between_processes():
    for error, kind in (doubt(), InputError), (JobError("dev-1", "m", {"synthesis": "No."}), JobError):
        sent = unpacked(msgpack.unpackb(msgpack.packb(error.packed())))
        assert type(sent) is kind
        for copy in sent, pickle.loads(pickle.dumps(error)):
            assert (copy.cause, vars(copy)) == (error.cause, vars(error))


def test_the_hint_for_an_extra_installs_its_libraries_in_this_python():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for extra in "dask", "postgresql":
        command = shlex.split(missing_extra(extra, "It").advice().removeprefix("Run: "))
        assert command == [sys.executable, "-m", "pip", "install", *extras[extra]]
