"""The rule language. A rule is parsed into a tree of known names and evaluated over arrays: it is never run as code.

rule    = all {"or" all}            sum     = product {("+" | "-") product}
all     = test {"and" test}         product = factor {("*" | "/") factor}
test    = "not" test | sum {("<" | "<=" | ">" | ">=" | "==" | "!=") sum}
factor  = number | "-" factor | "(" rule ")" | "abs(" sum ")" | calendar | statistic "(" channel ["," channel] ")"
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.studies.concepts.summaries import (
    CALENDAR,
    SPECTRAL,
    STATISTICS,
    ScopeSummaries,
    list_statistics,
)

MAX_RULE_LENGTH, MAX_RULE_DEPTH = 400, 24
COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "negative": np.negative,
    "abs": np.abs,
}
# Fuzzy logic on degrees between 0 (false) and 1 (true).
LOGIC: dict[str, Callable[..., Array]] = {
    "and": np.minimum,
    "or": np.maximum,
    "not": lambda degree: 1 - degree,
}
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
IDENTIFIER = r"[^\W\d][\w.]*"
TOKEN = re.compile(rf"""{NUMBER}|{IDENTIFIER}|"(?:[^"\\]|\\.)*"|'[^']*'|[<>=!]=|\S""")


@dataclass(frozen=True)
class RuleNode:
    """An operator and its `operands`, a statistic and its `channels`, or a "number" and its `value`."""

    name: str
    operands: tuple[RuleNode, ...] = ()
    channels: tuple[str, ...] = ()
    value: float = 0.0

    @property
    def is_condition(self) -> bool:
        return self.name in COMPARISONS or self.name in LOGIC

    def walk(self) -> Iterator[RuleNode]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


def quote_channel(channel: str) -> str:
    """Return the channel's name as it is written in a rule."""
    return channel if re.fullmatch(IDENTIFIER, channel) else json.dumps(channel, ensure_ascii=False)


def parse_rule(text: str, scope: str, channels: Sequence[str]) -> RuleNode:
    """Parse a rule. `channels` starts with the target, which only a look-back rule may name."""
    if len(text) > MAX_RULE_LENGTH:
        raise DynaprobeError(
            f"The rule has {len(text)} characters, and the limit is {MAX_RULE_LENGTH}. Split it."
        )
    parser = _RuleParser(TOKEN.findall(text), scope, channels)
    rule = parser.parse_disjunction()
    parser.expect("", 'the end, "and" or "or"')
    if not rule.is_condition:
        raise DynaprobeError('The rule gives a number. Compare it with something, as in "… > 3".')
    return rule


