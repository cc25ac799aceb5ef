"""The dendrogram."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from ..algorithms.linkage import node_totals
from .style import axes_or_new, colours, plain

#: More tips than this cannot be told apart.
_MOST_TIPS = 2000
#: Nor can more names than this be read.
_MOST_NAMES = 200


def dendrogram(
    model: Any,
    ax: Axes | None = None,
    *,
    labels: Sequence[Any] | None = None,
    max_leaves: int = 60,
    boxes: bool = True,
) -> Axes:
    """Draw a fitted `AgglomerativeClustering`.

    Parameters
    ----------
    labels : sequence
        A name for each leaf. By default the rows' ids, index or numbers.
    max_leaves : int
        A larger tree is drawn down to this many tips, or one for each group, with their row counts.
    boxes : bool
        Whether to draw a box round each group of the model's cut.
    """
    matrix, count = model.linkage_matrix_, model.n_leaves_
    if labels is not None and len(labels) != count:
        raise ValueError(f"labels must name each of the {count} leaves, not {len(labels)}.")
    shown = min(count, max(max_leaves, min(model.n_clusters_, _MOST_TIPS) if boxes else 1, 1))
    children, tips, waiting = model.children_.tolist(), [], [2 * count - 2]
    while waiting:
        node = waiting.pop()
        if node < 2 * count - shown:
            tips.append(node)
        else:
            waiting += children[node - count][::-1]
    places, links = {tip: (float(x), 0.0) for x, tip in enumerate(tips)}, []
    for merge in range(count - shown, count - 1):
        (left, low_left), (right, low_right) = (places[child] for child in children[merge])
        height = matrix[merge, 2]
        places[count + merge] = (left + right) / 2, height
        links.append([(left, low_left), (left, height), (right, height), (right, low_right)])

    ax = axes_or_new(ax, (min(max(5, 1.5 + 0.16 * shown), 11), 4.5))
    ax.add_collection(LineCollection(links, colors="#333333", linewidths=1 if shown < 200 else 0.4))
    top = float(matrix[:, 2].max(initial=0)) or 1.0
    ax.set(xlim=(-0.7, shown - 0.3), ylim=(0, top * 1.06))
    if boxes and shown >= model.n_clusters_:
        _draw_boxes(ax, model, tips, places, top)
    _write_names(ax, model, tips, labels)
    return ax


def _draw_boxes(ax: Axes, model: Any, tips: list[int], places: dict[int, Any], top: float) -> None:
    """Up to halfway between the highest merge within a group and the lowest between groups."""
    count, groups = model.n_leaves_, model.leaf_labels_.tolist()
    within, between = [0.0], [top * 1.06]
    for left, right, height, _ in model.linkage_matrix_.tolist():
        one, other = groups[int(left)], groups[int(right)]
        groups.append(one if one == other else -1)
        if groups[-1] < 0 or len(groups) - 1 in places:
            (between if groups[-1] < 0 else within).append(height)
    height = max((max(within) + min(between)) / 2, max(within))
    for group, members in groupby(range(len(tips)), lambda x: groups[tips[x]]):
        xs = list(members)
        if group >= 0:
            box = Rectangle((xs[0] - 0.42, 0), len(xs) - 0.16, height, gid=f"group {group}")
            box.set(
                edgecolor=colours(group),
                facecolor=(*colours(group), 0.12),
                linewidth=1.2 if count < 200 else 0.8,
            )
            ax.add_patch(box)


def _write_names(ax: Axes, model: Any, tips: list[int], labels: Sequence[Any] | None) -> None:
    count, rows = model.n_leaves_, node_totals(model.linkage_matrix_, model.leaf_sizes_)
    if labels is None and model.exact_:
        labels = getattr(model, "leaf_names_", model.leaf_rows_)
    names = list(labels) if labels is not None else []
    texts = [plain(names[tip]) if names and tip < count else f"({rows[tip]:,})" for tip in tips]
    upright = len(tips) * max(map(len, texts)) < 50
    if len(tips) <= _MOST_NAMES:
        ax.set_xticks(
            range(len(tips)), texts, rotation=0 if upright else 90, fontsize=None if upright else 8
        )
    else:
        ax.set_xticks([])
        texts = []
    ax.tick_params(axis="x", length=0)
    kind = "exact tree" if model.exact_ else f"summary in {count:,} leaves"
    ax.set_title(f"{model.linkage} linkage of {rows[-1]:,} rows, {kind}", fontsize=10)
    ax.set_ylabel("height")
    if any(text.startswith("(") for text in texts) and (len(tips) < count or not names):
        ax.set_xlabel("(rows under each tip)")
