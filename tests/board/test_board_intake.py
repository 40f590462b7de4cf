"""The board's Intake pages: what the forms do with bad input."""

import html
import io
import re
import time
import tomllib

import pytest
from boards import running_board
from werkzeug.datastructures import FileStorage

from accel.jobs.specs import resolve_job

RULES = """
[models.m.t]
a = "text"

[norms.N]
model = "m"
match = "SELECT 1"
validity = "SELECT '2020-06-01'"

[[norms.N.rulesets]]
map.a = "{v_a}"
"""
MAP = "/intake/ruleset?norm=N&ruleset=0&stage=map"


@pytest.fixture(scope="module")
def shared_board(module_project):
    with running_board(module_project) as board:
        yield board


@pytest.fixture
def site(shared_board):
    for path in shared_board.project.root.glob("intake/*"):
        path.unlink()
    shared_board.rules = shared_board.project.write("intake/rules.toml", RULES)
    return shared_board


def versions(answer):
    return html.unescape(re.search(r'name="seen" value="(.*?)"', answer.body)[1])


def send(site, path, sheet, typed, *, seen=None, **more):
    fields = {f"typed.{key}": text for key, text in typed.items()}
    return site.post(path, sheet=sheet, seen=seen or versions(site.get(path)), **fields, **more)


def test_a_file_changed_meanwhile_is_not_overwritten(site):
    seen = versions(site.get(MAP))
    site.rules.write_text(theirs := RULES.replace("{v_a}", "{v_theirs}"))
    refused = send(site, MAP, "mapping", {"a": "{v_mine}"}, seen=seen, entry="", status=409)
    assert "{v_mine} The file now has: {v_theirs}" in refused.text
    send(site, "/intake/norms", "norm", {}, seen=seen, entry="N", action="delete", status=409)
    sorted_meanwhile = send(site, MAP, "mapping", {"a": "{v_mine}"}, seen=seen, entry="", action="show")
    assert "{v_mine}" in sorted_meanwhile.text and versions(sorted_meanwhile) == seen
    assert site.rules.read_text() == theirs
    send(site, MAP, "mapping", {"a": "{v_mine}"}, seen=versions(refused), entry="")
    assert site.rules.read_text() == RULES.replace("{v_a}", "{v_mine}")

    assert "For gone you typed: {v_gone}" in send(site, MAP, "mapping", {"gone": "{v_gone}"}, entry="", status=422).text

    site.rules.write_text("[broken")
    for action, status in ("save", 422), ("show", 200):
        kept = send(site, MAP, "mapping", {"a": "{v_kept}"}, seen=seen, entry="", action=action, status=status).text
        assert "{v_kept}" in kept and "cannot be read as TOML" in kept
    assert "cannot be read as TOML" in site.get("/intake").text
    send(site, "/intake/file?name=intake/rules.toml", "file", {"text": RULES}, entry="")
    assert "in the rules" not in site.get("/intake").text


def test_each_stages_form_saves_and_keeps_what_it_refuses(site):
    for stage, sheet, good, bad in [
        ("load", "load rule", {"format": "fixed", "widths": "[2, 3]"}, {"widths": "[2, oops"}),
        ("restructure", "column", {"name": "v_b", "sql": "upper({v_a})"}, {"sql": "oops({v_a})"}),
        ("control", "rule", {"kind": "check", "argument": "{v_b} <> 'x'"}, {"argument": "oops({v_b})"}),
        ("filter", "filter", {"filter": "{v_b} <> 'y'"}, {"filter": "oops({v_b})"}),
    ]:
        path, ((key, text),) = MAP.replace("=map", f"={stage}"), bad.items()
        refused = html.unescape(send(site, path, sheet, good | bad, status=422).body)
        assert text in refused and re.findall(r'name="typed.(\w+)" aria-invalid', refused) == [key]
        send(site, path, sheet, good)
        assert good[key] in site.rules.read_text() and good[key] in html.unescape(site.get(path).body)


def test_names_and_sql_stay_text(site):
    name, sql = '../<b>"x"]\\ & y', "SELECT 1 -- </textarea><b>''' \"\"\" \\\n[models.evil]"
    typed = {"name": name, "model": "m", "match": sql.replace("\n", "\n-- "), "validity": "SELECT '2020-01-01'"}
    assert "<b>" not in send(site, "/intake/norms", "norm", typed).body
    assert sorted(path.name for path in site.project.root.rglob("*.toml")) == ["accel.toml", "norms.toml", "rules.toml"]
    assert tomllib.loads(site.rules.with_name("norms.toml").read_text()) == {"norms": {typed.pop("name"): typed}}
    assert name in site.get("/intake/norm", norm=name).text
    site.get("/intake/file", name="accel.toml", status=400)
    site.get("/intake", sandbox="../x", status=400)

    secret = site.project.write("private.csv", "a\nhidden words\n")
    for path, sheet, entry, typed in [
        ("/intake/norms", "norm", "N", {"match": f"SELECT 1 FROM read_csv('{secret}')"}),
        (MAP, "mapping", "", {"a": f"(SELECT content FROM read_text('{secret}'))"}),
    ]:
        refused = send(site, path, sheet, typed, entry=entry, status=422)
        assert "aria-invalid" in refused.body and "hidden words" not in refused.body
    assert site.rules.read_text() == RULES


def test_files_are_registered_removed_and_reset(site):
    def act(action, **fields):
        answer = site.post(f"/intake/{action}?sandbox=box", **fields)
        while following := re.search(r'data-load="(/\w+/task/\w+)', answer.body):
            time.sleep(0.05)
            answer = site.get(following[1])
        return answer.text

    def upload(name, data):
        return act("register", files=FileStorage(io.BytesIO(data), name), warehouse="W")

    assert "1 new" in upload("<i>.csv", b"a\nfirst\n") and "1 new" in upload("b.csv", b"a\nsecond\nthird\n")
    refused = upload("cut.gz", b"\x1f\x8b\x08\x00broken")
    assert "cut.gz" in refused and "accel-upload" not in refused
    send(site, "/intake/models", "model", {"name": "bare"})
    send(site, "/intake/model?model=m", "table", {"name": "unfinished"})
    assert "@box.m.t 3 rows History @box.m.unfinished 0 rows" in act("run", stage="map")
    assert site.get("/").rows[0][:2] == ["intake box", "succeeded"]
    assert "<i>" not in site.get("/intake", sandbox="box").body
    assert "third" in site.get("/intake/rows", sandbox="box", stage="filter", file="W_b.csv").text
    assert "up to date" in site.get(f"/job/{resolve_job(site.project.store, '@box.m.t')}/freshness").text
    assert "@box.m.t 2 rows" in act("remove", file="W_<i>.csv")
    assert "@box.m.t 0 rows" in act("reset")
