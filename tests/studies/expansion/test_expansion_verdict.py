import numpy as np
import pytest
import xarray as xr
from matplotlib.text import Text

from dynaprobe.core.store import open_result, write_result
from dynaprobe.figures import draw_figure
from dynaprobe.report.sources import CurrentRun, ResultStore
from dynaprobe.studies.expansion import tables, verdict
from dynaprobe.studies.expansion.comparison import _compute_weight_stability, compare_heads
from dynaprobe.studies.expansion.names import EXPANDED, MLP, PLAIN, RANDOM, WHITENED, list_head_names
from dynaprobe.studies.expansion.registration import FIGURES as TABLES
from dynaprobe.studies.expansion.report import build_section
from dynaprobe.studies.expansion.simulator import build_simulator_dataset
from dynaprobe.studies.expansion.synthetic import build_synthetic_dataset
from dynaprobe.studies.expansion.task_builders import build_seeded_tasks

HEADS = list_head_names("pca")
ENCODER = "$odd <name>"


def build_results(advantages=(), spread=0.004, **changes):
    """Return results where the expanded head meets all criteria, with a default advantage of 0.1 over each head."""
    advantage = xr.DataArray([dict(advantages).get(head, 0.1) for head in HEADS], {"head": HEADS})
    estimates = {f"{name}_advantage": advantage for name in ("mean", "worst", "regime")}
    estimates |= {"swap_loss": 0.0, "nuisance_loss": 0.0, "weight_stability": 0.95, "tuned_advantage": 0.1}
    estimates |= {"subspace_overlap": xr.DataArray([0.95, 0.9], dims="environment")}
    scalars = {
        "worst_seeds_ahead": 5,
        "regime_seeds_ahead": 5,
        "total_seconds": 1.0,
        "tuned_seconds": 10.0,
        "tuned_steps": 100,
        "chance_score": 0.5,
        "mean_utility_low": xr.full_like(advantage, 0.6),
        "environment_score_low": xr.DataArray([0.7, 0.5], dims="environment"),
        "chosen_layer": xr.DataArray(["a"] * 5, dims="seed"),
    }
    values = scalars | estimates | {"offered": xr.DataArray([True], {"vocabulary": ["all"]})} | changes
    for name in estimates:
        values |= {f"{name}_low": values[name] - spread, f"{name}_high": values[name] + spread}
    return xr.Dataset(values, {"seed": range(5)})


def list_answers(results):
    return [line.answer for line in verdict.evaluate_criteria(results)]


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (build_results(), verdict.SUPPORTED),
        (build_results({WHITENED: 0.0}), "readout conditioning, not concept discovery"),
        (build_results({RANDOM: -0.05}), "readout conditioning, not concept discovery"),
        (build_results({RANDOM: 0.0, PLAIN: 0.0}), verdict.NO_GAIN),
        (build_results({RANDOM: 0.02}, spread=0.03), verdict.INCONCLUSIVE),
        (build_results({MLP: 0.0}), verdict.UNMET),
        (build_results({PLAIN: 0.0}), verdict.NO_GAIN),
        (build_results({PLAIN: -0.3}, spread=0.2), verdict.WORSE),
        (build_results(swap_loss=np.nan), f"{verdict.INCOMPLETE} (not measured: 4)"),
        (build_results({MLP: 0.0}, swap_loss=np.nan), f"{verdict.UNMET} (not measured: 4)"),
        (build_results(chance_score=0.7), verdict.NO_SKILL),
    ],
)
def test_conclusion_follows_from_results(results, expected):
    assert verdict.derive_conclusion(results) == expected


@pytest.mark.parametrize(
    ("criterion", "changes", "answer"),
    [
        (1, {"advantages": {PLAIN: 0.005}}, "no"),
        (1, {"worst_seeds_ahead": 4, "regime_seeds_ahead": 4}, "unclear"),
        (2, {"mean_advantage": -0.1}, "no"),
        (3, {"advantages": {MLP: 0.0}}, "no"),
        (4, {"swap_loss": 0.3}, "no"),
        (4, {"swap_loss": np.nan}, "not measured"),
        (5, {"weight_stability": 0.8}, "unclear"),
        (6, {"offered": xr.DataArray([False], {"vocabulary": ["all"]})}, "no"),
        (6, {"subspace_overlap": xr.DataArray([0.95, 0.3], dims="environment")}, "no"),
        (7, {"tuned_steps": 0}, "unclear"),
        (7, {"total_seconds": 11.0}, "no"),
        (7, {"tuned_advantage": -0.1}, "no"),
    ],
)
def test_criteria_fail_independently(criterion, changes, answer):
    assert list_answers(build_results(**changes)) == ["yes"] * (criterion - 1) + [answer] + ["yes"] * (
        7 - criterion
    )


