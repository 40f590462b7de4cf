"""Building a method from its source in one call."""

import textwrap
from hashlib import sha256

import pytest

from accel.base.errors import JobError

PRELUDE = """
import pyarrow as pa
from datetime import UTC, date, datetime, time
from decimal import Decimal
datasets = ('source', 'previous')
"""


def build(project, code, /, **inputs):
    code = PRELUDE + textwrap.dedent(code)
    name = f"m{sha256(code.encode()).hexdigest()[:12]}"
    if not (project.root / f"methods/a_{name}.py").exists():
        project.method(name, code)
    return project.urd.build(name, **inputs)


def synthesis(project, body, /, **inputs):
    return build(project, "def synthesis(job):\n" + textwrap.indent(textwrap.dedent(body), "    "), **inputs)


def dataset(project, columns, *, previous=None, **writer_options):
    """A dataset with these columns, given as lists."""
    body = f"job.datasetwriter(previous=datasets.previous, **{writer_options!r}).write_batch({columns!r})"
    return synthesis(project, body.replace("datetime.", ""), previous=previous).dataset()


def failure(run, project, code, /, **inputs):
    """The last line of the message of a job that must fail and leave nothing behind."""
    objects = project.root / "workdirs/dev/objects"
    synthesis(project, "pass")
    before = project.workdir_entries(), set(objects.glob("*.parquet"))
    with pytest.raises(JobError) as caught:
        run(project, code, **inputs)
    assert (project.workdir_entries(), set(objects.glob("*.parquet"))) == before
    return str(caught.value).splitlines()[-1]
