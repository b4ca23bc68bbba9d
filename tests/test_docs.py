"""The manual's examples and tutorials run unchanged."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))
PAGES = sorted(
    {ROOT / "README.md", *(ROOT / "docs").rglob("*.md")} - {*TUTORIALS, ROOT / "docs/reference/api.md"}
)


def extract_blocks(page):
    """Return the language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def save_named_file(block):
    """Write a block that starts with `# name.py` or `# name.yaml` to that file, and return whether it does."""
    if match := re.match(r"# (\w+\.(py|yaml))\n", block):
        Path(match[1]).write_text(block)
    return bool(match)


def get_page_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "python" in dict(extract_blocks(page))], ids=get_page_id
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    blocks = [block for language, block in extract_blocks(page) if language == "python"]
    Path("example.py").write_text("\n".join(block for block in blocks if not save_named_file(block)))
    runpy.run_path("example.py")


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=get_page_id)
def test_a_tutorial_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    """Each line of a `text` block is in the output of the block before it, with numbers equal up to rounding."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace, output = {}, ""
    for language, block in extract_blocks(page):
        if save_named_file(block):
            continue
        if language == "python":
            exec(block, namespace)
            output = capsys.readouterr().out
        elif language == "sh":
            output = subprocess.check_output(["bash", "-ec", block], text=True)
        else:
            for line in block.splitlines():
                expected = [approximate_number(word) for word in line.split()]
                assert expected in [parse_words(actual)[: len(expected)] for actual in output.splitlines()], (
                    output
                )


@pytest.mark.slow
def test_the_generated_reference_is_current():
    """After a change, run `python docs/generate_reference.py`."""
    for path, text in runpy.run_path(str(ROOT / "docs/generate_reference.py"))["render_pages"]().items():
        assert path.read_text() == text


def parse_words(line):
    return [float(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in line.split()]


def approximate_number(word):
    (value,) = parse_words(word)
    return pytest.approx(value, abs=0.011, rel=0.01) if isinstance(value, float) else value