def test_a_head_at_chance_meets_no_criterion_though_another_has_skill():
    results = build_results(chance_score=0.7)
    results["mean_utility_low"].loc["[c]"] = 0.9
    assert list_answers(results) == ["unclear"] * 7 and verdict.derive_conclusion(results) == verdict.NO_GAIN


def test_the_stability_of_weights_is_the_mean_cosine_over_pairs_of_seeds():
    angles = np.array([0, 0, 0, 0, np.pi / 3])
    weights = np.arange(1, 6) * np.array([[np.cos(angles), np.sin(angles)]])
    weight_array = xr.DataArray(weights, {"seed": range(5)}, ("output", "concept", "seed"))
    actual = _compute_weight_stability(
        weight_array, xr.DataArray(np.full((5, 2), 0.2), dims=("seed", "draw"))
    )
    assert actual["weight_stability"].item() == pytest.approx((6 + 4 * 0.5) / 10)


@pytest.fixture(scope="module")
def files(narrow_features, head_options):
    results = {}
    for name, dataset in (
        ("calendar", build_synthetic_dataset(0, 16, 300)),
        ("action-ranking", build_simulator_dataset(0, 16, 300)),
    ):
        tasks, features = build_seeded_tasks(dataset, name, 0, 5), narrow_features(dataset)
        comparison = compare_heads(
            dataset, features, tasks, seed=0, draws=40, recipes=["plain"], **head_options
        )
        attrs = {"cpu_seconds": 1.0, "peak_megabytes": 1.0, "checkpoint": "c", "revision": "r"}
        results[name] = [comparison, dataset[["context"]].assign_attrs(attrs)]
    return results


def test_table_variables_are_consistent(files, tmp_path):
    write_result(tables.aggregate_comparisons({ENCODER: files}, stack_encoders=False), tmp_path / "table.nc")
    table = open_result(tmp_path / "table.nc")
    assert table["mean_score"].dims == table["worst_score"].dims == ("task", "head", "seed")
    assert all("long_name" in variable.attrs for variable in table.values())
    first = table.isel(recipe=0)
    np.testing.assert_allclose(
        first["mean_utility"], first["environment_score"].mean("environment"), atol=1e-5
    )
    np.testing.assert_allclose(first["worst_utility"], table["worst_score"].mean("seed"), atol=1e-5)
    advantage = first["worst_utility"].sel(head=EXPANDED) - first["worst_utility"]
    np.testing.assert_allclose(first["worst_advantage"], advantage, atol=1e-5)
    assert (first["worst_utility_low"] < first["worst_utility"]).all()
    assert (table["swap_loss"].isnull() == (table["swap_loss_reason"] != "")).all()
    np.testing.assert_allclose(table["chance_score"], [1 / 3, 0])
    # Masking concepts does not affect [f], and masking the state does not affect [c].
    masked = table["masking_loss"].sel(task="calendar")
    assert not masked.sel(head=PLAIN).drop_sel(block="frozen state").any() and masked.sel(head="[c]")[0] == 0
    assert masked.sel(head=PLAIN, block="frozen state") > 0.1
    overlap = table["logged_propensity"].sel(task="action-ranking")
    assert overlap.sel(environment="changed policy") < overlap.sel(environment="ordinary")


@pytest.mark.parametrize("name", [name for name in TABLES if name != "expansion/feedback"])
def test_every_figure_draws(files, name):
    tasks = {"expansion/simulator": ["action-ranking"], "expansion": files}.get(name, ["calendar"])
    subset, stack_encoders = {task: files[task] for task in tasks}, name.endswith("encoders")
    table = tables.aggregate_comparisons(
        {ENCODER: subset} | ({"other": subset} if stack_encoders else {}), stack_encoders=stack_encoders
    )
    assert any(ENCODER in text.get_text() for text in draw_figure(name, table).findobj(Text))


def test_gain_only_in_worst_regime_is_starred(files):
    table = tables.aggregate_comparisons({ENCODER: files}, stack_encoders=False)
    table["answer"][:, 0, 0], table["worst_advantage_low"][0], table["worst_advantage_low"][1] = "yes", -1, 1
    texts = [text.get_text() for text in draw_figure("expansion", table).findobj(Text)]
    assert texts.count("yes*") == 1 and any("A star" in text for text in texts)


def test_the_report_has_a_line_per_criterion_for_each_encoder(files, tmp_path):
    write_result(
        tables.aggregate_comparisons({"a": files, "b": files}, stack_encoders=True),
        tmp_path / "expansion/encoders.nc",
    )
    actual = build_section(ResultStore(tmp_path, TABLES, CurrentRun({}, {}, {}, TABLES))).findings
    assert [(finding.subject[-1], len(finding.lines)) for finding in actual] == [("a", 11), ("b", 11)]
    assert "not measured (2 of 2 tasks)" in actual[0].lines[6]
