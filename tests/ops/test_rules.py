import pytest

from accel.ops.rules import RuleError, read_rule, read_rules, try_rule

TYPES = {"n": "int64"}


@pytest.mark.parametrize(
    ("rule", "key"),
    [
        ({"required": "n", "reject_above": "many"}, "reject_above"),
        ({"column": "m", "length": 2}, "column"),
        ({"column": "n", "length": "long"}, "length"),
        ({"column": "n", "pattern": "("}, "pattern"),
        ({"column": "n", "values": ["x"]}, "values"),
        ({"column": "n"}, None),
    ],
)
def test_an_error_names_the_key_at_fault(rule, key):
    with pytest.raises(RuleError) as caught:
        try_rule(read_rule(rule, TYPES), TYPES)
    assert (caught.value.key, caught.value.place) == (key, "")


def test_among_several_rules_the_place_says_which():
    with pytest.raises(RuleError) as caught:
        read_rules([{"required": "n"}, {"unique": "n", "action": "drop"}], TYPES)
    assert caught.value.place == "Rule 2"
    assert caught.value.cause.startswith("There is no action 'drop'.")