class _RuleParser:
    def __init__(self, tokens: list[str], scope: str, channels: Sequence[str]) -> None:
        self.tokens, self.scope, self.channels, self.depth = ["", *reversed(tokens)], scope, channels, 0

    def take(self, *candidates: str) -> str:
        return self.tokens.pop() if self.tokens[-1] in candidates else ""

    def build_syntax_error(self, expected: str) -> DynaprobeError:
        actual = f'"{self.tokens[-1]}"' if self.tokens[-1] else "the end of the rule"
        return DynaprobeError(f"Expected {expected}, but found {actual}.")

    def expect(self, token: str, description: str = "") -> None:
        if self.tokens[-1] != token:
            raise self.build_syntax_error(description or f'"{token}"')
        self.tokens.pop()

    def parse_chain(self, operators: Sequence[str], operand: Callable[[], RuleNode]) -> RuleNode:
        node = operand()
        while operator := self.take(*operators):
            node = _apply_operator(operator, node, operand())
        return node

    def parse_nested(self, inner: Callable[[], RuleNode]) -> RuleNode:
        self.depth += 1
        if self.depth > MAX_RULE_DEPTH:
            raise DynaprobeError(f"The rule nests more than {MAX_RULE_DEPTH} deep. Simplify it.")
        node = inner()
        self.depth -= 1
        return node

    def parse_disjunction(self) -> RuleNode:
        return self.parse_chain(["or"], lambda: self.parse_chain(["and"], self.parse_comparison))

    def parse_comparison(self) -> RuleNode:
        if self.take("not"):
            return _apply_operator("not", self.parse_nested(self.parse_comparison))
        left, node = self.parse_sum(), None
        while operator := self.take(*COMPARISONS):
            comparison = _apply_operator(operator, left, left := self.parse_sum())
            node = _apply_operator("and", node, comparison) if node else comparison
        return node or left

    def parse_sum(self) -> RuleNode:
        return self.parse_chain("+-", lambda: self.parse_chain("*/", self.parse_factor))

    def parse_factor(self) -> RuleNode:
        if self.take("-"):
            return _apply_operator("negative", self.parse_nested(self.parse_factor))
        if self.take("("):
            node = self.parse_nested(self.parse_disjunction)
            self.expect(")")
            return node
        if re.fullmatch(NUMBER, self.tokens[-1]):
            return RuleNode("number", value=float(self.tokens.pop()))
        if not re.fullmatch(IDENTIFIER, self.tokens[-1]) or self.tokens[-1] in LOGIC:
            raise self.build_syntax_error("a number or a statistic")
        if (name := self.tokens.pop()) in CALENDAR:
            return RuleNode(name)
        if name in self.channels and self.tokens[-1] != "(":
            raise DynaprobeError(f'"{name}" is a channel. Name a statistic of it, such as mean({name}).')
        if name in SPECTRAL and self.scope != "lookback":
            raise DynaprobeError(f'"{name}" is for look-back concepts only.')
        if name not in (valid := [*list_statistics(self.scope), *CALENDAR, "abs"]):
            raise build_unknown_name_error("statistic", name, valid)
        self.expect("(")
        if name == "abs":
            node = _apply_operator(name, self.parse_nested(self.parse_disjunction))
        else:
            channels = [self.parse_channel()]
            if name == "corr":
                self.expect(",", "a comma and a second channel")
                channels.append(self.parse_channel())
            node = RuleNode(name, channels=tuple(channels))
        self.expect(")", '")" (a name with spaces or signs goes in quotes)')
        return node

    def parse_channel(self) -> str:
        name = self.tokens[-1]
        if len(name) > 1 and name[0] in "'\"":
            try:
                name = json.loads(name) if name[0] == '"' else name[1:-1]
            except ValueError:
                raise self.build_syntax_error("a name in which each backslash is doubled") from None
        elif not re.fullmatch(f"{IDENTIFIER}|{NUMBER}", name):
            raise self.build_syntax_error("a channel")
        allowed = self.channels if self.scope == "lookback" else self.channels[1:]
        if name == self.channels[0] and name not in allowed:
            raise DynaprobeError(
                f'A rule for the horizon cannot name the target, "{name}": its future is what is forecast. '
                "Use a covariate, or make this a look-back concept."
            )
        if name not in allowed:
            raise build_unknown_name_error("channel", name, allowed)
        self.tokens.pop()
        return name


def _apply_operator(operator: str, *operands: RuleNode) -> RuleNode:
    if any(operand.is_condition != (operator in LOGIC) for operand in operands):
        takes, received = ("conditions", "a number") if operator in LOGIC else ("numbers", "a condition")
        raise DynaprobeError(f'"{operator}" takes {takes}, but was given {received}.')
    return RuleNode(operator, operands)


def evaluate_expression(node: RuleNode, summaries: ScopeSummaries) -> Array:
    """Return the value of an arithmetic node, with shape (window, span)."""
    if node.name == "number":
        return np.full(summaries.shape, node.value)
    if node.name in ARITHMETIC:
        with np.errstate(all="ignore"):
            return ARITHMETIC[node.name](
                *(evaluate_expression(operand, summaries) for operand in node.operands)
            )
    return summaries(node.name, *node.channels)


def evaluate_condition(
    rule: RuleNode, summaries: ScopeSummaries, compare: Callable[[RuleNode], Array] | None = None
) -> Array:
    """Return 1 where `rule` holds and 0 elsewhere, with shape (window, span).

    If `compare` is given, it computes a degree for each comparison, and the result is a degree too.
    """
    if rule.name in LOGIC:
        return LOGIC[rule.name](
            *(evaluate_condition(operand, summaries, compare) for operand in rule.operands)
        )
    if compare:
        return compare(rule)
    return COMPARISONS[rule.name](
        *(evaluate_expression(operand, summaries) for operand in rule.operands)
    ).astype(np.float32)


def classify_rule(rule: RuleNode) -> str:
    """Return the kind of the rule's statistic that is hardest for the network to recognize."""
    kinds = {STATISTICS[node.name].kind for node in rule.walk() if node.name in STATISTICS}
    return next((kind for kind in ("shape", "relation", "spread", "level") if kind in kinds), "calendar")
