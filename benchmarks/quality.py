"""Costs and recovered clusters on public data, against published figures."""

import statistics
import time

import numpy as np

from . import inputs
from .harness import cost_of

#: Bahmani et al., "Scalable K-Means++", Table 2: final cost on spam, l = 2k and 5 rounds.
SCALABLE = {20: 2.34e7, 50: 6.6e6, 100: 2.4e6}

#: Fritzke, "Breathing K-Means", Tables 4 to 8: mean cost by data and k.
BREATHING = {
    "spam": {25: 1.540e7, 50: 5.770e6, 100: 2.011e6, 150: 1.014e6, 200: 6.470e5},
    "cloud": {25: 1.973e6, 50: 1.062e6, 100: 5.865e5, 150: 3.946e5, 200: 2.866e5},
    "kddcup10": {25: 1.088e12},
    "birch1": {100: 9.278e13},
    "birch3": {100: 3.739e13},
    "s2": {100: 2.604e12},
    "unbalance": {100: 2.300e10},
    "d31": {100: 1.324e3},
    "r15": {30: 65.80},
    "aggregation": {200: 234.0},
}

LABELLED = ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2", "d31", "r15"]


def seeding(settings):
    """k-means|| then Lloyd on spam, against the paper."""
    import daskcluster as dc

    X = inputs.public("spam")
    for k, published in SCALABLE.items():
        starts = (dc.kmeans_parallel(X, k, random_state=seed) for seed in range(11))
        costs = [cost_of(X, dc.KMeans(k, init=start).fit(X).cluster_centers_) for start in starts]
        settings.expect(f"spam, k={k}, cost ratio", statistics.median(costs) / published, most=1.05)


def breathing(settings):
    """Default KMeans against breathing k-means: published cost, measured time."""
    from bkmeans import BKMeans
    from sklearn.cluster import KMeans

    import daskcluster as dc

    for name, table in BREATHING.items():
        for k, published in table.items():
            if settings.only not in (title := f"{name}, k={k}"):
                continue
            X = inputs.public(name)
            dc.KMeans(k).fit(X)
            kinds = dc.KMeans, BKMeans, KMeans
            runs = [[_timed(kind(k, random_state=s), X) for kind in kinds] for s in range(5)]
            (ours, cost), (peer, _), (plain, _) = np.median(runs, axis=0)
            print(f"\n{title}: {ours:.3g} s; bkmeans {peer:.3g} s; scikit-learn {plain:.3g} s")
            settings.expect(f"{title}, cost ratio", cost / published, most=1.01)
            settings.expect(f"{title}, seconds", ours, most=max(peer / 3, 5 * plain))


def _timed(model, X):
    time.sleep(0.2)  # OpenMP's threads spin for a while after their work
    started = time.perf_counter()
    model.fit(X)
    return time.perf_counter() - started, cost_of(X, model.cluster_centers_)


def recovery(settings):
    """How often every true cluster gets exactly one centre."""
    from scipy.spatial.distance import cdist

    import daskcluster as dc

    for name in (name for name in LABELLED if settings.only in name):
        X, y = inputs.public(name), inputs.public(name, "y")
        truth = np.stack([X[y == label].mean(axis=0) for label in np.unique(y)])
        orders = {"shuffled": np.random.default_rng(0).permutation(len(X)), "sorted": y.argsort()}
        for kind, order in orders.items():
            found = 0
            for seed in range(20):
                centres = dc.KMeans(len(truth), random_state=seed).fit(X[order]).cluster_centers_
                apart = cdist(centres, truth)
                found += all(len(set(apart.argmin(axis))) == len(truth) for axis in (0, 1))
            settings.expect(f"{name}, {kind}, seeds of 20", found, least=19)
