"""Text that a workbook cannot hold."""

import pytest

from accel.base.errors import UserError
from accel.datasets.rows import StoredRows
from accel.output.workbooks import write_workbook


@pytest.mark.parametrize("text", ["_x0041_x0042_", "_x0041\x01"])
def test_text_that_would_come_back_changed_is_refused(warm_project, tmp_path, text):
    (path := tmp_path / "a.csv").write_text(f"a,b\n1,fine\n2,{text}\n")
    rows = warm_project.urd.build("csvimport", filename=str(path), encoding="utf-8", separator=",").dataset()
    with pytest.raises(UserError, match=r"Row 2, column 'b'.*Export as CSV"):
        write_workbook(StoredRows.of_link(rows), str(tmp_path / "a.xlsx"), progress=lambda done, total: None)
