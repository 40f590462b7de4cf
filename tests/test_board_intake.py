"""The board's Intake pages: ARC's tutorial in Chromium, and what the forms do with bad input."""

import csv
import html
import io
import re
import time
import tomllib
import zipfile
from collections import Counter

import pytest
from boards import board as board
from boards import browser as browser
from boards import page as page
from boards import running_board
from conftest import Project
from playwright.sync_api import expect
from werkzeug.datastructures import FileStorage

from accel.datasets.specs import resolve_job

MATCH = """SELECT 1 FROM alias_table WHERE id_source LIKE '%animal%'
AND {} (SELECT 1 FROM alias_table WHERE id_ligne=0 AND lower(ligne) LIKE '%;popularity;%')"""
NAIVE_COST = "regexp_replace({v_cost},'[^0123456789]','','g')::int*0.89"
COST = "(nullif(regexp_replace({v_cost},'[^0123456789]','','g'),'')::int*0.89)::int"
FILES = ["DEFAULT_animals-001.csv", "DEFAULT_animals-002.csv", "DEFAULT_animals-003-aquatic.csv"]


class User:
    """Works links, buttons and forms by their names, with Enter and Ctrl+Enter."""

    def __init__(self, page):
        self.page = page

    def follow(self, *names):
        for name in names:
            self._enter(self.page.get_by_role("link", name=name, exact=True).first)

    def press(self, name, said):
        self._enter(self.page.get_by_role("button", name=name, exact=True))
        expect(self.page.get_by_role("status")).to_contain_text(said, timeout=60_000)

    def save(self, values, within=None):
        scope = self.page.get_by_role("region", name=within) if within else self.page
        for label, value in values.items():
            control = scope.get_by_label(label, exact=True)
            control.select_option(value[0]) if isinstance(value, list) else control.fill(value)
        self._enter(control, "Control+Enter")

    def column(self, region, number):
        return self.page.get_by_role("region", name=region).locator(f"tbody td:nth-child({number})")

    def downloaded(self, control):
        with self.page.expect_download() as download:
            control.press("Enter")
        return download.value.path().read_bytes()

    def _enter(self, control, key="Enter"):
        with self.page.expect_navigation():
            control.press(key)


def test_the_arc_tutorial_from_an_empty_project(board, page, shared_data):
    user = User(page)

    def add_norm(name, exists, encoding):
        user.follow("Norms")
        user.save({"Name": name, "Match": MATCH.format(exists), "Validity": "SELECT '2020-06-01'"})
        user.follow(name)
        user.save({"Version": "v001", "Valid from": "2020-01-01", "Valid to": "2025-01-01", "Sandboxes": "bas1"})
        user.follow("v001")
        user.save({"Format": ["csv"], "Separator": ";", "Encoding": encoding})

    def fill_mapping(cost):
        user.press("Generate a blank mapping", "Generated")
        expect(page.get_by_label("id_animal")).to_have_value("{pk:animal}")
        game = "case when {id_norme} like 'ZT1%' then 'Zoo Tycoon 1' end"
        user.save({"animal_name": "{v_animal}", "conservation_status": "{v_status}", "game_name": game} | cost)

    page.goto(board.address)
    user.follow("Intake", "Models")
    for name in "bio", "test":
        user.save({"Name": name})
    user.press("Delete test", "Deleted")
    user.follow("bio")
    user.save({"Name": "animal"}, "Tables")
    fields = {"animal_name": "text", "cost_in_euros": "float", "conservation_status": "text", "game_name": "text"}
    for name, kind in (fields | {"id_source": "text", "id_animal": "bigint"}).items():
        user.save({"Name": name, "Type": kind}, "Fields")
    user.save({"Filter by field": "id"}, "Fields")
    for order in ["id_animal", "id_source"], ["id_source", "id_animal"]:
        user.follow("Type")
        expect(user.column("Fields", 1)).to_have_text(order)
    add_norm("ZT1_V001", "NOT EXISTS", "ISO-8859-1")

    user.follow("Sandbox", "bas1")
    page.get_by_label("Files or archives").set_input_files(sorted((shared_data / "arc").glob("animals-*.csv")))
    user.press("Register", "3 new")
    user.press("Run to load", "2 OK, 1 KO")
    user.follow("load: 1 KO")
    expect(user.column("Files", 5)).to_have_text([re.compile(f"No norm matches {FILES[1]}")])
    user.follow("load: 2 OK")
    expect(user.column("Files", 4)).to_have_text(["2020-06-01 A"] * 2)
    with zipfile.ZipFile(io.BytesIO(user.downloaded(page.get_by_role("button", name="Download")))) as loaded:
        assert loaded.namelist() == [FILES[0], FILES[2]]
        assert b"v_location_era" in loaded.read(FILES[0])
    user.press("Run to map", "0 OK, 3 KO")
    assert re.search(r"Failures intake bas1 .* KO: 3 of 3 files", board.get("/").text)
    user.press("Undo load", "back before load")
    expect(page.get_by_role("link", name="register: 3 OK")).to_be_visible()
    assert "Failures" not in board.get("/").text

    user.follow("Norms", "ZT1_V001", "v001", "Map")
    fill_mapping({"cost_in_euros": "lenght({v_cost})"})
    expect(page.get_by_label("cost_in_euros")).to_be_focused()
    expect(page.get_by_label("cost_in_euros")).to_have_accessible_description(re.compile("lenght"))
    expect(page.get_by_label("animal_name")).to_have_value("{v_animal}")
    page.get_by_label("cost_in_euros").fill(COST)
    user.follow("Type")
    user.save({"Filter by field": "game"})
    expect(page.get_by_label("cost_in_euros")).to_have_count(0)
    assert "v_animal" not in (board.project.root / "intake/norms.toml").read_text()
    user.press("Save", "Saved")
    add_norm("ZT2_V001", "EXISTS", "UTF-8")
    user.follow("Map")
    fill_mapping({"cost_in_euros": NAIVE_COST})
    user.follow("Sandbox")
    user.press("Run to map", "2 OK, 1 KO")
    user.follow("map: 1 KO")
    expect(user.column("Files", 5)).to_have_text([re.compile("cost_in_euros.*Non-Adoptable")])
    user.follow("ZT2_V001", "v001", "Map")
    expect(page.locator(".columns")).to_contain_text("{v_popularity}")
    user.save({"cost_in_euros": COST})
    user.follow("Sandbox")
    user.press("Run to map", "3 OK, 0 KO")

    user.follow("@bas1.bio.animal")
    expect(page.locator(".lead")).to_contain_text("251 rows")
    costs = Counter()
    for row in csv.DictReader(io.StringIO(user.downloaded(page.get_by_text("Download all as CSV")).decode())):
        costs[row["id_source"]] += float(row["cost_in_euros"] or 0)
    assert costs == dict(zip(FILES, [154_619, 1_747_965, 56_340], strict=True))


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
def shared_board(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("intake").resolve())
    project.write("accel.toml", "slices = 2\n")
    with running_board(project) as board:
        yield board
    project.stop()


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
