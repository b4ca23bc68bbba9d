from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from matplotlib.text import Text
from PIL import Image

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import write_result
from dynaprobe.figures import FIGURES, draw_figure
from dynaprobe.figures.results import plot_result
from dynaprobe.plotting import style
from dynaprobe.plotting.labels import LABEL_HEIGHT, compute_label_positions
from dynaprobe.plotting.page import Page
from dynaprobe.tables import TABLES

from ..tables import synthetic
from ..tables.synthetic import BASELINE, DEEP, NO_LAYERS, SHALLOW, TOO_SMALL, get_table


def list_texts(figure):
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def join_texts(figure):
    return " ".join(" ".join(text.get_text() for text in list_texts(figure)).split())


@pytest.mark.parametrize("name", [name for name in FIGURES if name in TABLES])
def test_every_figure_draws_with_any_names(name):
    # One name is a broken formula, which would raise if it were parsed.
    figure = draw_figure(name, get_table(name))
    assert DEEP in join_texts(figure)
    assert min(text.get_fontsize() for text in list_texts(figure)) >= 7


@pytest.mark.parametrize("name", [name for name in FIGURES if name in TABLES])
def test_a_figure_with_no_values_shows_the_reason(name):
    skipped_result = xr.Dataset(attrs={"not_applicable": NO_LAYERS})
    all_results = synthetic.build_results()
    files = {
        key: file if key[0] == "data_pairs" else skipped_result for key, file in all_results.files.items()
    }
    assert NO_LAYERS in join_texts(
        draw_figure(name, synthetic.build_from_declared_kinds(name, replace(all_results, files=files)))
    )


def test_points_are_drawn_at_their_values_and_rows():
    table, color = get_table("figure6"), style.assign_model_styles([SHALLOW, DEEP])[DEEP].color
    recovery = draw_figure("figure6", table).axes[3]
    deployed, fixed = (line for line in recovery.lines if line.get_color() == color)
    np.testing.assert_allclose(deployed.get_xdata(), [0.71, 0.72, 0.73])
    np.testing.assert_allclose(fixed.get_xdata(), [0.21, 0.22, 0.23])
    np.testing.assert_array_equal(np.round(deployed.get_ydata()), [0, 1, 2])


def test_an_outlier_is_marked_and_does_not_change_the_axis_limits():
    table = get_table("figure6").copy(deep=True)
    table["response"][0, 1] = 40
    figure = draw_figure("figure6", table)
    assert figure.axes[1].get_xlim()[1] < 3
    assert "off its scale" in join_texts(figure)


def test_notes_name_the_cells_that_are_missing():
    page = Page(table := get_table("figure6"))
    page.add_reason_notes(table, "accessibility")
    page.add_reason_notes(table, "response")
    assert list(page.notes) == [f"Undefined for {BASELINE}: {NO_LAYERS}.", f"Undefined for LS: {TOO_SMALL}."]


def test_a_file_is_drawn_to_vector_pdf_and_png(tmp_path):
    write_result(get_table("figure6"), tmp_path / "figure6.nc")
    draw_figure("figure6", tmp_path / "figure6.nc", tmp_path / "out.pdf", tmp_path / "out.png")
    pdf = (tmp_path / "out.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
    with Image.open(tmp_path / "out.png") as image:
        pixels = np.asarray(image.convert("RGB"))
    assert pixels.shape[1] == style.WIDTH * style.PNG_DPI
    assert (pixels[[0, -1]] == 255).all() and (pixels[:, [0, -1]] == 255).all(), "something is cut off"


def test_named_models_keep_their_style_and_all_styles_differ():
    styles = style.assign_model_styles(["mine", "chronos-2", *"abcdefg"])
    assert styles["chronos-2"] == style.assign_model_styles(["ttm-r2", "chronos-2"])["chronos-2"]
    assert all(len(set(properties)) == 9 for properties in zip(*styles.values(), strict=True))


@pytest.mark.parametrize(
    ("name", "outputs", "message"),
    [
        ("figure 6", [], 'Did you mean "figure6"'),
        ("figure7", [], "not the table of figure7"),
        ("figure6", ["out.doc"], "Choose from: .pdf, .png"),
    ],
)
def test_bad_requests_are_refused_by_name(name, outputs, message):
    with pytest.raises(DynaprobeError, match=message):
        draw_figure(name, get_table("figure6"), *outputs)


@pytest.mark.parametrize("name", ["figure7", "appendix/injection"])
def test_an_injection_table_without_the_uncentered_gain_is_drawn_without_its_panels(name):
    table = get_table(name)
    older_table = table.drop_vars([key for key in table if key.startswith(("raw_gain", "sign_agreement"))])
    titles = [ax.get_title(loc="left").lower() for ax in draw_figure(name, older_table).axes]
    assert any("centered" in title for title in titles) and not any("uncentered" in title for title in titles)


def test_each_baseline_of_figure_6_has_its_own_line_style():
    legends = [ax.get_legend() for ax in draw_figure("figure6", get_table("figure6")).axes if ax.get_legend()]
    lines = [line for legend in legends for line in legend.legend_handles if line.get_linestyle() != "None"]
    assert len({str(line._unscaled_dash_pattern) for line in lines}) == len(lines) == 3


def test_figure_3_labels_its_points_and_omits_undefined_parameters():
    figure = draw_figure("figure3", get_table("figure3"))
    assert [text.get_text() for text in figure.axes[0].texts] == ["TL", "TH"]
    assert [label.get_text() for label in figure.axes[-1].get_xticklabels()] == ["TL", "TH"]
    assert f"Undefined for LS: {TOO_SMALL}" in join_texts(figure)


def test_labels_of_coincident_points_do_not_overlap():
    centers = compute_label_positions(np.full((12, 2), 0.5), np.full(12, 0.15), np.ones(2))
    overlaps = (abs(centers[:, None] - centers) < [0.15, LABEL_HEIGHT]).all(axis=2)
    assert overlaps.sum() == 12 and (abs(centers - 0.5) < 0.5).all()


def test_figure_7_leaves_the_notes_of_the_file_reader_to_the_report():
    text = join_texts(draw_figure("figure7", get_table("figure7")))
    assert "5 windows in 7 blocks" in text and "Costs are in" not in text


def test_a_spectrum_of_the_python_api_is_drawn_by_period():
    result = synthetic.build_result("spectra", DEEP, "").assign_attrs(kind="spectrum", model=DEEP)
    curve = next(line for line in plot_result(result).axes[1].lines if line.get_marker() == "o")
    np.testing.assert_allclose(curve.get_xydata(), [[4, 0.2], [32, 0.2], [512, 0.2]])


def test_a_law_without_a_conditional_reference_is_shown_by_its_unnormalized_scores():
    table = get_table("figure6").sel(model=[DEEP], parameter=["TL", "TH"])
    figure = draw_figure("figure6", table.assign(accessibility=table["accessibility"] * np.nan))
    points = [line.get_xdata() for line in figure.axes[0].lines if line.get_marker() == "o"]
    np.testing.assert_allclose(points[-1], [0.22, 0.23])
    assert "For TL, TH, the panel “Probe” shows the test correlation" in join_texts(figure)


def test_the_medians_of_figure_4_cover_only_the_parameters_that_every_model_has():
    table = get_table("figure4").copy(deep=True)
    table["local_gain"].loc[SHALLOW, ["LS", "TL"]] = np.nan
    figure = draw_figure("figure4", table)
    np.testing.assert_allclose(figure.axes[0].lines[1].get_ydata(), 0.23)
    assert "The medians are over TH," in join_texts(figure)
