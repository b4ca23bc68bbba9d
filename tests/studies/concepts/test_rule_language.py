import numpy as np
import pytest

from dynaprobe import DynaprobeError
from dynaprobe.studies.concepts.rule_language import (
    classify_rule,
    evaluate_condition,
    parse_rule,
    quote_channel,
)
from dynaprobe.studies.concepts.summaries import ScopeSummaries

CHANNELS = ("sales", "price", "wind (m/s)")
LEAVES = {"mean(price)": "a", 'max("wind (m/s)")': "b", "slope(sales)": "c", "hour": "d"}


def generate_expression(rng, depth):
    """Text with few brackets, so that precedence matters. Python reads it the same way."""
    choice = rng.integers(6 if depth else 2)
    if choice < 2:
        return rng.choice(list(LEAVES) if choice else ["2", "0.5", "1e1", ".25", "7."])
    if choice < 4:
        return f"{generate_expression(rng, depth - 1)} {rng.choice(list('+-*/'))} {generate_expression(rng, depth - 1)}"
    return rng.choice(["-{}", "({})", "abs({})"]).format(generate_expression(rng, depth - 1))


def generate_rule(rng, depth):
    choice = rng.integers(4 if depth else 1)
    if choice == 0:
        tail = (
            f"{rng.choice(['<', '<=', '>', '>=', '==', '!='])} {generate_expression(rng, 2)}"
            for _ in range(2)
        )
        return " ".join([generate_expression(rng, 2), *list(tail)[: rng.integers(1, 3)]])
    if choice < 3:
        return f"{generate_rule(rng, depth - 1)} {rng.choice(['and', 'or'])} {generate_rule(rng, depth - 1)}"
    return rng.choice(["not {}", "({})"]).format(generate_rule(rng, depth - 1))


def test_random_rules_evaluate_as_in_python(shop_windows):
    rng, summaries = np.random.default_rng(0), ScopeSummaries(shop_windows[0][:12], "lookback", 2)
    values = [summaries("mean", "price"), summaries("max", CHANNELS[2]), summaries("slope", "sales")]
    rows, compared = np.hstack([*values, summaries("hour")]), []
    for text in (generate_rule(rng, 2) for _ in range(300)):
        python = text
        for leaf, letter in LEAVES.items():
            python = python.replace(leaf, letter)
        try:
            expected = [eval(python, dict(zip("abcd", row.tolist(), strict=True))) for row in rows]
        except ZeroDivisionError:
            continue
        if len(text) <= 400:
            assert (
                evaluate_condition(parse_rule(text, "lookback", CHANNELS), summaries)[:, 0].tolist()
                == expected
            ), text
            compared.append(0 < sum(expected) < len(rows))
    assert sum(compared) > 40


def test_mutated_rules_raise_or_evaluate_without_reading_the_target(shop_windows):
    rng, summaries = np.random.default_rng(1), ScopeSummaries(shop_windows[0][:4], "global", 2)
    pieces, accepted = [*"()\"'\\,.-<=!e \n\0é٣", "sales", "not", "corr(price,", "1e999", "abs"], 0
    for _ in range(3000):
        text = generate_rule(rng, 1).replace("sales", "price")
        start = rng.integers(len(text))
        text = text[:start] + str(rng.choice(pieces)) + text[start + rng.integers(6) :]
        try:
            rule = parse_rule(text, "global", CHANNELS)
        except DynaprobeError:
            continue
        accepted += 1
        assert "sales" not in {channel for node in rule.walk() for channel in node.channels}
        assert set(evaluate_condition(rule, summaries).ravel()) <= {0, 1}
    assert 50 < accepted < 1500


def test_any_channel_name_can_be_quoted():
    rng = np.random.default_rng(2)
    names = ["".join(rng.choice(list("a1. \"'\\()é温,\n-"), rng.integers(1, 6))) for _ in range(300)]
    for name in [*names, "and", "hour", "mean", "PM2.5", "7"]:
        assert parse_rule(f"mean({quote_channel(name)}) > 0", "global", ("y", name)).operands[0].channels == (
            name,
        )


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("maen(price) > 1", 'Did you mean "mean"'),
        ("mean(prize) > 1", 'Did you mean "price"'),
        ("price > 1", r"such as mean\(price\)"),
        ("mean(sales) > 1", "cannot name the target"),
        ("corr(price, 'sales') > 0", "cannot name the target"),
        (r'mean("s\u0061les") > 0', "cannot name the target"),
        ("period(price) > 4", "look-back concepts only"),
        ("mean(price)", "gives a number"),
        ("mean(price) and hour > 1", '"and" takes conditions'),
        ("(hour > 1) + 1 > 0", "takes numbers"),
        ("mean(price) = 1", 'found "="'),
        ("mean(price) >", "the end of the rule"),
        ("__import__('os').getcwd() > 0", "Unknown statistic"),
        ("(" * 100 + "hour > 1" + ")" * 100, "nests more than"),
        ("hour > 1" + " + 1" * 200, "the limit is 400"),
    ],
)
def test_an_invalid_rule_raises(rule, message):
    with pytest.raises(DynaprobeError, match=message):
        parse_rule(rule, "subwindow", CHANNELS)


def test_the_longest_rule_evaluates(shop_windows):
    rule = parse_rule("+".join("1" * 197) + "==197", "global", CHANNELS)
    assert evaluate_condition(rule, ScopeSummaries(shop_windows[0], "global", 2)).all()


def test_a_rule_is_of_its_hardest_kind():
    rules = ["mean(price) > 1", "mean(price) > 1 and slope(price) > 0", "hour > 3"]
    assert [classify_rule(parse_rule(rule, "global", CHANNELS)) for rule in rules] == [
        "level",
        "shape",
        "calendar",
    ]
