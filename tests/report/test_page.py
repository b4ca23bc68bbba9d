"""The report's content, its marks on outdated results, and its layout in a browser."""

import os
import re

import pytest
from matplotlib.image import imsave

OUTDATED = "Not of the current settings"
GAINS = {"base": [0.1, 0.2], "tuned": [0.8, 0.9]}


def write_image(results, name):
    imsave(results.path / f"{name}.png", [[0, 1] * 700] * 20)


def test_each_study_has_a_section_only_when_it_has_results(results):
    results.write_table("figure7", results.build_injection_table(GAINS))
    page = results.render_report()
    assert re.findall(r'<section id="(\w+)"', page) == ["findings", "injection", "settings"]
    assert "Not run here: parameters of known dynamics" in page and "our reconstruction" in page
    results.write_table("figure6", results.build_dynamics_table())
    assert re.findall(r'<section id="(\w+)"', results.render_report()) == [
        "findings",
        "dynamics",
        "injection",
        "settings",
    ]


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ({"seed": 1}, "seed was 0, and is now 1."),
        ({"ranges": {"TL": [0.1, 0.3]}}, "ranges.TL was [0.1, 0.2], and is now [0.1, 0.3]."),
        ({"models": ["base"]}, "The settings now name the model base."),
        ({"models": ["base", "tuned", "third"]}, "The settings now name the models base, tuned and third."),
        ({"datasets": {"stock": []}}, "The settings now name the data set stock."),
        ({"checkpoints": {"base": "other", "tuned": "tuned"}}, "base was base, and is now other."),
    ],
)
def test_results_of_other_settings_name_each_difference(results, current, expected):
    results.write_table("figure7", results.build_injection_table(GAINS), seed=0, ranges={"TL": [0.1, 0.2]})
    assert OUTDATED not in results.render_report(ranges={"TL": [0.1, 0.2], "TH": [0.2, 0.3]})
    page = results.render_report(**current)
    assert f"{OUTDATED}.</strong> Results of base and tuned on sales" in page and expected in page


def test_a_file_saved_after_its_table_outdates_it_unless_the_workflow_has_just_checked_it(results):
    results.write_table("figure7", results.build_injection_table(GAINS), modified=1e9)
    (data := results.path / "sales.csv").touch()
    assert "sales has been saved or read again" in results.render_report(datasets={"sales": [data]})
    assert OUTDATED not in results.render_report(datasets={"sales": [data]}, updated_tables=["figure7"])


def test_a_figure_of_an_earlier_audit_is_marked_beside_current_findings(results):
    results.write_table("appendix/injection", results.build_injection_table(GAINS, dataset="stock"))
    results.write_table("figure7", results.build_injection_table(GAINS), modified=1e9)
    current, appendix = results.render_report().split("<details>")
    assert "stock" not in current and OUTDATED not in current
    assert f"{OUTDATED}.</strong> Results of base and tuned on stock" in appendix


def test_findings_come_from_the_table_that_fits_the_settings_and_current_studies_go_first(results):
    results.write_table("findings", results.build_dynamics_table(["old", "older"]))
    results.write_table("figure7", results.build_injection_table(GAINS))
    assert re.findall(r'<section id="(\w+)"', results.render_report())[1:3] == ["injection", "dynamics"]
    results.write_table("figure6", results.build_dynamics_table(), modified=1e9)
    assert "older" not in results.render_report()


def test_an_image_of_an_earlier_table_is_omitted(results):
    results.write_table("figure7", results.build_injection_table(GAINS))
    write_image(results, "figure7")
    assert "data:image/png" in results.render_report()
    os.utime(results.path / "figure7.png", (1e9, 1e9))
    assert "data:image/png" not in (page := results.render_report()) and "Not drawn yet" in page


def test_each_cell_draws_the_true_change_the_real_one_and_the_edited_one(results):
    results.write_table("figure6", results.build_dynamics_table())
    results.write_table("examples", results.build_examples_table())
    tiles = re.findall(r'aria-label="(.+?)">(.+?)</svg>', results.render_report(), re.DOTALL)
    paths = {label: dict(re.findall(r'class="(\w+)" d="(.+?)"', lines)) for label, lines in tiles}
    assert len(paths) == 2 * 3
    base, tuned = paths["TL: base"], paths["TL: tuned"]
    assert base["should"] == base["edited"] == tuned["did"] and "edited" not in tuned
    assert set(re.findall(r",(\d+)", base["did"])) == set(re.findall(r",(\d+)", base["axis"]))
    # The true change starts at its maximum, which is the smallest y in SVG.
    heights = list(map(int, re.findall(r",(\d+)", base["should"])))
    assert heights[0] == min(heights) < max(heights)


# Loads the page in frames of a phone's and a desktop's width, and measures it from outside.
FRAMES = """<!DOCTYPE html>
<iframe src="report.html" width="360"></iframe><iframe src="report.html" width="1280"></iframe>
<pre></pre><script>onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    active: page.querySelectorAll("script, iframe, [onerror]").length,
    addresses: [...page.querySelectorAll("[src], [href]")]
      .map(element => (element.getAttribute("src") || element.getAttribute("href")).slice(0, 5)),
    pictures: [...page.images].map(image => image.naturalWidth),
    lines: [...page.querySelectorAll(".tiles path.should")].map(path => path.getBoundingClientRect().width),
    subjects: [...page.querySelectorAll(".finding h4")].map(heading => heading.innerText),
  })))</script>"""


def test_a_browser_shows_names_as_text_and_fits_the_page_to_a_phone(results):
    models = ['"><script>document.write(1)</script><img onerror=x src=y>', "{{7*7}}" + "unbroken" * 12]
    results.write_table("figure6", results.build_dynamics_table(models))
    results.write_table("examples", results.build_examples_table(models))
    results.write_table(
        "figure7",
        results.build_injection_table(dict.fromkeys(models, (0, 1)), dataset="</style></table>"),
        seed=1,
    )
    write_image(results, "figure6")
    results.render_report(models)
    phone, desktop = results.evaluate_in_browser(FRAMES)
    for view in (phone, desktop):
        assert view["overflow"] == 0 and view["active"] == 0
        assert all(address.startswith(("data:", "#")) for address in view["addresses"])
        assert view["pictures"] == [1400] and len(view["lines"]) == 4 and min(view["lines"]) > 120
        assert view["subjects"][:2] == models and "</style></table>" in view["subjects"]
