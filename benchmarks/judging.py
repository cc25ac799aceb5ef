"""Scores, and choosing k."""

import importlib
from functools import partial

import numpy as np

from . import inputs
from .harness import OURS, contest, speed_up
from .out_of_core import ROWS, K, tabular

SCORES = ("calinski_harabasz_score", "davies_bouldin_score")
TRUE_K = {"s1": 15, "s2": 15, "a1": 20, "a2": 35, "a3": 50, "r15": 15, "d31": 31, "unbalance": 8}


def _model():
    import daskcluster as dc

    return dc.MiniBatchKMeans(K, random_state=0).fit(inputs.in_memory("tabular", 20_000))


def score(module, name, X, seed):
    labels, function = _model().predict(X), getattr(importlib.import_module(module), name)
    return lambda: {"score": function(X, labels)}


def all_scores(source, seed):
    import daskcluster as dc

    data, labels = dc.read(source, cache=False), inputs.FOLDER / f"labels-{source.name}"
    _model().write_labels(data, labels, overwrite=True)

    def run():
        facts = {
            name[:4]: getattr(dc.metrics, name)(data, labels)
            for name in (*SCORES, "silhouette_score")
        }
        agreements = dc.metrics.adjusted_rand_score, dc.metrics.normalized_mutual_info_score
        return facts | {f.__name__[:4]: f(labels, labels) for f in agreements}

    return run


def scores(settings):
    """The exact scores beside scikit-learn's, and all scores on 8 GB of Zarr."""
    for name in SCORES:
        modules = {OURS: "daskcluster.metrics", "scikit-learn": "sklearn.metrics"}
        contenders = {library: partial(score, module, name) for library, module in modules.items()}
        if results := contest(
            settings, f"{name}, tabular", partial(inputs.in_memory, "tabular"), contenders
        ):
            settings.expect(f"{name}, speed-up", speed_up(results), least=2)
    title = f"All scores on {ROWS:,} rows"
    if results := contest(
        settings, title, tabular(ROWS), {OURS: all_scores}, warm_up=tabular(20_000)
    ):
        settings.expect("all scores, peak MB", results[OURS].megabytes, most=1000)


def over_ks(library, X, seed):
    from sklearn.cluster import KMeans

    import daskcluster as dc

    def ours():
        choice = dc.choose_k(X, range(2, 31), random_state=seed)
        return {"passes": choice.n_passes, "summed cost": choice.table["inertia"].sum()}

    def loop():
        return {
            "summed cost": sum(KMeans(k, random_state=seed).fit(X).inertia_ for k in range(2, 31))
        }

    return ours if library == OURS else loop


def choosing(settings):
    """choose_k: the true k of public sets, noise, and time beside a loop of scikit-learn fits."""
    import daskcluster as dc

    for name in (name for name in TRUE_K if settings.only in f"true k of {name}"):
        choice = dc.choose_k(inputs.public(name), range(2, 61), random_state=0)
        settings.expect(
            f"{name}, true k and clear", choice.best_k == TRUE_K[name] and choice.clear, least=1
        )
    for kind in ("uniform", "normal") if settings.only in "noise" else ():
        for columns in (2, 10):
            noise = getattr(np.random.default_rng(0), kind)(size=(5000, columns))
            settings.expect(
                f"{kind} noise in {columns} columns, clear",
                dc.choose_k(noise, range(2, 61)).clear,
                most=0,
            )
    contenders = {library: partial(over_ks, library) for library in (OURS, "scikit-learn")}
    if results := contest(
        settings, "k from 2 to 30, pixels", partial(inputs.in_memory, "pixels"), contenders
    ):
        settings.expect("choose_k, speed-up", speed_up(results), least=20)
        settings.expect("choose_k, reads", results[OURS].facts["passes"], most=10)
