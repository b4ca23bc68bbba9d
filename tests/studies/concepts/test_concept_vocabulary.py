from pathlib import Path

import numpy as np
import pytest

from dynaprobe import DynaprobeError
from dynaprobe.series.beijing import find_station_file, load_station
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.labels import (
    DEFAULT_CONCEPT_COUNTS,
    compute_labels,
    compute_margin_scales,
    filter_concepts,
    select_accepted,
)
from dynaprobe.studies.concepts.proposal import BEIJING_CHANNELS
from dynaprobe.studies.concepts.sources import BEIJING_CONCEPT_FILE
from dynaprobe.studies.concepts.user_proposal import propose_concepts
from dynaprobe.studies.concepts.vocabulary import (
    Concept,
    Vocabulary,
    parse_vocabulary,
    read_vocabulary,
)

CHANNELS = ("sales", "price", "wind (m/s)")
STORED = Path(__file__).with_name("concepts-1.yaml")


def build_vocabulary(*rules):
    return Vocabulary(
        tuple(Concept.parse("subwindow", f"c{n}", "", r, CHANNELS) for n, r in enumerate(rules)), ""
    )


def test_a_file_of_version_1_reads_and_writes(tmp_path):
    stored = read_vocabulary(STORED, CHANNELS)
    assert [concept.name for concept in stored.concepts] == ["sold_well", "dear", "no", "gusty"]
    stored.save(tmp_path / "again.yaml")
    assert read_vocabulary(tmp_path / "again.yaml", CHANNELS) == stored


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(encoding):
    saved = STORED.read_text().replace("\n", "\r\n").encode(encoding)
    assert parse_vocabulary(saved, CHANNELS, "") == read_vocabulary(STORED, CHANNELS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mean(price) > 5.3", "mean(prise) > 5.3", 'line 10: Unknown channel "prise". Did you mean "price"'),
        (
            "mean(price) > 5.3",
            "corr(price, sales) > 0",
            "line 10: A rule for the horizon cannot name the target",
        ),
        ("mean(price) > 5.3", "!!python/object/apply:os.getcwd []", "line 10: Expected a string"),
        (
            "format_version: 1",
            "format_version: 2",
            "line 1: The file has format_version 2; this release reads 1",
        ),
        ("format_version: 1", "", "has no version"),
        ("subwindow:", "sub-window:", 'line 7: Unknown key "sub-window". Did you mean "subwindow"'),
        ("global:", "subwindow:", '"subwindow" occurs twice'),
        ("name: gusty", "name: dear", 'Two concepts are called "dear"'),
        ("name: dear", 'name: "=1+1"', "line 8: A name takes"),
        ("    rule: mean(price) > 5.3\n", "", 'line 8: This concept has no "rule"'),
        ("The price is high.", "Note: high", "line 9: This is not YAML"),
    ],
)
def test_an_invalid_file_raises_with_its_line_number(old, new, message):
    with pytest.raises(DynaprobeError, match=message):
        parse_vocabulary(STORED.read_text().replace(old, new), CHANNELS, "mine.yaml")


def test_the_filter_drops_the_rare_the_common_and_the_repeated(shop_windows):
    rules = ["> 5", "> 7.5", "> 3", "> 5.01", "<= 5", "> 5.7", "< 4.4"]
    vocabulary = build_vocabulary(*(f"mean(price) {rule}" for rule in rules))
    decisions = filter_concepts(vocabulary, shop_windows[0], 2, DEFAULT_CONCEPT_COUNTS | {"subwindow": 2})
    assert [v.dropped.partition(" ")[0] for v in decisions] == [
        "",
        "holds",
        "holds",
        "nearly",
        "nearly",
        "",
        "comes",
    ]
    with pytest.raises(DynaprobeError, match="None of the 1 usable"):
        select_accepted(vocabulary, decisions[1:2])


def test_degrees_agree_with_the_rules_and_rise_with_the_margin(shop_windows):
    train = shop_windows[0]
    vocabulary = build_vocabulary(
        "mean(price) > 5",
        "not (max(price) <= 5.5 or hour >= 12)",
        "range(price) / range(price) * slope(price) > 0",
    )
    binary = compute_labels(vocabulary, train, 4)["subwindow"]
    graded = compute_labels(vocabulary, train, 4, compute_margin_scales(vocabulary, train, 4))["subwindow"]
    np.testing.assert_array_equal(graded > 0.5, binary)
    order = train.future_covariates[:, :, 0].reshape(-1, 2).mean(1).argsort()
    assert (np.diff(graded[..., 0].ravel()[order]) >= 0).all()
    assert len(np.unique(graded[..., 0])) > 100


def test_templates_depend_only_on_the_training_split(shop):
    later = shop.copy()
    later.iloc[630:] *= 3
    first, second = (propose_concepts(table, "sales", lookback=16, horizon=8) for table in (shop, later))
    assert first == second
    assert all(first.select_scope(scope) for scope in DEFAULT_CONCEPT_COUNTS)


def test_the_bundled_concepts_fill_all_three_bottlenecks(real_data):
    series = load_station(find_station_file("Aotizhongxin", real_data))
    (train,) = load_case_windows(
        series, ["train"], target="PM2.5", without=[], lookback=96, horizon=96, stride=30
    )
    bundled = read_vocabulary(BEIJING_CONCEPT_FILE, BEIJING_CHANNELS)
    accepted = select_accepted(bundled, filter_concepts(bundled, train, 24, DEFAULT_CONCEPT_COUNTS))
    assert (bundled.origin, train.task.channels) == ("model-proposed", BEIJING_CHANNELS)
    assert {
        scope: len(accepted.select_scope(scope)) for scope in DEFAULT_CONCEPT_COUNTS
    } == DEFAULT_CONCEPT_COUNTS
