"""Labels the points of a scatter plot so that no label covers another label or a point."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import style

# Sizes in inches.
CHARACTER_WIDTH, LABEL_HEIGHT, MARKER_DIAMETER = 0.072, 0.095, 0.05
# The candidate offsets of a label's center from its point, nearest first.
OFFSETS = np.array(
    [
        (1.35 * radius * np.cos(angle), radius * np.sin(angle))
        for radius in (0.1, 0.14, 0.19, 0.26, 0.34, 0.44)
        for angle in np.pi / 2 + np.arange(16) * np.pi / 8
    ]
)
LEADER_LINE = {"arrowstyle": "-", "color": style.MUTED, "linewidth": 0.3, "shrinkA": 0, "shrinkB": 1.0}


def compute_label_positions(points: Array, widths: Array, panel_size: Array) -> Array:
    """Return the center of each label, shape (point, 2): the nearest candidate with the fewest collisions.

    Args:
        points: Shape (point, 2), in inches from the panel's lower left corner.
        widths: The width of each label in inches, shape (point,).
        panel_size: The panel's width and height in inches.
    """
    centers, sizes = list(points), [np.full(2, MARKER_DIAMETER)] * len(points)
    for point, width in zip(points, widths, strict=True):
        size, candidates = np.array([width, LABEL_HEIGHT]), point + OFFSETS
        overlaps = abs(candidates[:, None] - centers) < (size + sizes) / 2
        is_outside = ((candidates < size / 2) | (candidates > panel_size - size / 2)).any(axis=1)
        centers.append(candidates[np.argmin(overlaps.all(axis=2).sum(axis=1) + len(centers) * is_outside)])
        sizes.append(size)
    return np.array(centers[len(points) :]).reshape(-1, 2)


def label_points(
    ax: Axes, x: Array, y: Array, labels: Sequence[str], panel_size: tuple[float, float]
) -> None:
    """Label the points that lie within the limits of `ax`, which must be final.

    `panel_size` is a lower bound on the axes' width and height in inches, since the layout is computed later.
    """
    fractions = (ax.transScale + ax.transLimits).transform(np.column_stack([x, y]))
    visible = np.flatnonzero(((fractions >= 0) & (fractions <= 1)).all(axis=1)).tolist()
    size = np.array(panel_size)
    points = fractions[visible] * size
    widths = CHARACTER_WIDTH * np.array([len(labels[index]) for index in visible])
    for index, center in zip(visible, compute_label_positions(points, widths, size), strict=True):
        ax.annotate(
            labels[index],
            (x[index], y[index]),
            tuple(center / size),
            textcoords="axes fraction",
            ha="center",
            va="center_baseline",
            bbox={"boxstyle": "square,pad=0", "visible": False},
            arrowprops=LEADER_LINE,
            in_layout=False,
        )
