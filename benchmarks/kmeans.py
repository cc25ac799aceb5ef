"""K-Means on rows in memory."""

import importlib
import importlib.util
from functools import partial

import numpy as np

from daskcluster.kernels.vectors import HAS_VNNI

from . import inputs
from .harness import OURS, contest, speed_up
from .workloads import WORKLOADS

MODULES = {OURS: "daskcluster", "scikit-learn": "sklearn.cluster", "intelex": "sklearnex.cluster"}


def first_rows(X, k, seed):
    return X[np.random.default_rng(seed).choice(X.shape[0], k, replace=False)]


def estimator(library, kind, k, X, seed, **parameters):
    model = getattr(importlib.import_module(MODULES[library]), kind)
    return lambda: model(k, random_state=seed, **parameters).fit(X).cluster_centers_


def twenty_steps(library, k, X, seed):
    start = first_rows(X, k, seed)
    if library == "faiss":
        return faiss_fit(k, X, seed, start, niter=20, max_points_per_centroid=2**20)
    if library == "SuperKMeans":  # it draws its own rows to start from
        every_row = {"sampling_fraction": 1, "max_points_per_cluster": 2**20}
        return super_fit(k, X, seed, iters=20, early_termination=False, **every_row)
    if library == "dask-ml":
        return dask_ml_fit(k, X, seed, init=start, max_iter=20, tol=0)
    return estimator(library, "KMeans", k, X, seed, init=start, n_init=1, max_iter=20, tol=0)


def faiss_fit(k, X, seed, start=None, *, label=False, **parameters):
    import faiss

    def fit():
        model = faiss.Kmeans(X.shape[1], k, seed=seed, min_points_per_centroid=1, **parameters)
        model.train(X, init_centroids=start)
        if label:
            model.assign(X)
        return model.centroids

    return fit


def super_fit(k, X, seed, *, label=False, **parameters):
    from superkmeans import SuperKMeans

    def fit():
        model = SuperKMeans(k, X.shape[1], hierarchical=False, seed=seed, **parameters)
        centres = model.train(X)
        if label:
            model.assign(X, centres)
        return centres

    return fit


