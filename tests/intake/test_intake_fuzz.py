"""Mutated rule files: each gives rules, or problems with a place, and never another error."""

import copy
import datetime
import random
import tomllib

import pytest
import tomlkit
from seeds import SEEDS

from accel.identity.values import encode
from accel.intake import check, read_rules
from accel.intake.running import stage_rules

MODEL = 'models.m = { t = { a = "text", id_u = "bigint" }, u = { b = { type = "numeric(5,2)", comment = "c" } } }\n'
NORM = """
[norms.N]
model = "m"
match = "SELECT 1 FROM alias_table WHERE id_ligne < 3"
validity = "SELECT '2020-06-01'"
[[norms.N.rulesets]]
"""
RULESETS = [
    'load = { separator = ";", quotes = "\'", escape = "\\\\", newline = "|", comment = "#", encoding = "latin1" }',
    'load = { format = "fixed", positions = [[1, 2], [3, 4]], labels = ["a", "b"], skip_lines = 1 }',
    'load = { format = "fixed", widths = [1, 2], label_lines = 1, optional = ["c"] }',
    'load = { format = "keyvalue", separator = "=", hierarchy = { p = ["a", "q"], q = ["b"] }, paths.a = "p/a" }',
    'load = { format = "excel", sheet = 1 }\nvalid_from = 2020-01-01\nvalid_to = "2021-01-01"\nsandboxes = ["s"]',
    'restructure.columns.v_c = "substr({v_a}, 2)::numeric"\nfilter = "{v_c} > 1 -- {x}"',
    'control = [{ name = "n", check = "{v_a} LIKE \'a\'", action = "exclude", reject_above = "5%" }]',
    'control = [{ column = "{v_a}", length = [1, 2] }, { column = "v_a", values = ["a"] }, { unique = ["v_a"] }]',
    'control = [{ column = "v_a", pattern = "a" }, { column = "v_a", date = "yyyy" }, { column = "id", number = "0" }]',
    'map = { a = "{v_a} || {pk:u}", id_t = "{pk:mapping_m_t_ok}", u.b = "to_char({v_b}::date, \'YY\')" }',
]
WORDS = [
    *"{}()[]'\";,.\\%$ \n\0é",
    "",
    "{pk:t}",
    "{pk:}",
    "{id}",
    "{{v_a}}",
    "/*",
    "--",
    "$$",
    "::",
    "*",
    "@x",
    "\ue000",
]
WORDS += ["a", "t", "u", "id", "id_t", "id_source", "bytes", "idna", "values_from", "required", "SELECT 1", "dev-0"]
VALUES = [0, -1, 2**31, 2**63 - 1, 1.5, float("nan"), True, False, [], {}, [[]], [{}], [0, 0], ["a", "a"], {"a": 1}]
VALUES += [datetime.date.min, datetime.time(1), datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)]


def slots(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from slots(value)


def mutated(chance):
    document = tomllib.loads(MODEL + NORM + chance.choice(RULESETS))
    within = document if chance.random() < 0.3 else document["norms"]["N"]["rulesets"][0]
    node, key = chance.choice(list(slots(within)))
    how = chance.random()
    if how < 0.15 and isinstance(node, dict):
        node[chance.choice(WORDS)] = node.pop(key)
    elif how < 0.2:
        del node[key]
    elif how < 0.7 and isinstance(text := node[key], str):
        at = chance.randint(0, len(text))
        node[key] = text[:at] + chance.choice(WORDS) + text[at + chance.choice([0, 1, 99]) :]
    else:
        node[key] = copy.deepcopy(chance.choice(chance.choice([WORDS, VALUES, VALUES])))
    return tomlkit.dumps(document)


def problems_of(store, text):
    rules = read_rules(store, {"intake/rules.toml": text})
    problems = check(store, rules)
    assert all(problem.place.file == "intake/rules.toml" and problem.cause for problem in problems)
    for norm in () if problems else rules.norms.values():
        tomllib.loads(rules.template(norm.name))
        for ruleset in norm.rulesets:
            encode(stage_rules(store, rules.models[norm.model], ruleset))
    return problems


def test_the_rules_that_are_mutated_are_sound(project):
    sets = [f'sandboxes = ["s{n}"]\n{text}' if "sandboxes" not in text else text for n, text in enumerate(RULESETS)]
    assert problems_of(project.store, MODEL + NORM + "\n[[norms.N.rulesets]]\n".join(sets)) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_any_rules_give_records_or_problems(project, seed):
    chance, store, verdicts = random.Random(seed), project.store, set()
    for _ in range(40):
        text = mutated(chance)
        try:
            verdicts.add(bool(problems_of(store, text)))
        except Exception as error:
            error.add_note(text)
            raise
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 5000, "a = 1" + "0" * 5000, "\0", MODEL + NORM + f'map.a = "{"{v_a} || " * 900}1"'],
    ids=["deep", "long", "nul", "deep SQL"],
)
def test_what_cannot_be_parsed_is_a_problem(project, text):
    assert problems_of(project.store, text)
