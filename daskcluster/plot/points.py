"""Pictures of the rows themselves."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from sklearn.utils.extmath import randomized_svd

from ..models.profiles import feature_names
from .style import axes_or_new, colours, plain

_MOST_NUMBERED = 30
_MOST_PIXELS = 1200


def clusters(model: Any, X: Any, ax: Axes | None = None, *, max_points: int = 5000) -> Axes:
    """Up to `max_points` rows by cluster, with the centres, on two principal axes if need be."""
    rows, labels, centres, n_rows = model._sample(X, max_points)
    names = list(map(plain, feature_names(model)))
    if rows.shape[1] > 2:
        mean = rows.mean(axis=0)
        axes = randomized_svd(rows - mean, 2, random_state=0)[2]
        scatter = np.square(rows - mean).sum() or 1
        rows, centres = (rows - mean) @ axes.T, (centres - mean) @ axes.T
        shares = np.square(rows).sum(axis=0) / scatter
        names = [
            f"principal axis {n} ({share:.0%} of the variance)" for n, share in enumerate(shares, 1)
        ]
    else:
        rows, centres = model._space.leave(rows), model.cluster_centers_
    if rows.shape[1] == 1:
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
        rows, centres = np.c_[rows, labels + jitter], np.c_[centres, np.arange(len(centres))]
        names = [names[0], "cluster"]
    ax = axes_or_new(ax, (6, 5))
    ax.scatter(
        rows[:, 0],
        rows[:, 1],
        np.clip(20_000 / len(rows), 5, 30),
        colours(labels),
        linewidths=0,
        rasterized=True,
    )
    few = len(centres) <= _MOST_NUMBERED
    ax.scatter(
        centres[:, 0],
        centres[:, 1],
        50 if few else 6,
        "black",
        marker="X" if few else ".",
        edgecolors="white",
        linewidths=0.8 * few,
    )
    halo = [withStroke(linewidth=3, foreground="white")]
    for label, centre in enumerate(centres if few else ()):
        ax.annotate(
            str(label), centre, (5, 5), textcoords="offset points", weight="bold", path_effects=halo
        )
    shown = (
        f"{n_rows:,} rows"
        if len(rows) == n_rows
        else f"a sample of {len(rows):,} of {n_rows:,} rows"
    )
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.set_title(f"{len(centres):,} clusters, {shown}", fontsize=10)
    return ax


def label_map(labels: Any, ax: Axes | None = None) -> Axes:
    """The labels of a picture or raster, thinned if they are many. Cells labelled -1 stay blank."""
    if np.ndim(labels) != 2:
        raise ValueError(f"A map needs labels of two dimensions, not of shape {np.shape(labels)}.")
    step = math.ceil(max(np.shape(labels)) / _MOST_PIXELS)
    thinned = labels[::step, ::step]
    cells, extent = np.asarray(thinned).astype(int), None
    height, width = cells.shape
    ax = axes_or_new(ax, (7, float(np.clip(6 * height / width, 2.5, 7))))
    dims = getattr(labels, "dims", ())
    if (
        dims
        and all(dim in labels.coords and labels[dim].dtype.kind in "iuf" for dim in dims)
        and min(cells.shape) > 1
    ):
        y, x = (thinned[dim].values.astype(float) for dim in dims)
        half_y, half_x = (y[1] - y[0]) / 2, (x[1] - x[0]) / 2
        extent = x[0] - half_x, x[-1] + half_x, y[-1] + half_y, y[0] - half_y
        ax.set(ylabel=plain(dims[0]), xlabel=plain(dims[1]), ylim=sorted(extent[2:]))
    else:
        ax.set_axis_off()
    ax.imshow(np.dstack([colours(cells), cells >= 0]), extent=extent, interpolation="nearest")
    present = np.unique(cells[cells >= 0])
    if 0 < len(present) <= 24:
        keys = [Patch(color=tuple(colours(label)), label=str(label)) for label in present]
        ax.legend(
            handles=keys,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            ncols=1 + (len(keys) > 12),
            fontsize=8,
        )
    return ax
