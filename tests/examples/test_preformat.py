"""The example project's preformat build."""

from conftest import ROOT


def test_three_styles_become_one_report(project):
    for name in "input/users.csv", "input/payments.csv", "input/expenses.csv", "builds/build_preformat.py":
        project.write(name, (ROOT / name).read_bytes())
    project.ax("run", "preformat")
    assert (project.root / "results/report.csv").read_text().splitlines() == [
        "login,Team,Created,paid,spent,last_expense",
        "alpha.user,Sales,2012-02-10 22:12:35,13700.75,1234.5,2013-01-14",
        "beta.user,Support,2012-03-04 09:05:00,980,79.9,2013-02-05",
        "gamma.user,Sales,2012-11-23 00:30:10,3400,,",
    ]
