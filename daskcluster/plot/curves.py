"""Pictures of figures: scores by k, cost by iteration, and the clusters' sizes and profiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..models.profiles import feature_names, standard_scores
from .style import COLOURS, axes_or_new, colours, plain

_SCORES = {
    "inertia": "inertia",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "silhouette": "silhouette (higher is better)",
}
_MOST_BARS = 40


def choose_k(choice: Any, axes: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """The cost and the three scores against k, on four axes, with `best_k` marked."""
    if axes is None:
        from matplotlib import pyplot

        axes = list(
            pyplot.subplots(2, 2, layout="constrained", figsize=(7, 5), sharex=True)[1].flat
        )
    for ax, (name, title) in zip(axes, _SCORES.items(), strict=True):
        axes_or_new(ax).plot(choice.table.index, choice.table[name], ".-", color=COLOURS[0])
        ax.axvline(
            choice.best_k, color=COLOURS[5], linestyle="-" if choice.clear else ":", linewidth=1
        )
        ax.set_title(title, fontsize=10)
        ax.set_xlabel("k")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def convergence(model: Any, ax: Axes | None = None) -> Axes:
    """The cost of a k-means model at each iteration."""
    if not len(costs := model.cost_history_):
        raise ValueError("This model has measured no cost. Fit it with compute_labels=True.")
    ax = axes_or_new(ax, (6, 3))
    ax.plot(np.arange(1, len(costs) + 1), costs, "o-" if len(costs) < 50 else "-", color=COLOURS[0])
    ax.set(xlabel="iteration", ylabel="cost", xlim=(0.5, len(costs) + 0.5))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


def sizes(model: Any, ax: Axes | None = None) -> Axes:
    """The rows in each cluster: by label if they are few, else from the largest to the smallest."""
    ax, counts = axes_or_new(ax, (6, 3)), model.cluster_sizes_
    if len(counts) <= _MOST_BARS:
        ax.bar(np.arange(len(counts)), counts, color=colours(np.arange(len(counts))))
        ax.set_xlabel("cluster")
    else:
        ax.stairs(np.sort(counts)[::-1], fill=True, color=COLOURS[0])
        ax.set_xlabel("clusters, largest first")
    ax.set_ylabel("rows")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    return ax


def profiles(
    model: Any, ax: Axes | None = None, *, max_clusters: int = 25, max_features: int = 25
) -> Axes:
    """How far the largest clusters' centres are from the mean, in the most telling features."""
    scores, names = standard_scores(model), feature_names(model)
    shown = np.sort(np.argsort(-model.cluster_sizes_, kind="stable")[:max_clusters])
    telling = np.sort(np.argsort(-np.abs(scores[shown]).max(axis=0), kind="stable")[:max_features])
    cells = scores[np.ix_(shown, telling)]
    ax, reach = axes_or_new(ax, (6, 2.4 + 0.14 * len(shown))), min(np.abs(cells).max(), 4) or 1
    image = ax.imshow(cells, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    ax.set_xticks(
        range(len(telling)),
        [plain(names[j], 18) for j in telling],
        rotation=45,
        ha="right",
        fontsize=8,
    )
    ax.set_yticks(range(len(shown)), shown, fontsize=8)
    ax.set_ylabel("cluster" if len(shown) == len(scores) else f"the {len(shown)} largest clusters")
    ax.figure.colorbar(image, ax=ax, label="deviations")
    return ax
