"""What the tests of modules share."""

import itertools

import pytest

from accel import loads
from accel.jobs.specs import resolve_dataset

_NUMBERS = itertools.count()


class Table:
    """A table of its own in the warm project."""

    def __init__(self, project):
        self.project, self.store, self.name = project, project.store, f"loaded{next(_NUMBERS)}"

    def run(self, slug, status="completed", **options):
        load = loads.run_load(self.store, slug, self.name, options)
        assert load.status == status, load.message
        return load

    def file(self, text, suffix=".csv"):
        return str(self.project.write(f"input/load{next(_NUMBERS)}{suffix}", text))

    def csv(self, text, status="completed", **options):
        return self.run("csv-import", status, file=self.file(text), **options)

    def reverse(self, load):
        return loads.reverse_load(self.store, load.id)

    def errors(self, load):
        return list(loads.load_errors(self.store, load.jobs).iterate(None, ["row", "line", "column", "value"]))

    def module(self, etl_type, body, **details):
        """Register a module whose class has this body."""
        slug = f"own{next(_NUMBERS)}"
        details = {"name": f"Module {slug}", "slug": slug, "etl_type": etl_type, "classname": "Own", **details}
        head = f"from accel.loads import *\ndetails = {details!r}\nclass Own({etl_type.title()}Module):\n"
        path = self.project.root / f"modules/{slug}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(head + body)
        return loads.register(self.store, path)

    @property
    def dataset(self):
        return resolve_dataset(self.store, f"@{self.name}")

    @property
    def rows(self):
        return [tuple(row.values()) for row in self.dataset.to_arrow(chain=True).to_pylist()]


@pytest.fixture
def table(warm_project):
    return Table(warm_project)
