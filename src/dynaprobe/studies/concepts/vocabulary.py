"""Concepts, and the YAML files that hold them."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import yaml

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.store import replace_atomically
from dynaprobe.studies.concepts.rule_language import RuleNode, parse_rule
from dynaprobe.studies.concepts.summaries import SCOPES

FORMAT_VERSION = "1"
FIELDS = ("name", "definition", "rule")
MAX_FILE_BYTES, MAX_CONCEPTS, MAX_NAME_LENGTH = 500_000, 500, 80


@dataclass(frozen=True)
class Concept:
    """A named rule over one `scope`. `tree` is the parsed `rule`, and `definition` states it in words."""

    scope: str
    name: str
    definition: str
    rule: str
    tree: RuleNode = field(repr=False)

    @classmethod
    def parse(cls, scope: str, name: str, definition: str, rule: str, channels: Sequence[str]) -> Concept:
        # A spreadsheet would interpret other first characters as the start of a formula.
        if not (name[:1].isalnum() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise DynaprobeError(
                f"A name takes up to {MAX_NAME_LENGTH} characters, and starts with a letter or digit."
            )
        return cls(scope, name, " ".join(definition.split()), rule.strip(), parse_rule(rule, scope, channels))

    @property
    def channels(self) -> set[str]:
        return {channel for node in self.tree.walk() for channel in node.channels}


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """A set of concepts with unique names. `origin` states who or what wrote them."""

    concepts: tuple[Concept, ...]
    origin: str

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(self.select_scope(scope))} {scope}" for scope in SCOPES)
        return f"Vocabulary({counts}; origin={self.origin!r})"

    def select_scope(self, scope: str) -> list[Concept]:
        return [concept for concept in self.concepts if concept.scope == scope]

    def with_concepts(self, concepts: Iterable[Concept]) -> Vocabulary:
        return Vocabulary(tuple(concepts), self.origin)

    def take_first(self, counts: Mapping[str, int] | None) -> Vocabulary:
        """Return the first `counts[scope]` concepts of each scope, or all if `counts` is None."""
        return (
            self.with_concepts(c for s in SCOPES for c in self.select_scope(s)[: counts[s]])
            if counts
            else self
        )

    def as_yaml(self) -> str:
        entries = {
            scope: [{key: getattr(concept, key) for key in FIELDS} for concept in self.select_scope(scope)]
            for scope in SCOPES
        }
        document = {"format_version": int(FORMAT_VERSION), "origin": self.origin, **entries}
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the concepts to `path` as a YAML file that you can edit."""
        with replace_atomically(Path(path).expanduser()) as partial:
            partial.write_text(self.as_yaml(), encoding="utf-8")


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, with a numeric suffix if it is among `used_names`."""
    candidates = (f"{name[: MAX_NAME_LENGTH - 4]}_{index}" if index > 1 else name for index in count(1))
    return next(candidate for candidate in candidates if candidate not in used_names)


def read_vocabulary(path: str | os.PathLike[str], channels: Sequence[str]) -> Vocabulary:
    """Read a concept file, and validate its rules against `channels`, of which the first is the target."""
    try:
        with Path(path).expanduser().open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DynaprobeError(
            f"Cannot read the concept file {path}: {error.strerror}. Check its path."
        ) from None
    if len(text) > MAX_FILE_BYTES:
        raise DynaprobeError(f"{path} is over the limit of {MAX_FILE_BYTES // 1000} kB for a concept file.")
    return parse_vocabulary(text, channels, str(path))


def parse_vocabulary(text: str | bytes, channels: Sequence[str], source: str) -> Vocabulary:
    """Parse the text of a concept file. `source` names it in error messages.

    The YAML is only composed into nodes, which keep their line numbers, so no tag constructs an object.
    """
    parser = _ConceptFileParser(source)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DynaprobeError(
            f"{source}, line {line}: This is not YAML ({error.problem}). Indent with spaces, and put quotes "
            "around a string that holds a colon."
        ) from None
    except yaml.YAMLError, RecursionError:
        raise DynaprobeError(f"{source} is not a concept file. Save it as YAML, in UTF-8.") from None
    if root is None:
        raise DynaprobeError(f"{source} is empty. `dynaprobe concepts propose` writes a file to start from.")
    sections = parser.read_mapping(root)
    if "format_version" not in sections:
        raise parser.build_error(
            root, f'The file has no version. Add the line "format_version: {FORMAT_VERSION}".'
        )
    if (version := parser.read_text(sections["format_version"])) != FORMAT_VERSION:
        raise parser.build_error(
            sections["format_version"],
            f"The file has format_version {version}; this release reads {FORMAT_VERSION}. Upgrade dynaprobe.",
        )
    parser.read_mapping(root, ("format_version", "origin", *SCOPES))
    concepts: dict[str, Concept] = {}
    for scope in SCOPES:
        for entry in parser.read_items(sections.get(scope)):
            concept = parser.read_concept(entry, scope, channels)
            if concepts.setdefault(concept.name, concept) is not concept:
                raise parser.build_error(entry, f'Two concepts are called "{concept.name}". Rename one.')
            if len(concepts) > MAX_CONCEPTS:
                raise parser.build_error(
                    entry, f"The file has more than the limit of {MAX_CONCEPTS} concepts."
                )
    return Vocabulary(
        tuple(concepts.values()), parser.read_text(sections["origin"]) if "origin" in sections else "unstated"
    )


@dataclass(frozen=True)
class _ConceptFileParser:
    source: str

    def build_error(self, node: yaml.Node, message: object) -> DynaprobeError:
        return DynaprobeError(f"{self.source}, line {node.start_mark.line + 1}: {message}")

    def read_text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.build_error(
                node, "Expected a string, but found a list or mapping. Put quotes around it."
            )
        return str(node.value)

    def read_items(self, node: yaml.Node | None) -> list[yaml.Node]:
        if node is None or node.tag.endswith(":null"):
            return []
        if not isinstance(node, yaml.SequenceNode):
            raise self.build_error(node, 'Expected a list of concepts. Start each with "- name:".')
        return list(node.value)

    def read_mapping(self, node: yaml.Node, allowed: Sequence[str] | None = None) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise self.build_error(node, 'Expected lines of the form "key: value".')
        nodes: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if (name := self.read_text(key)) in nodes:
                raise self.build_error(
                    key, f'"{name}" occurs twice. Keep one, or start a new concept with "-".'
                )
            if allowed and name not in allowed:
                raise self.build_error(key, build_unknown_name_error("key", name, allowed))
            nodes[name] = value
        return nodes

    def read_concept(self, entry: yaml.Node, scope: str, channels: Sequence[str]) -> Concept:
        nodes = self.read_mapping(entry, FIELDS)
        for key in ("name", "rule"):
            if key not in nodes:
                raise self.build_error(entry, f'This concept has no "{key}". Add one.')
        name, definition, rule = (self.read_text(nodes[key]) if key in nodes else "" for key in FIELDS)
        try:
            parse_rule(rule, scope, channels)
        except DynaprobeError as error:
            raise self.build_error(nodes["rule"], error) from None
        try:
            return Concept.parse(scope, name, definition, rule, channels)
        except DynaprobeError as error:
            raise self.build_error(nodes["name"], error) from None
