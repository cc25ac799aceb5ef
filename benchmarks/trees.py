"""Hierarchical clustering."""

from functools import partial

import numpy as np

from . import inputs
from .harness import OURS, contest, speed_up
from .out_of_core import ROWS, tabular, uncached_fit


def rows(count):
    return inputs.in_memory("tabular", count).astype(float)


def heights(library, method, X, seed):
    import fastcluster

    from daskcluster.hierarchy import linkage

    if library != OURS:
        by_vectors = method in ("ward", "single", "centroid", "median")
        linkage = fastcluster.linkage_vector if by_vectors else fastcluster.linkage
    return lambda: {"top": linkage(X, method)[-1, 2]}


def exact(settings):
    """Exact trees of 20,000 and 100,000 rows."""
    warm_up = partial(rows, 500)
    for method in ("ward", "single", "complete", "average", "weighted", "centroid", "median"):
        contenders = {name: partial(heights, name, method) for name in (OURS, "fastcluster")}
        title = f"{method} linkage of 20,000 x 32"
        if results := contest(settings, title, partial(rows, 20_000), contenders, warm_up=warm_up):
            least = 3 if method in ("ward", "single") else 1
            settings.expect(f"{method}, speed-up", speed_up(results), least=least)
    for method in ("ward", "single"):
        title, ours = f"{method} linkage of 100,000 x 32", {OURS: partial(heights, OURS, method)}
        if results := contest(settings, title, partial(rows, 100_000), ours, warm_up=warm_up):
            settings.expect(f"{method}, peak MB", results[OURS].megabytes, most=1000)


def ward_labels(library, X, seed):
    import betula_cluster

    import daskcluster as dc

    if library == OURS:
        return lambda: dc.AgglomerativeClustering(50, random_state=seed).fit_predict(X)
    return lambda: betula_cluster.fit_predict(X, n_clusters=50, method="ward", seed=seed)


def summarised(settings):
    """Trees on 2,048 leaves: speed, and agreement with true classes."""
    from sklearn.datasets import make_moons
    from sklearn.metrics import adjusted_rand_score

    import daskcluster as dc

    contenders = {name: partial(ward_labels, name) for name in (OURS, "betula-cluster")}
    load, warm_up = (partial(inputs.in_memory, "tabular", count) for count in (None, 25_000))
    if results := contest(
        settings, "Ward on tabular, cut at 50", load, contenders, warm_up=warm_up
    ):
        ours, theirs = results.values()
        settings.expect("Ward, speed-up", speed_up(results), least=2)
        settings.expect("Ward, cost against betula-cluster", ours.cost / theirs.cost, most=1)
    for name in (name for name in ("birch1", "birch2") if settings.only in name):
        X, y = inputs.public(name), inputs.public(name, "y")
        trees = (dc.AgglomerativeClustering(100, n_leaves=2048, random_state=s) for s in range(5))
        score = np.median([adjusted_rand_score(y, tree.fit_predict(X)) for tree in trees])
        whole = dc.AgglomerativeClustering(100, n_leaves=len(X)).fit_predict(X)
        settings.expect(f"{name}, adjusted Rand", score, least=adjusted_rand_score(y, whole) - 0.02)
    if settings.only in "moons":
        X, y = make_moons(10_000_000, noise=0.04, random_state=0)
        labels = dc.AgglomerativeClustering(2, linkage="single", random_state=0).fit_predict(X)
        settings.expect("moons, adjusted Rand", adjusted_rand_score(y, labels), least=0.999)


def store(settings):
    """Ward on 8 GB of Zarr, not cached."""
    ours = {OURS: partial(uncached_fit, "AgglomerativeClustering")}
    if results := contest(
        settings, f"Ward on {ROWS:,} rows", tabular(ROWS), ours, warm_up=tabular(25_000)
    ):
        settings.expect("Ward, reads", results[OURS].facts["passes"], most=3)
        settings.expect("Ward, peak MB", results[OURS].megabytes, most=1000)
