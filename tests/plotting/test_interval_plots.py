import numpy as np
from matplotlib.figure import Figure

from dynaprobe.plotting.intervals import compute_dodged_positions, draw_cross_intervals, draw_intervals


def test_an_interval_plot_has_a_marker_a_line_and_a_bar_per_defined_estimate():
    ax, interval = Figure().subplots(), np.array([[0.5, np.nan], [0.25, np.nan], [0.75, np.nan]])
    draw_intervals(ax, compute_dodged_positions(2, 0, 2, 0.5), interval, {"color": "red"}, bar_height=0.2)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[0.5, -0.25], [np.nan, 0.75]])
    assert ax.collections[0].get_segments()[0].tolist() == [[0.25, -0.25], [0.75, -0.25]]
    assert [bar.get_width() for bar in ax.patches] == [0.5]


def test_cross_intervals_meet_at_the_estimate():
    ax = Figure().subplots()
    draw_cross_intervals(ax, np.array([[2], [1], [3]]), np.array([[20], [10], [30]]), "red")
    assert [lines.get_segments()[0].tolist() for lines in ax.collections] == [
        [[1, 20], [3, 20]],
        [[2, 10], [2, 30]],
    ]