def dask_ml_fit(k, X, seed, **parameters):
    import dask.array as da
    from dask_ml.cluster import KMeans

    if isinstance(X, np.ndarray):
        X = da.from_array(X, chunks=(min(250_000, len(X) // 4), -1))
    return lambda: KMeans(k, random_state=seed, **parameters).fit(X).cluster_centers_


def one_row(library, X, seed):
    model = importlib.import_module(MODULES[library]).KMeans(3, random_state=seed).fit(X)
    return lambda: int(model.predict(X[:1])[0])


def lloyd(settings):
    """Twenty Lloyd iterations from the same centres."""
    names = [OURS, "SuperKMeans", "faiss", "scikit-learn", "dask-ml"]
    names += ["intelex"] * bool(importlib.util.find_spec("sklearnex"))
    cases = [
        (name, shape.k, partial(inputs.in_memory, name), 3) for name, shape in WORKLOADS.items()
    ]
    cases += [("tokens", 1024, inputs.tokens, 2 if HAS_VNNI else 1.2)]
    for name, k, load, target in cases:
        contenders = {peer: partial(twenty_steps, peer, k) for peer in names}
        if results := contest(settings, f"20 Lloyd iterations, {name}", load, contenders):
            settings.expect(f"Lloyd speed-up, {name}", speed_up(results), least=target)


def default(settings):
    """KMeans with no options."""
    for name, target in {"pixels": 10, "tabular": 10, "descriptors": 10, "embeddings": 10}.items():
        k, load = WORKLOADS[name].k, partial(inputs.in_memory, name)
        contenders = {
            peer: partial(estimator, peer, "KMeans", k) for peer in (OURS, "scikit-learn")
        }
        if name == "tabular":
            contenders["dask-ml"] = partial(dask_ml_fit, k)
        warm_up = partial(inputs.in_memory, name, 4 * k)
        results = contest(settings, f"Default fit, {name}", load, contenders, warm_up=warm_up)
        _expect_ahead(settings, f"default, {name}", results, "scikit-learn", target)
        _expect_ahead(settings, f"default, {name}", results, "dask-ml", 20)


def minibatch(settings):
    """MiniBatchKMeans with no options, all rows labelled."""
    for name, shape in WORKLOADS.items():
        contenders = {
            OURS: partial(estimator, OURS, "MiniBatchKMeans", shape.k),
            "faiss": partial(faiss_fit, shape.k, label=True),
        }
        results = contest(
            settings, f"Mini-batch, {name}", partial(inputs.in_memory, name), contenders
        )
        _expect_ahead(settings, f"mini-batch, {name}", results, "faiss", 3 if shape.k > 1000 else 1)
    contenders = {p: partial(estimator, p, "MiniBatchKMeans", 16) for p in (OURS, "scikit-learn")}
    results = contest(settings, "Mini-batch, 16 blobs", inputs.grid_of_blobs, contenders, calls=9)
    _expect_ahead(settings, "mini-batch, 16 blobs", results, "scikit-learn", 1)


def quick(settings):
    """MiniBatchKMeans' quick setting, beside SuperKMeans' default without a hierarchy."""
    for name, shape in WORKLOADS.items():
        ours = partial(estimator, OURS, "MiniBatchKMeans", shape.k, max_iter=2)
        for label, wanted in [(False, "centres"), (True, "labels")]:
            contenders = {
                OURS: partial(ours, compute_labels=label),
                "SuperKMeans": partial(super_fit, shape.k, label=label),
            }
            title, load = f"Quick {wanted}, {name}", partial(inputs.in_memory, name)
            results = contest(settings, title, load, contenders, calls=5)
            _expect_ahead(settings, title, results, "SuperKMeans", 1)


def within_two_gigabytes(k, path, seed):
    import dask

    dask.config.set({"daskcluster.memory-limit": "2GB"})
    return estimator(OURS, "MiniBatchKMeans", k if "2000000" in path.name else 1024, path, seed)


def three_faiss_steps(k, path, seed):
    import zarr

    k = k if "2000000" in path.name else 1024
    return lambda: faiss_fit(k, zarr.open_array(path)[:], seed, niter=3)()


def many_centres(settings):
    """65,536 centres for 2M x 128 rows in Zarr. It takes half an hour."""
    k = 65_536
    contenders = {OURS: partial(within_two_gigabytes, k), "faiss": partial(three_faiss_steps, k)}
    load, warm_up = (partial(inputs.mixture, rows, 128, k) for rows in (2_000_000, 20_000))
    if results := contest(settings, "65,536 centres", load, contenders, warm_up=warm_up):
        settings.expect("65,536 centres, peak MB", results[OURS].megabytes, most=2000)
        _expect_ahead(settings, "65,536 centres", results, "faiss", 2)


def small(settings):
    """A fit of 300 rows, and the prediction of one."""
    load, peer = partial(inputs.normal, 300, 2), "scikit-learn"
    fits = {
        OURS: partial(estimator, OURS, "KMeans", 3, algorithm="lloyd"),
        peer: partial(estimator, peer, "KMeans", 3),
    }
    if results := contest(settings, "Lloyd fit of 300 x 2", load, fits, calls=200):
        settings.expect("small fit, time against scikit-learn", 1 / speed_up(results), most=3)
    predictions = {name: partial(one_row, name) for name in fits}
    if results := contest(settings, "Predicting one row", load, predictions, calls=2000):
        settings.expect("one row, time against scikit-learn", 1 / speed_up(results), most=1)


def _expect_ahead(settings, title, results, peer, target):
    if results and peer in results:
        ours, theirs = results[OURS], results[peer]
        settings.expect(f"{title}, speed-up on {peer}", theirs.seconds / ours.seconds, least=target)
        settings.expect(f"{title}, cost against {peer}", ours.cost / theirs.cost, most=1)
